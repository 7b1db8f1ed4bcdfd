//! As much of HTTP/1.1 as model clients use.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::OnceLock;
use std::time::Instant;

use serde_json::Value;

use crate::request::Request;

const MAX_HEAD: u64 = 64 << 10;
const MAX_HEADERS: usize = 128;
const MAX_BODY: u64 = 256 << 20;

pub(crate) const STREAM_HEAD: &[u8] =
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
pub(crate) const STREAM_END: &[u8] = b"0\r\n\r\n";

/// The next request. An error of kind `InvalidData` says what is wrong with it.
pub(crate) fn read_request(reader: &mut impl BufRead) -> io::Result<Request> {
    let mut head = Vec::new();
    let mut limited = reader.take(MAX_HEAD);
    while !head.ends_with(b"\r\n\r\n") {
        if limited.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(|error| invalid(&error.to_string()))?;
    let text = |h: &httparse::Header| (h.name.to_lowercase(), String::from_utf8_lossy(h.value).into_owned());
    let mut request = Request {
        method: parsed.method.unwrap_or_default().to_owned(),
        path: parsed.path.unwrap_or_default().to_owned(),
        headers: parsed.headers.iter().map(text).collect(),
        raw: Vec::new(),
        at: Instant::now(),
        parsed: OnceLock::new(),
    };
    let length = request.header("content-length").unwrap_or("0").parse::<u64>().ok();
    let length = length.filter(|length| *length <= MAX_BODY && request.header("transfer-encoding").is_none());
    let length = length.ok_or_else(|| invalid("a body needs a content-length of at most 256 MiB"))?;
    request.raw.resize(length as usize, 0);
    reader.read_exact(&mut request.raw)?;
    request.at = Instant::now();
    Ok(request)
}

pub(crate) fn write_plain(
    out: &mut impl Write,
    status: u16,
    headers: &BTreeMap<String, String>,
    body: &Value,
) -> io::Result<()> {
    let (content_type, body) = match body {
        Value::String(text) => ("text/plain", text.clone()),
        json => ("application/json", json.to_string()),
    };
    write!(out, "HTTP/1.1 {status} Scripted\r\ncontent-length: {}\r\n", body.len())?;
    if !headers.contains_key("content-type") {
        write!(out, "content-type: {content_type}\r\n")?;
    }
    for (name, value) in headers {
        write!(out, "{name}: {value}\r\n")?;
    }
    write!(out, "\r\n{body}")?;
    out.flush()
}

pub(crate) fn write_chunk(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    // An empty chunk would end the body.
    if bytes.is_empty() {
        return Ok(());
    }
    write!(out, "{:x}\r\n", bytes.len())?;
    out.write_all(bytes)?;
    out.write_all(b"\r\n")
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
