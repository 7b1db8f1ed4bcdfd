//! Plain HTTP requests and CONNECT. Each request names its own host, so each goes through the gate.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri, client, server};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::dial::{Dialled, dial};
use super::{Failure, GREETING_TIMEOUT, Gate, Protocol, Target, relay};

/// Headers that concern one connection, and are not passed on.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Answer = Response<Either<Incoming, Full<Bytes>>>;
/// The two ends of a tunnel, from when CONNECT has been answered until the client's end is handed over.
type PendingTunnel = Mutex<Option<(OnUpgrade, TcpStream)>>;

pub(super) async fn serve(client: TcpStream, gate: Arc<impl Gate>) {
    let tunnel = Arc::new(PendingTunnel::default());
    let service = service_fn(|request| {
        let (gate, tunnel) = (gate.clone(), tunnel.clone());
        async move { Ok::<_, Infallible>(answer(request, &*gate, &tunnel).await) }
    });
    let served = server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(GREETING_TIMEOUT)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await;
    let pending = tunnel.lock().take();
    if let (Ok(()), Some((upgrade, server))) = (served, pending)
        && let Ok(client) = upgrade.await
    {
        relay(TokioIo::new(client), server).await;
    }
}

async fn answer(request: Request<Incoming>, gate: &impl Gate, tunnel: &PendingTunnel) -> Answer {
    let Some(target) = target_of(&request) else {
        return own_answer(
            StatusCode::BAD_REQUEST,
            "It takes an http:// address, or CONNECT to a host and port.",
        );
    };
    let dialled = match dial(gate, &target).await {
        Ok(dialled) => dialled,
        Err(Failure::Refused(why)) => return own_answer(StatusCode::FORBIDDEN, &format!("{target}: {why}")),
        Err(Failure::Unreachable(why)) => {
            return own_answer(StatusCode::BAD_GATEWAY, &format!("{target}: {why}"));
        }
    };
    if target.protocol == Protocol::Connect {
        *tunnel.lock() = Some((hyper::upgrade::on(request), dialled.into_stream()));
        return Response::new(Either::Right(Full::default()));
    }
    match forward(request, &target, dialled).await {
        Ok(response) => response.map(Either::Left),
        Err(error) => own_answer(StatusCode::BAD_GATEWAY, &format!("{target}: {error}")),
    }
}

fn target_of(request: &Request<Incoming>) -> Option<Target> {
    let uri = request.uri();
    match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, _) => Target::new(uri.host()?, uri.port_u16()?, Protocol::Connect),
        (_, Some("http")) => Target::new(uri.host()?, uri.port_u16().unwrap_or(80), Protocol::Http),
        _ => None,
    }
}

async fn forward(
    mut request: Request<Incoming>,
    target: &Target,
    dialled: Dialled,
) -> Result<Response<Incoming>, Box<dyn std::error::Error + Send + Sync>> {
    // Both the address and the Host header are written anew, so that they name just what was admitted.
    let authority = if target.port == 80 { target.host.to_string() } else { target.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
    let mut uri = Uri::builder().path_and_query(path);
    remove_hop_by_hop(request.headers_mut());
    request.headers_mut().insert(header::HOST, HeaderValue::try_from(&authority)?);
    if let Dialled::ToHttpProxy { authorization, .. } = &dialled {
        uri = uri.scheme("http").authority(authority);
        if let Some(authorization) = authorization {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, authorization.clone());
        }
    }
    *request.uri_mut() = uri.build()?;

    let server = TokioIo::new(dialled.into_stream());
    let (mut sender, connection) =
        client::conn::http1::Builder::new().preserve_header_case(true).handshake(server).await?;
    // It ends once the response has been read or dropped.
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response)
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn own_answer(status: StatusCode, text: &str) -> Answer {
    let mut response = Response::new(Either::Right(Full::from(format!("The sandbox's proxy: {text}\n"))));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
