//! Every server here is the test's own, on the loopback, and no name is looked up.

use std::net::SocketAddr;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;

/// Admits every host but `denied.test`, and records what it hears.
#[derive(Default)]
struct Recorder {
    permit: Permit,
    asked: Mutex<Vec<String>>,
    failures: Mutex<Vec<String>>,
}

impl Gate for Recorder {
    async fn admit(&self, target: &Target) -> Result<Permit, String> {
        self.asked.lock().push(format!("{:?} {}", target.protocol, target.host));
        if target.host.to_string() == "denied.test" { Err("No.".to_owned()) } else { Ok(self.permit.clone()) }
    }

    fn failed(&self, target: &Target, why: &str) {
        self.failures.lock().push(format!("{}: {why}", target.host));
    }
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn start_proxy(permit: Permit) -> (SocketAddr, Arc<Recorder>) {
    let (listener, address) = listen().await;
    let gate = Arc::new(Recorder { permit, ..Recorder::default() });
    let shared = gate.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, shared.clone()));
        }
    });
    (address, gate)
}

fn naming_loopback() -> Permit {
    let addresses = AddressRules { allowed: vec!["127.0.0.1/32".parse().unwrap()], denied: Vec::new() };
    Permit { addresses, upstream: None }
}

fn through(upstream: String) -> Permit {
    Permit { upstream: Some(Upstream::parse(&upstream).unwrap()), ..naming_loopback() }
}

async fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream
}

async fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn socks_request(command: u8, name: &str, port: u16) -> Vec<u8> {
    [&[5, 1, 0, 5, command, 0, 3, name.len() as u8], name.as_bytes(), &port.to_be_bytes()].concat()
}

async fn socks_status(client: &mut TcpStream) -> u8 {
    let mut replies = [0; 12];
    client.read_exact(&mut replies).await.unwrap();
    replies[3]
}

#[tokio::test]
async fn each_request_of_a_connection_is_admitted_and_names_only_its_own_host() {
    let (server, address) = listen().await;
    let (proxy, gate) = start_proxy(naming_loopback()).await;
    let first = format!(
        "POST http://{address}/a?b HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\nContent-Length: 4\r\n\r\nbody"
    );
    let mut client = send(proxy, first + "GET http://denied.test/ HTTP/1.1\r\n\r\n").await;

    let (mut served, _) = server.accept().await.unwrap();
    let request = read_until(&mut served, "body").await;
    assert!(
        request.starts_with("POST /a?b HTTP/1.1\r\n") && request.contains(&format!("Host: {address}\r\n"))
    );
    assert!(!request.contains("other.test") && !request.contains("Proxy-"), "{request}");
    served.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi").await.unwrap();

    assert!(read_until(&mut client, "\r\nhi").await.starts_with("HTTP/1.1 200"));
    assert!(read_until(&mut client, "denied.test:80: No.\n").await.starts_with("HTTP/1.1 403"));
    assert_eq!(*gate.asked.lock(), ["Http 127.0.0.1", "Http denied.test"]);
    assert_eq!(served.read(&mut [0]).await.unwrap(), 0, "the second request reached the first one's server");
}

#[tokio::test]
async fn tunnels_carry_early_bytes_and_a_half_close() {
    let (server, address) = listen().await;
    let (proxy, gate) = start_proxy(naming_loopback()).await;
    let mut by_connect = send(proxy, format!("CONNECT {address} HTTP/1.1\r\n\r\nearly")).await;
    assert!(read_until(&mut by_connect, "\r\n\r\n").await.starts_with("HTTP/1.1 200"));
    let mut by_socks =
        send(proxy, [socks_request(1, "localhost", address.port()), b"early".into()].concat()).await;
    assert_eq!(socks_status(&mut by_socks).await, 0);

    for mut client in [by_connect, by_socks] {
        let (mut served, _) = server.accept().await.unwrap();
        client.shutdown().await.unwrap();
        let mut got = String::new();
        served.read_to_string(&mut got).await.unwrap();
        served.write_all(format!("got {got}.").as_bytes()).await.unwrap();
        assert_eq!(read_until(&mut client, ".").await, "got early.");
    }
    assert_eq!(*gate.asked.lock(), ["Connect 127.0.0.1", "Socks5 localhost"]);
}

