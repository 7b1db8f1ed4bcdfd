//! JSON-RPC as Codex speaks it: no `"jsonrpc"`, any integer or string as an id, and requests both ways.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use threadkeep_protocol::RpcError;

use crate::connection::encode::{self, error};
use crate::error::Error;

const MAX_ID_BYTES: usize = 1024;
/// Well below serde_json's 128, so that a value can still be read once an entry has wrapped it.
const MAX_DEPTH: usize = 100;
/// A parsed value takes a hundred times the two bytes that it can be written in.
const MAX_VALUES: usize = 250_000;

/// What one line from a client is.
#[derive(Debug)]
pub enum Incoming<'a> {
    Request {
        id: &'a RawValue,
        method: String,
        params: &'a str,
    },
    /// An answer to one of our requests. An error has no `result`.
    Answer {
        id: u64,
        result: Option<&'a RawValue>,
    },
    /// A blank line, a notification, or an answer to nothing.
    Nothing,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// The error is the whole message to send back.
pub fn parse(line: &[u8]) -> Result<Incoming<'_>, Bytes> {
    let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii();
    let refuse = |id, code, message: &str| error(id, &Error::new(code, message));
    match line.first() {
        None => return Ok(Incoming::Nothing),
        Some(b'[') => {
            return Err(refuse(
                None,
                RpcError::INVALID_REQUEST,
                "a message is one JSON object; batches are not supported",
            ));
        }
        Some(_) => {}
    }
    let Envelope { id, method, params, result, error } = serde_json::from_slice(line).map_err(|error| {
        refuse(None, RpcError::PARSE_ERROR, &format!("not a JSON-RPC message, at column {}", error.column()))
    })?;
    let is_id = |id: &RawValue| {
        id.get().len() <= MAX_ID_BYTES
            && id.get().starts_with(|first: char| first.is_ascii_digit() || "\"-".contains(first))
    };
    match (id, method) {
        (Some(id), _) if !is_id(id) => {
            Err(refuse(None, RpcError::INVALID_REQUEST, "an id is a short string or an integer"))
        }
        (Some(id), Some(_)) if params.is_some_and(is_too_complex) => {
            let limit = format!("params may have {MAX_VALUES} values, nested {MAX_DEPTH} deep");
            Err(refuse(Some(id), RpcError::INVALID_PARAMS, &limit))
        }
        (Some(id), Some(method)) => match serde_json::from_str(method.get()) {
            Ok(method) => Ok(Incoming::Request { id, method, params: params.map_or("{}", RawValue::get) }),
            Err(_) => Err(refuse(Some(id), RpcError::INVALID_REQUEST, "a method is a string")),
        },
        (Some(id), None) => {
            let result = result.filter(|result| error.is_none() && !is_too_complex(result));
            let answer = |id| Incoming::Answer { id, result };
            Ok(id.get().parse().map_or(Incoming::Nothing, answer))
        }
        (None, Some(_)) => Ok(Incoming::Nothing),
        (None, None) if error.is_some() => Ok(Incoming::Nothing),
        (None, None) => Err(refuse(None, RpcError::INVALID_REQUEST, "a message needs a method or an id")),
    }
}

fn is_too_complex(json: &RawValue) -> bool {
    let mut bytes = json.get().bytes();
    let mut in_string = false;
    let mut depth = 0;
    let mut values = 0;
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => _ = bytes.next(),
            (false, b'[' | b'{') => {
                depth += 1;
                values += 1;
            }
            (false, b']' | b'}') => depth -= 1,
            (false, b',') => values += 1,
            _ => continue,
        }
        if depth > MAX_DEPTH || values > MAX_VALUES {
            return true;
        }
    }
    false
}

/// jsonrpsee's response, under the client's own id. It knows only ids that are strings or unsigned.
pub fn response(id: &RawValue, dispatched: &RawValue) -> Bytes {
    let rewritten =
        serde_json::from_str(dispatched.get()).and_then(|Envelope { result, error, .. }| match error {
            Some(error) => Ok(encode::error_object(Some(id), &error)),
            None => encode::result(id, &result),
        });
    rewritten.unwrap_or_else(|cause| error(Some(id), &cause.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn shown(line: &str) -> String {
        match parse(line.as_bytes()) {
            Ok(Incoming::Request { id, method, params }) => format!("request {id} {method} {params}"),
            Ok(Incoming::Answer { id, result }) => format!("answer {id} {:?}", result.map(RawValue::get)),
            Ok(Incoming::Nothing) => "nothing".to_owned(),
            Err(reply) => {
                format!("error {}", serde_json::from_slice::<Value>(&reply).unwrap()["error"]["code"])
            }
        }
    }

    #[test]
    fn each_form_of_message_is_told_apart() {
        for (line, expected) in [
            (r#"{"id":-3,"method":"m"}"#, "request -3 m {}"),
            (
                "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"method\":\"m\",\"params\":null}\r",
                "request \"x\" m {}",
            ),
            (r#"{"id":4,"result":{}}"#, "answer 4 Some(\"{}\")"),
            (r#"{"id":4,"result":{},"error":{}}"#, "answer 4 None"),
            (r#"{"method":"initialized"}"#, "nothing"),
            ("  ", "nothing"),
            (r#"{"id":{},"method":"m"}"#, "error -32600"),
            (r#"{"id":1,"method":7}"#, "error -32600"),
            (r#"[1,"m"]"#, "error -32600"),
            ("{oops", "error -32700"),
        ] {
            assert_eq!(shown(line), expected, "{line}");
        }
    }

    fn fragments() -> impl Strategy<Value = Vec<u8>> {
        let words = [
            "{",
            "}",
            "[",
            "]",
            ",",
            ":",
            "\"id\":",
            "\"method\":",
            "\"params\":",
            "\"result\":",
            "\"error\":",
            "1",
            "-",
            "\"m\"",
            "null",
            "\\",
            "\"",
            "\n",
        ];
        let word = prop::sample::select(words.to_vec()).prop_map(|word| word.as_bytes().to_vec());
        prop::collection::vec(prop_oneof![9 => word, 1 => prop::collection::vec(any::<u8>(), 1..3)], 0..4)
            .prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_comes_in_the_reply_is_one_line_of_json(edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, fragments()), 0..4)) {
            let mut line = br#"{"id":"a","method":"m","params":{"x":[1]},"result":2}"#.to_vec();
            for (place, cut, fragment) in edits {
                let start = place.index(line.len());
                line.splice(start..(start + cut).min(line.len()), fragment);
            }
            let reply = match parse(&line) {
                Ok(Incoming::Request { id, .. }) => error(Some(id), &Error::refused("no")),
                Ok(_) => return Ok(()),
                Err(reply) => reply,
            };
            prop_assert!(!reply.contains(&b'\n') && serde_json::from_slice::<serde::de::IgnoredAny>(&reply).is_ok());
        }
    }
}
