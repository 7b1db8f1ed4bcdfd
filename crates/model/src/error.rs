//! Why a request failed.

use std::time::Duration;

/// A failure, in words fit for the user: it holds the server's reason, and no key or query string.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ErrorKind,
    pub message: String,
    /// The HTTP status, if the server refused the request with one.
    pub status: Option<u16>,
    /// When a quota or a long rate limit ends, if the server has said.
    pub resets_in: Option<Duration>,
}

/// What a failure was about, which decides whether the thread can do anything about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The input does not fit. `window` is the size in tokens, where the server gave it.
    Overflow {
        window: Option<u64>,
    },
    /// The request has too many bytes, whatever its tokens.
    TooLarge,
    /// The server has taught a rule that changes how prompts are written. An endpoint that is made from now on
    /// follows it, and needs a new transcript.
    DialectChanged,
    /// The server has no compaction of its own for this model.
    CannotCompact,
    /// The server cannot read an opaque item of the input.
    ReasoningRejected,
    /// The server refuses an image of the input.
    ImageRejected,
    Unauthorized,
    /// Credit or a plan's allowance has run out, so waiting a little will not help.
    Quota,
    RetriesExhausted,
    BadRequest,
    Other,
}

impl ModelError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), status: None, resets_in: None }
    }

    pub(crate) fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unauthorized, message)
    }

    pub(crate) fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }
}
