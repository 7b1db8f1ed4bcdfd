//! What both fronts do with a client's bytes.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;
use threadkeep_client::Connector;
use threadkeep_protocol::{MAX_LINE_BYTES, RequestId, RpcError};

/// Small, so that a client can start reading a long message while the rest is on its way.
const BUFFER_BYTES: usize = 64 << 10;

pub fn connect(connector: &Connector) -> threadkeep_client::Result<UnixStream> {
    let connection = connector.connect()?;
    if let Some(warning) = connection.warning {
        crate::report("warning", warning);
    }
    Ok(connection.stream)
}

/// Copies until `from` ends or breaks. Only a failure to write is an error.
///
/// Not `io::copy`: that splices, and a splice that waits for a socket keeps the pipe locked against its reader.
pub fn copy(from: impl Read, mut to: impl Write) -> io::Result<()> {
    // Its buffer is not cleared first, so it takes only as much memory as the messages need.
    let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
    loop {
        match from.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok([]) | Err(_) => return Ok(()),
            Ok(bytes) => to.write_all(bytes)?,
        }
        from.consume(from.buffer().len());
    }
}

/// Tells a client why it cannot be served, in answer to its first request: editors seldom show stderr.
pub fn refuse(from: impl Read, mut to: impl Write, reason: &str) -> io::Result<()> {
    #[derive(serde::Deserialize)]
    struct Request {
        id: RequestId,
    }

    for line in BufReader::new(from.take(MAX_LINE_BYTES as u64)).split(b'\n') {
        let line = line?;
        if line.starts_with(b"GET ") {
            let length = reason.len();
            return write!(
                to,
                "HTTP/1.1 503 Service Unavailable\r\nContent-Length: {length}\r\n\r\n{reason}"
            );
        }
        if let Ok(Request { id }) = serde_json::from_slice(&line) {
            let response = json!({ "id": id, "error": RpcError::new(RpcError::INTERNAL_ERROR, reason) });
            return to.write_all(format!("{response}\n").as_bytes());
        }
    }
    Ok(())
}
