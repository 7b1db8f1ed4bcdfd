//! The proxy by which confined commands reach the hosts that they are allowed.
//!
//! One port speaks HTTP, CONNECT and SOCKS5. A [`Gate`] decides on each destination before its name is looked
//! up, since a look-up can carry data too. Tunnels are copied as they are, and nothing is decrypted.

mod address;
mod dial;
mod http;
mod socks;
#[cfg(test)]
mod tests;
mod upstream;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Host;

pub use self::address::AddressRules;
pub use self::upstream::Upstream;

/// How long a client may take to say where it wants to go.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_NAME_BYTES: usize = 253;

/// Decides where commands may connect.
pub trait Gate: Send + Sync + 'static {
    /// It may take as long as a person does, and is dropped if the client gives up. The error says why not.
    fn admit(&self, target: &Target) -> impl Future<Output = Result<Permit, String>> + Send;

    /// Hears of each connection that was not made. Few clients show what a proxy tells them.
    fn failed(&self, target: &Target, why: &str);
}

/// Where a client wants to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// In its one spelling: a name in lower-case ASCII with no final dot, or an address however it was written.
    pub host: Host,
    pub port: u16,
    pub protocol: Protocol,
}

/// How a client asked for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Connect,
    Socks5,
}

/// How an admitted connection is made.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    pub addresses: AddressRules,
    /// The user's own proxy, which then looks the name up.
    pub upstream: Option<Upstream>,
}

/// Why a connection was not made.
#[derive(Debug)]
enum Failure {
    Refused(String),
    Unreachable(String),
}

impl Failure {
    fn why(&self) -> &str {
        let (Self::Refused(why) | Self::Unreachable(why)) = self;
        why
    }
}

impl Target {
    /// `None` if `host` is neither an address nor a name that could be looked up.
    fn new(host: &str, port: u16, protocol: Protocol) -> Option<Self> {
        let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
        let host = if is_bare_ipv6 { Host::Ipv6(host.parse().ok()?) } else { Host::parse(host).ok()? };
        let host = match host {
            Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                // The name goes into questions, rules and advice, where `*` or a quote would mean something.
                let is_label = |label: &str| {
                    !label.is_empty()
                        && !label.starts_with('-')
                        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                };
                if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) {
                    return None;
                }
                Host::Domain(name.to_owned())
            }
            Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
            address => address,
        };
        Some(Self { host, port, protocol })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Serves one connection from a command, to its end.
pub async fn serve(client: TcpStream, gate: Arc<impl Gate>) {
    let _ = client.set_nodelay(true);
    let mut first = [0];
    match timeout(GREETING_TIMEOUT, client.peek(&mut first)).await {
        Ok(Ok(1)) if first[0] == socks::VERSION => drop(socks::serve(client, &*gate).await),
        Ok(Ok(1)) => Box::pin(http::serve(client, gate)).await,
        _ => {}
    }
}

/// Copies bytes both ways until both sides have closed, or one fails.
pub async fn relay(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) {
    let _ = tokio::io::copy_bidirectional(&mut one, &mut other).await;
}