#[tokio::test]
async fn an_admitted_host_is_not_reached_at_an_address_that_nobody_named() {
    let (server, address) = listen().await;
    let (proxy, gate) = start_proxy(Permit::default()).await;
    let port = address.port();
    for request in [format!("GET http://{address}/"), format!("CONNECT localhost:{port}")] {
        let mut client = send(proxy, format!("{request} HTTP/1.1\r\n\r\n")).await;
        assert!(read_until(&mut client, "\r\n").await.starts_with("HTTP/1.1 403"), "{request}");
    }
    assert_eq!(socks_status(&mut send(proxy, socks_request(1, "127.1", port)).await).await, 2);
    assert!(server.into_std().unwrap().accept().is_err(), "the server was reached");
    assert_eq!(gate.failures.lock().iter().filter(|why| why.contains("not a public address")).count(), 3);
}

#[tokio::test]
async fn what_is_no_proxy_request_reaches_no_gate() {
    let (proxy, gate) = start_proxy(Permit::default()).await;
    for request in ["GET /", "GET https://a.test/", "CONNECT a.test", "GET http://*.test/", "\u{16}\u{3} x"] {
        let mut client = send(proxy, format!("{request} HTTP/1.1\r\nHost: a.test\r\n\r\n")).await;
        assert!(read_until(&mut client, "\r\n").await.starts_with("HTTP/1.1 400"), "{request}");
    }
    let udp_associate = 3;
    assert_eq!(socks_status(&mut send(proxy, socks_request(udp_associate, "a.test", 53)).await).await, 7);
    assert!(gate.asked.lock().is_empty());
}

#[tokio::test]
async fn the_users_http_proxy_gets_the_name_and_the_password() {
    let (theirs, address) = listen().await;
    let (proxy, gate) = start_proxy(through(format!("http://pat:secret@{address}"))).await;
    let cases = [
        ("GET http://A.test/x", "GET http://a.test/x ", "HTTP/1.0 204 Empty\r\n\r\n", " 204 "),
        ("CONNECT a.test:443", "CONNECT a.test:443 ", "HTTP/1.1 200 OK\r\n\r\ngreeting", "greeting"),
        ("CONNECT a.test:443", "CONNECT a.test:443 ", "HTTP/1.1 407 Who\r\n\r\n", "status 407"),
    ];
    for (request, passed_on, answer, seen) in cases {
        let mut client = send(proxy, format!("{request} HTTP/1.1\r\n\r\n")).await;
        let (mut served, _) = theirs.accept().await.unwrap();
        let head = read_until(&mut served, "\r\n\r\n").await;
        assert!(head.starts_with(passed_on) && head.contains("Basic cGF0OnNlY3JldA=="), "{head}");
        served.write_all(answer.as_bytes()).await.unwrap();
        read_until(&mut client, seen).await;
    }
    assert_eq!(*gate.failures.lock(), ["a.test: The user's own proxy failed: it answered with status 407."]);
}

#[tokio::test]
async fn the_users_socks_proxy_gets_the_name_and_the_password() {
    let (theirs, address) = listen().await;
    let (proxy, _) = start_proxy(through(format!("socks5h://pat:secret@{address}"))).await;
    let mut client = send(proxy, "GET http://a.test:81/x HTTP/1.1\r\n\r\n").await;
    let (mut served, _) = theirs.accept().await.unwrap();
    let exchanges: [(&str, &[u8]); 4] = [
        ("\x05\x02\x00\x02", &[5, 2]),
        ("\x01\x03pat\x06secret", &[1, 0]),
        ("\x05\x01\x00\x03\x06a.test\x00\x51", &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
        ("GET /x HTTP/1.1\r\nhost: a.test:81\r\n\r\n", b"HTTP/1.1 204 Empty\r\n\r\n"),
    ];
    for (expected, answer) in exchanges {
        assert_eq!(read_until(&mut served, expected).await, expected);
        served.write_all(answer).await.unwrap();
    }
    assert!(read_until(&mut client, "\r\n").await.starts_with("HTTP/1.1 204"));
    assert!(Upstream::parse("https://proxy.test").is_none() && Upstream::parse("proxy.test:3128").is_some());
}
