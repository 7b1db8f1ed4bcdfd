//! The user's own proxy, through which ours then connects.

use std::io;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::connect_to_any;
use super::{Target, socks};

const MAX_HEAD_BYTES: usize = 16 << 10;

/// An HTTP or SOCKS5 proxy. Its password stays in the daemon, and is in no message.
#[derive(Clone, Debug)]
pub struct Upstream(Intercept);

impl Upstream {
    /// Reads the value of a variable such as `https_proxy`. `None` unless it is `http://` or `socks5://`.
    pub fn parse(address: &str) -> Option<Self> {
        // The matcher reads addresses as reqwest does, and has to be asked about some destination.
        let matcher = Matcher::builder().all(address).build_lossy();
        let proxy = matcher.intercept(&Uri::from_static("http://unused.invalid"))?;
        matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h")).then_some(Self(proxy))
    }

    pub(super) fn speaks_http(&self) -> bool {
        self.0.uri().scheme_str() == Some("http")
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        self.0.basic_auth().cloned()
    }

    /// The user named this address, so it may be any.
    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        let uri = self.0.uri();
        let port = uri.port_u16().unwrap_or(if self.speaks_http() { 80 } else { 1080 });
        connect_to_any(tokio::net::lookup_host(format!("{}:{port}", uri.host().unwrap_or_default())).await?)
            .await
    }

    pub(super) async fn open_tunnel(&self, stream: &mut TcpStream, target: &Target) -> io::Result<()> {
        if !self.speaks_http() {
            return socks::open_tunnel(stream, target, self.0.raw_auth()).await;
        }
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(authorization) = self.0.basic_auth() {
            request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await?;

        // Whatever follows the head is the target's, so no byte past it may be read.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if head.len() >= MAX_HEAD_BYTES {
                return Err(io::Error::other("its answer is too long"));
            }
            head.push(stream.read_u8().await?);
        }
        let status =
            String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|code| code.parse().ok());
        match status {
            Some(200..300) => Ok(()),
            Some::<u16>(status) => Err(io::Error::other(format!("it answered with status {status}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    }
}
