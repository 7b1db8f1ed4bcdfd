//! The ways in which one attempt at a request goes wrong.

use crate::error::ModelError;
use crate::rejection::Rejection;

/// How one attempt went wrong. Only some of these end the request.
#[derive(Debug)]
pub(crate) enum AttemptError {
    /// No reply began.
    Unreachable(String),
    Rejected(Box<Rejection>),
    /// A reply began and did not end properly.
    Broken(String),
    /// Another attempt would end the same way.
    Final(ModelError),
}

impl AttemptError {
    pub fn ended_early() -> Self {
        Self::Broken("the stream ended early".into())
    }

    pub fn unexplained() -> Self {
        Rejection::from_json(&"it gave no reason".into()).into()
    }

    pub fn not_an_api() -> Self {
        Self::Final(ModelError::other("The server's answer is not that of a model API. Check base_url."))
    }

    pub fn too_large(what: &str, limit: usize) -> Self {
        Self::Final(ModelError::other(format!("The server sent {what} of more than {} MiB.", limit >> 20)))
    }

    /// Whether the server is down or still starting, so that this says nothing about what it can do.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Broken(_) => true,
            Self::Rejected(rejection) => matches!(rejection.status, Some(502..=504)),
            Self::Final(_) => false,
        }
    }
}

impl From<Rejection> for AttemptError {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(Box::new(rejection))
    }
}
