//! SOCKS5 (RFC 1928) with its CONNECT command alone: as a server for commands, and as a client of the user's proxy.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Host;

use super::dial::dial;
use super::{Failure, GREETING_TIMEOUT, Gate, Protocol, Target, relay};

pub(super) const VERSION: u8 = 5;

const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
/// The version of the exchange in RFC 1929.
const PASSWORD_VERSION: u8 = 1;

const CONNECT: u8 = 1;

const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;
const COMMAND_NOT_SUPPORTED: u8 = 7;

/// A request or a reply, which have one form.
struct Message {
    /// A request's command, or a reply's status.
    code: u8,
    host: String,
    port: u16,
}

pub(super) async fn serve(mut client: TcpStream, gate: &impl Gate) -> io::Result<()> {
    let request = timeout(GREETING_TIMEOUT, read_request(&mut client)).await??;
    if request.code != CONNECT {
        return reply(&mut client, COMMAND_NOT_SUPPORTED).await;
    }
    let Some(target) = Target::new(&request.host, request.port, Protocol::Socks5) else {
        return reply(&mut client, HOST_UNREACHABLE).await;
    };
    let mut next = [0];
    let dialled = tokio::select! {
        dialled = dial(gate, &target) => dialled,
        Ok(0) = client.peek(&mut next) => return Ok(()),
    };
    match dialled {
        Ok(server) => {
            reply(&mut client, SUCCEEDED).await?;
            relay(client, server.into_stream()).await;
            Ok(())
        }
        Err(Failure::Refused(_)) => reply(&mut client, NOT_ALLOWED).await,
        Err(Failure::Unreachable(_)) => reply(&mut client, HOST_UNREACHABLE).await,
    }
}

async fn read_request(client: &mut TcpStream) -> io::Result<Message> {
    let _version = client.read_u8().await?;
    if !read_counted(client).await?.contains(&NO_AUTHENTICATION) {
        client.write_all(&[VERSION, NO_ACCEPTABLE_METHOD]).await?;
        return Err(io::ErrorKind::Unsupported.into());
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    read_message(client).await
}

async fn reply(client: &mut TcpStream, status: u8) -> io::Result<()> {
    client.write_all(&[VERSION, status, 0, IPV4, 0, 0, 0, 0, 0, 0]).await
}

/// Has the proxy at the other end of `stream` connect it to `target`.
pub(super) async fn open_tunnel(
    stream: &mut TcpStream,
    target: &Target,
    login: Option<(&str, &str)>,
) -> io::Result<()> {
    let methods: &[u8] = if login.is_some() { &[NO_AUTHENTICATION, PASSWORD] } else { &[NO_AUTHENTICATION] };
    stream.write_all(&[&[VERSION], &counted(methods)?[..]].concat()).await?;
    match (stream.read_u16().await?.to_be_bytes(), login) {
        ([VERSION, NO_AUTHENTICATION], _) => {}
        ([VERSION, PASSWORD], Some((user, password))) => {
            let login = [vec![PASSWORD_VERSION], counted(user.as_bytes())?, counted(password.as_bytes())?];
            stream.write_all(&login.concat()).await?;
            if stream.read_u16().await?.to_be_bytes()[1] != SUCCEEDED {
                return Err(io::Error::other("it refused the password"));
            }
        }
        _ => return Err(io::Error::other("it wants another kind of login")),
    }
    let address = match &target.host {
        Host::Domain(name) => [&[NAME], &counted(name.as_bytes())?[..]].concat(),
        Host::Ipv4(address) => [&[IPV4], &address.octets()[..]].concat(),
        Host::Ipv6(address) => [&[IPV6], &address.octets()[..]].concat(),
    };
    stream.write_all(&[&[VERSION, CONNECT, 0], &address[..], &target.port.to_be_bytes()].concat()).await?;
    match read_message(stream).await?.code {
        SUCCEEDED => Ok(()),
        status => Err(io::Error::other(format!("it answered with SOCKS status {status}"))),
    }
}

async fn read_message(stream: &mut TcpStream) -> io::Result<Message> {
    let [VERSION, code, _, kind] = stream.read_u32().await?.to_be_bytes() else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let host = match kind {
        IPV4 => Ipv4Addr::from(stream.read_u32().await?).to_string(),
        IPV6 => Ipv6Addr::from(stream.read_u128().await?).to_string(),
        NAME => String::from_utf8_lossy(&read_counted(stream).await?).into_owned(),
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    Ok(Message { code, host, port: stream.read_u16().await? })
}

/// Reads a length of one byte, and then that many bytes.
async fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len()).map_err(|_| io::Error::other("a login is too long for SOCKS"))?;
    Ok([&[length], bytes].concat())
}
