//! The one error type of handlers and work, and its two forms on the wire.

use jsonrpsee::types::ErrorObjectOwned;
use serde_json::{Value, json};
use threadkeep_agent::machine::Rejection;
use threadkeep_config::{ConfigError, EditError};
use threadkeep_model::{ErrorKind, ModelError};
use threadkeep_protocol::{CodexErrorInfo, RpcError, TurnError};
use threadkeep_store::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request or a piece of work failed, in words for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: i64,
    pub message: String,
    kind: CodexErrorInfo,
    data: Option<Value>,
}

impl Error {
    pub fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), kind: CodexErrorInfo::Other, data: None }
    }

    /// The request makes sense, but cannot be served.
    pub fn refused(message: impl ToString) -> Self {
        Self::new(RpcError::INVALID_REQUEST, message)
    }

    /// Codex's clients take this code, or these first words, as a sign to try again later.
    pub fn overloaded(remedy: impl std::fmt::Display) -> Self {
        Self::new(-32001, format!("Server overloaded: {remedy}"))
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(RpcError::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(RpcError::INTERNAL_ERROR, message)
    }

    /// jsonrpsee puts the cause in `data`, which few clients show.
    pub fn bad_params(method: &str, error: &ErrorObjectOwned) -> Self {
        let cause =
            error.data().and_then(|data| serde_json::from_str::<String>(data.get()).ok()).unwrap_or_default();
        Self::invalid(format!("invalid params for {method}: {}", &cause[..cause.floor_char_boundary(500)]))
    }

    pub fn panicked() -> Self {
        Self::internal("Threadkeep met a fault of its own; daemon.log in its home says where")
    }

    pub fn cancelled() -> Self {
        Self::refused("interrupted")
    }

    /// With details that a client can act on.
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Clients match on one or the other of these phrases.
    pub fn no_thread(id: &str) -> Self {
        Self::refused(format!("thread not found: {id} (no rollout found for thread id {id})"))
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        Self::refused(rejection)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::refused(error)
    }
}

impl From<EditError> for Error {
    fn from(error: EditError) -> Self {
        Self { data: Some(json!({"config_write_error_code": error.code()})), ..Self::refused(error) }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::BadCursor | StoreError::TooLarge { .. } => Self::invalid(error),
            _ => Self::internal(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(error)
    }
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        let kind = match error.kind {
            ErrorKind::Overflow { .. } => CodexErrorInfo::ContextWindowExceeded,
            ErrorKind::Unauthorized => CodexErrorInfo::Unauthorized,
            ErrorKind::Quota => CodexErrorInfo::UsageLimitExceeded,
            ErrorKind::RetriesExhausted => {
                CodexErrorInfo::ResponseTooManyFailedAttempts { http_status_code: error.status }
            }
            ErrorKind::BadRequest
            | ErrorKind::TooLarge
            | ErrorKind::DialectChanged
            | ErrorKind::CannotCompact
            | ErrorKind::ReasoningRejected
            | ErrorKind::ImageRejected => CodexErrorInfo::BadRequest,
            ErrorKind::Other => CodexErrorInfo::Other,
        };
        Self { kind, ..Self::refused(error.message) }
    }
}

impl From<Error> for TurnError {
    fn from(error: Error) -> Self {
        Self { message: error.message, codex_error_info: Some(error.kind), additional_details: None }
    }
}

impl From<Error> for ErrorObjectOwned {
    fn from(error: Error) -> Self {
        Self::owned(error.code as i32, error.message, error.data)
    }
}
