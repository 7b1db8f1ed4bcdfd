//! The messages that the daemon sends, in JSON-RPC as Codex speaks it: with no `"jsonrpc"` member.

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use threadkeep_protocol::{RpcError, ServerRequest};

use crate::error::Error;

pub fn result(id: &RawValue, result: &impl Serialize) -> serde_json::Result<Bytes> {
    #[derive(Serialize)]
    struct Success<'a, T> {
        id: &'a RawValue,
        result: T,
    }
    serde_json::to_vec(&Success { id, result }).map(Bytes::from)
}

pub fn error(id: Option<&RawValue>, error: &Error) -> Bytes {
    error_object(id, &RpcError::new(error.code, &error.message))
}

pub fn error_object(id: Option<&RawValue>, error: &impl Serialize) -> Bytes {
    #[derive(Serialize)]
    struct Failed<'a, T> {
        id: Option<&'a RawValue>,
        error: T,
    }
    to_json(&Failed { id, error })
}

pub(super) fn request(id: u64, request: &ServerRequest) -> Bytes {
    #[derive(Serialize)]
    struct Numbered<'a> {
        id: u64,
        #[serde(flatten)]
        request: &'a ServerRequest,
    }
    to_json(&Numbered { id, request })
}

/// Only a path that is not UTF-8 can fail to serialize.
pub(super) fn to_json(message: &impl Serialize) -> Bytes {
    match serde_json::to_vec(message) {
        Ok(json) => json.into(),
        Err(error) => {
            let message = format!("a message was lost: {error}");
            json!({"method": "warning", "params": {"message": message}}).to_string().into()
        }
    }
}
