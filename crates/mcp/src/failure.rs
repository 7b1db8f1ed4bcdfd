//! Why a server could not be reached or did not answer.

use std::error::Error;

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::{HttpStatusError, StreamableHttpError};

const MAX_CAUSE_BYTES: usize = 1024;
const CLOSED: &str = "it closed the connection";

/// A failure, as the rest of a sentence about the server.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failure {
    pub reason: String,
    /// The server wants a sign-in, or one with more scopes. This is its `WWW-Authenticate` header, or empty.
    pub challenge: Option<String>,
}

impl Failure {
    fn unauthorized(challenge: Option<&str>) -> Self {
        let challenge = Some(challenge.unwrap_or_default().to_owned());
        Self { reason: "it refused the request as unauthorized".to_owned(), challenge }
    }
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, challenge: None }
    }
}

impl From<&str> for Failure {
    fn from(reason: &str) -> Self {
        reason.to_owned().into()
    }
}

impl From<ClientInitializeError> for Failure {
    fn from(error: ClientInitializeError) -> Self {
        if error.is_authorization_required() || error.auth_challenge().is_some() {
            return Self::unauthorized(error.auth_challenge());
        }
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => (*fallback).into(),
            ClientInitializeError::TransportError { error, .. } => of_transport(&error),
            ClientInitializeError::ConnectionClosed(_) => CLOSED.into(),
            error => shorten(&error.to_string()),
        }
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        if error.is_authorization_required() || error.auth_challenge().is_some() {
            return Self::unauthorized(error.auth_challenge());
        }
        match error {
            ServiceError::McpError(error) => format!("{} (error {})", error.message, error.code.0).into(),
            ServiceError::TransportSend(error) => of_transport(&error),
            ServiceError::TransportClosed => CLOSED.into(),
            ServiceError::ResponseTooLarge { max_line_length } => {
                format!("its answer is over {} MiB", max_line_length >> 20).into()
            }
            error => shorten(&error.to_string()),
        }
    }
}

fn of_transport(error: &DynamicTransportError) -> Failure {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::HttpStatus(HttpStatusError { status: 401, .. })) => {
            Failure::unauthorized(None)
        }
        Some(StreamableHttpError::UnexpectedServerResponse(text)) if text.starts_with("HTTP 401") => {
            Failure::unauthorized(None)
        }
        Some(StreamableHttpError::Client(error)) => deepest_cause(error),
        _ => deepest_cause(error.error.as_ref()),
    }
}

/// Unlike the outer causes, it says what happened and does not quote the URL.
pub(super) fn deepest_cause(outer: &(dyn Error + 'static)) -> Failure {
    shorten(
        &std::iter::successors(Some(outer), |error| (*error).source()).last().unwrap_or(outer).to_string(),
    )
}

fn shorten(cause: &str) -> Failure {
    cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].into()
}
