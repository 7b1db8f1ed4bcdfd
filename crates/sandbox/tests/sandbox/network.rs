//! The openings in the network: the proxy, a command's own ports, and ports of the host.

use std::io::{ErrorKind, Read, Write};

use threadkeep_sandbox::{Level, Session, Streams, level};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::world::{World, finish, read_until, role};

#[tokio::test]
async fn a_command_reaches_its_proxy_through_the_usual_variables() {
    let Some(mut w) = World::confining().await else { return };
    assert_eq!(w.allows("echo -n $https_proxy").await, "");
    w.session = Session::with_proxy();
    let mut command = w.command("echo -n $npm_config_proxy; cat < /dev/tcp/127.0.0.1/${https_proxy##*:}");
    command.env.insert("npm_config_proxy".into(), "http://theirs.test".into());
    let mut child = w.session.spawn(command, &w.confined()).await.unwrap();
    child.proxy.take().unwrap().accept().await.unwrap().write_all(b"hello").await.unwrap();
    assert_eq!(finish(child).await, (0, "hello".into()));

    w.grant.network = true;
    assert_eq!(w.allows("echo -n $https_proxy").await, "");
}

#[tokio::test]
async fn a_jobs_port_is_found_and_reached() {
    if role().is_some() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        println!("port {};", server.local_addr().unwrap().port());
        server.accept().unwrap().0.write_all(b"page").unwrap();
        assert_eq!(std::io::stdin().read(&mut [0]).unwrap(), 0);
        return;
    }
    let Some(mut w) = World::confining().await else { return };
    w.session = Session::with_proxy();
    let start = async || {
        let mut serve = w.this_test("server");
        serve.streams = Streams::Merged { stdin: true };
        let mut server = w.session.spawn(serve, &w.confined()).await.unwrap();
        read_until(&mut server, "port ").await;
        let port: u16 = read_until(&mut server, ";").await.trim_end_matches(';').parse().unwrap();
        (server, port)
    };
    for (mut server, port) in [start().await, start().await] {
        let mut ports = server.ports();
        if level() == Level::Namespaces {
            assert_eq!(ports.next().await, Some(port));
        }
        let mut page = String::new();
        ports.connect(port).await.unwrap().read_to_string(&mut page).await.unwrap();
        assert_eq!(page, "page");
        server.stdin = None;
        assert_eq!(ports.next().await, None);
    }
}

#[tokio::test]
async fn a_granted_port_of_the_host_is_open_for_that_command_alone() {
    let Some(mut w) = World::confining().await else { return };
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (database, other) = (bind().await, bind().await);
    let [port, other_port] = [&database, &other].map(|it| it.local_addr().unwrap().port());
    tokio::spawn(async move {
        loop {
            database.accept().await.unwrap().0.write_all(b"rows").await.unwrap();
        }
    });
    let read = format!("cat < /dev/tcp/localhost/{port}");
    w.grant.host_ports = vec![port];
    assert_eq!(w.allows(&read).await, "rows");
    assert_eq!(w.allows(&read).await, "rows");
    w.refuses(&format!("echo > /dev/tcp/127.0.0.1/{other_port}")).await;
    w.grant.host_ports.clear();
    w.refuses(&read).await;
}

#[tokio::test]
async fn a_proxy_serves_nobody_but_its_command() {
    let Some(mut w) = World::confining().await else { return };
    w.session = Session::with_proxy();
    let mut command =
        w.command("echo ${http_proxy##*:}; read; echo -n inside > /dev/tcp/127.0.0.1/${http_proxy##*:}");
    command.streams = Streams::Merged { stdin: true };
    let mut child = w.session.spawn(command, &w.confined()).await.unwrap();
    let port: u16 = read_until(&mut child, "\n").await.trim().parse().unwrap();
    // In a private loopback the port is not the host's at all.
    if level() == Level::Landlock {
        std::net::TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(b"outside").unwrap();
    }
    child.stdin = None;
    let mut text = String::new();
    child.proxy.take().unwrap().accept().await.unwrap().read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "inside");
}

#[tokio::test]
async fn sockets_behave_as_test_suites_expect() {
    if let Some(port) = role() {
        let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let _ = udp.send_to(b"inside", format!("127.0.0.1:{port}"));
        let _ = udp.connect(format!("127.0.0.1:{port}")).and_then(|()| udp.send(b"inside"));

        let probe = tokio::net::TcpSocket::new_v4().unwrap();
        probe.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = probe.local_addr().unwrap();
        drop(probe);
        assert_eq!(std::net::TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let server = TcpListener::bind(("0.0.0.0", address.port())).await.unwrap();
        let mut client = tokio::net::TcpStream::connect(address).await.unwrap();
        drop(server.accept().await.unwrap());
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
        return;
    }
    let Some(w) = World::confining().await else { return };
    let host = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    w.passes_inside(&host.local_addr().unwrap().port().to_string()).await;
    host.set_nonblocking(true).unwrap();
    assert_eq!(host.recv(&mut [0; 8]).unwrap_err().kind(), ErrorKind::WouldBlock);
}
