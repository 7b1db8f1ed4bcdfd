//! What a confined command can reach: the network, sockets and other processes.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd};
use threadkeep_sandbox::{Session, Streams};

use crate::world::{World, read_until, role};

#[tokio::test]
async fn the_hosts_network_is_reached_only_on_request() {
    let Some(mut w) = World::confining().await else { return };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    w.refuses(&connect).await;
    w.spec.network = true;
    w.allows(&connect).await;
}

#[tokio::test]
async fn the_commands_of_one_session_share_a_loopback() {
    if role().is_some() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        TcpStream::connect(server.local_addr().unwrap()).unwrap();
        println!("port {};", server.local_addr().unwrap().port());
        assert_eq!(std::io::stdin().read(&mut [0]).unwrap(), 0);
        return;
    }
    let Some(mut w) = World::confining().await else { return };
    let mut serve = w.this_test("server");
    serve.streams = Streams::Merged { stdin: true };
    let mut server = w.session.spawn(serve, &w.confined()).await.unwrap();
    read_until(&mut server, "port ").await;
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", read_until(&mut server, ";").await);
    w.allows(&connect).await;
    w.session = Session::new();
    w.refuses(&connect).await;
}

#[tokio::test]
async fn socket_pairs_work_and_the_hosts_sockets_do_not() {
    if let Some(root) = role() {
        UnixStream::pair().unwrap();
        // Having sockets of the same names makes no difference.
        let own = tempfile::tempdir().unwrap();
        let _namesake = UnixListener::bind(own.path().join("stream"));
        let _namesake =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("own/{root}")).unwrap());
        for folder in ["home", "work", "tmp"] {
            UnixStream::connect(format!("{root}/{folder}/stream")).unwrap_err();
            UnixDatagram::pair()
                .and_then(|pair| pair.0.send_to(b"x", format!("{root}/{folder}/datagram")))
                .unwrap_err();
        }
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(root).unwrap()).unwrap_err();
        return;
    }
    let Some(mut w) = World::confining().await else { return };
    let root = w.root.to_str().unwrap().to_owned();
    let _named = ["home", "work", "tmp"].map(|folder| {
        let stream = UnixListener::bind(w.path(folder).join("stream")).unwrap();
        (stream, UnixDatagram::bind(w.path(folder).join("datagram")).unwrap())
    });
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&root).unwrap()).unwrap();
    for network in [false, true] {
        w.spec.network = network;
        w.passes_inside(&root).await;
    }
}

#[tokio::test]
async fn a_command_reaches_the_unix_sockets_that_it_serves() {
    if let Some(root) = role() {
        let path = format!("{root}/work/socket");
        assert_eq!(UnixStream::connect(&path).unwrap_err().kind(), ErrorKind::NotFound);
        let abstract_name = SocketAddr::from_abstract_name(&root).unwrap();
        let (named, nameless) =
            (UnixListener::bind(&path).unwrap(), UnixListener::bind_addr(&abstract_name).unwrap());
        for (mut client, server) in [
            (UnixStream::connect(&path).unwrap(), &named),
            (UnixStream::connect("socket").unwrap(), &named),
            (UnixStream::connect_addr(&abstract_name).unwrap(), &nameless),
        ] {
            server.accept().unwrap().0.write_all(b"served").unwrap();
            assert_eq!(std::io::read_to_string(&mut client).unwrap(), "served");
            assert!(!fcntl_getfl(&client).unwrap().contains(OFlags::NONBLOCK));
            assert_eq!(fcntl_getfd(&client).unwrap(), FdFlags::CLOEXEC);
        }
        let client = tokio::net::UnixStream::connect(&path).await.unwrap();
        assert!(fcntl_getfl(&client).unwrap().contains(OFlags::NONBLOCK));
        return std::fs::remove_file(path).unwrap();
    }
    let Some(mut w) = World::confining().await else { return };
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split('.').map_while(|number| number.parse().ok()).collect();
    if version[..] < [6, 5][..] {
        return;
    }
    for network in [false, true] {
        w.spec.network = network;
        w.passes_inside(w.root.to_str().unwrap()).await;
    }
}

#[tokio::test]
async fn signals_reach_only_the_commands_own_processes() {
    let Some(w) = World::confining().await else { return };
    let mut outsider = std::process::Command::new("sleep").arg("60").spawn().unwrap();
    w.refuses(&format!("kill {}", outsider.id())).await;
    assert!(outsider.try_wait().unwrap().is_none());
    outsider.kill().unwrap();
    outsider.wait().unwrap();
    w.allows("sleep 60 & kill -9 $!; wait $!; [ $? = 137 ]").await;
    w.allows("timeout 0.01 sleep 60; [ $? = 124 ]").await;
    w.allows("set -m; sleep 60 & kill -9 -- -$!; wait $!; [ $? = 137 ]").await;
}

#[tokio::test]
async fn the_daemons_environment_and_descriptors_are_out_of_reach() {
    let Some(w) = World::confining().await else { return };
    // The parent is the supervisor, which shares this process's memory.
    for process in ["$PPID".into(), std::process::id().to_string()] {
        w.refuses(&format!("cat /proc/{process}/environ")).await;
        w.refuses(&format!(": < /proc/{process}/mem")).await;
    }
    assert!(w.policy().open_read("/proc/self/environ".as_ref()).is_err());
    let _inheritable = rustix::io::dup(std::io::stdin()).unwrap();
    assert_eq!(w.allows("ls /proc/self/fd").await, "0\n1\n2\n3\n");
}
