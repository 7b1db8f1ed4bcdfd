//! The loopback address to which a browser comes back from signing in.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::Url;

/// OpenAI fixes the host and the path of the address, and lets the port vary.
const PATH: &str = "/auth/callback";
const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
/// Browsers open connections ahead of need, and leave them silent.
const MAX_CONNECTIONS: usize = 32;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the browser is to come back to, for an authorization server that will not take any loopback address.
#[derive(Default)]
pub struct CallbackAddress {
    pub port: Option<u16>,
    /// What the browser is sent to, if that is not the address that is listened on.
    pub url: Option<Url>,
}

impl CallbackAddress {
    /// 0 stands for any free port.
    pub(crate) fn port(&self) -> u16 {
        let local = self.url.as_ref().filter(|url| crate::is_loopback(url));
        self.port.or(local.and_then(Url::port)).unwrap_or(0)
    }
}

/// The address that a browser was sent to, and the way to tell its bringer what came of it.
pub struct Redirect {
    query: Vec<(String, String)>,
    outcome: oneshot::Sender<Result<(), String>>,
}

impl Redirect {
    /// Hands `address` to a sign-in and waits for the outcome, or gives `None` if the sign-in is over.
    pub(crate) async fn deliver(address: &str, sign_in: &mpsc::Sender<Self>) -> Option<Result<(), String>> {
        let address = address.trim().trim_matches(['"', '\'', '<', '>']);
        let query = address.split(['?', '#']).nth(1).unwrap_or_default();
        let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let (outcome, known) = oneshot::channel();
        sign_in.send(Self { query, outcome }).await.ok()?;
        known.await.ok()
    }

    /// Tells the browser, or whoever pasted the address, what came of it.
    pub fn answer(self, outcome: Result<(), String>) {
        let _ = self.outcome.send(outcome);
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.query
            .iter()
            .find(|(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }
}

/// Listens on a port of 127.0.0.1.
pub(crate) struct CallbackServer {
    listener: TcpListener,
    pub address: Url,
    connections: JoinSet<()>,
}

impl CallbackServer {
    pub async fn bind(wanted: CallbackAddress) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted.port())).await?;
        let local = listener.local_addr()?;
        let mut address = match wanted.url {
            Some(url) => url,
            None => format!("http://{local}{PATH}").parse().map_err(io::Error::other)?,
        };
        if crate::is_loopback(&address) && address.port().is_none() {
            // Only an address with no host has no port.
            let _ = address.set_port(Some(local.port()));
        }
        Ok(Self { listener, address, connections: JoinSet::new() })
    }

    /// Passes each browser's request on to `sign_in`. It returns only if it can no longer listen.
    pub async fn serve(&mut self, sign_in: &mpsc::Sender<Redirect>) -> io::Error {
        loop {
            if self.connections.len() >= MAX_CONNECTIONS {
                self.connections.join_next().await;
            }
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    self.connections.spawn(answer(stream, self.address.path().to_owned(), sign_in.clone()));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return error,
            }
        }
    }
}

/// A browser that is still waiting for its page gets it after the port has closed.
impl Drop for CallbackServer {
    fn drop(&mut self) {
        self.connections.detach_all();
    }
}

async fn answer(mut stream: TcpStream, path: String, sign_in: mpsc::Sender<Redirect>) {
    let Ok(Some(target)) = timeout(READ_TIMEOUT, read_target(&mut stream)).await else { return };
    let (status, text) = if target.split('?').next() == Some(&path) {
        match Redirect::deliver(&target, &sign_in).await {
            Some(Ok(())) => ("200 OK", "Threadkeep is signed in. You can close this page.".to_owned()),
            Some(Err(error)) => ("400 Bad Request", error),
            None => ("410 Gone", "This sign-in is over.".to_owned()),
        }
    } else {
        ("404 Not Found", "There is nothing here.".to_owned())
    };
    // The page is plain text, so nothing in the address can become markup.
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\n\
         cache-control: no-store\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}",
        text.len()
    );
    let _ = stream.write_all(response.as_bytes()).await;
}

/// The path and query of a request.
async fn read_target(stream: &mut TcpStream) -> Option<String> {
    let mut head = Vec::with_capacity(4096);
    while head.len() < MAX_REQUEST_BYTES && stream.read_buf(&mut head).await.ok()? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head).ok()?.is_complete() {
            return request.path.map(str::to_owned);
        }
    }
    None
}
