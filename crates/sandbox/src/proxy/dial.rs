//! From a client's target to a connection, through the gate and the address rules.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::HeaderValue;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::address::known_addresses;
use super::{Failure, Gate, Permit, Protocol, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The head start of each address over the next, so that a broken route to one does not hold up the rest.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// A connection that leads to the target.
pub(super) enum Dialled {
    ToTarget(TcpStream),
    /// Only for plain HTTP, which the user's proxy takes as requests and not as a tunnel.
    ToHttpProxy {
        stream: TcpStream,
        authorization: Option<HeaderValue>,
    },
}

impl Dialled {
    pub fn into_stream(self) -> TcpStream {
        let (Self::ToTarget(stream) | Self::ToHttpProxy { stream, .. }) = self;
        stream
    }
}

pub(super) async fn dial(gate: &impl Gate, target: &Target) -> Result<Dialled, Failure> {
    let dialled = async {
        let permit = gate.admit(target).await.map_err(Failure::Refused)?;
        let connected = timeout(CONNECT_TIMEOUT, connect(target, permit)).await;
        connected.unwrap_or_else(|_| Err(Failure::Unreachable("It did not answer in time.".to_owned())))
    };
    dialled.await.inspect_err(|failure| gate.failed(target, failure.why()))
}

async fn connect(target: &Target, Permit { addresses: rules, upstream }: Permit) -> Result<Dialled, Failure> {
    if let Some(upstream) = upstream {
        rules.check_host(&target.host).map_err(Failure::Refused)?;
        let failed = |error| Failure::Unreachable(format!("The user's own proxy failed: {error}."));
        let mut stream = upstream.connect().await.map_err(failed)?;
        if target.protocol == Protocol::Http && upstream.speaks_http() {
            return Ok(Dialled::ToHttpProxy { stream, authorization: upstream.authorization() });
        }
        upstream.open_tunnel(&mut stream, target).await.map_err(failed)?;
        return Ok(Dialled::ToTarget(stream));
    }
    let unreachable = |error| Failure::Unreachable(format!("It is allowed, but: {error}."));
    let found = match known_addresses(&target.host) {
        Some(addresses) => addresses,
        None => {
            let found = tokio::net::lookup_host(target.to_string()).await.map_err(unreachable)?;
            found.map(|address| address.ip()).collect()
        }
    };
    // The very addresses that were checked are used, so a second look-up cannot give others.
    let allowed = rules.select(found).map_err(Failure::Refused)?;
    let addresses = allowed.into_iter().map(|address| SocketAddr::new(address, target.port));
    connect_to_any(addresses).await.map(Dialled::ToTarget).map_err(unreachable)
}

pub(super) async fn connect_to_any(mut addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::other("it has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(ATTEMPT_DELAY) => {}
        }
    }
}
