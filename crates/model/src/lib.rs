//! Clients for the wire formats that model servers speak.
//!
//! [`Models`] lives as long as the daemon. It gives each turn an [`Endpoint`], which answers a
//! [`Request`] with a [`Reply`]. A thread keeps its input encoded in a [`Transcript`].
//!
//! All that is particular to a format is in `wire/`, and all that is particular to a server is named in
//! `capabilities.rs` and `dialect.rs`.

mod attempt;
mod capabilities;
mod choice;
mod client;
mod credentials;
mod dialect;
mod endpoint;
mod error;
mod fields;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod listing;
mod login;
mod models;
mod ollama;
mod pool;
mod rate_limits;
mod rejection;
mod reply;
mod request;
mod retry;
mod rope;
mod served;
mod server;
mod stream;
mod transcript;
mod wire;

pub use choice::hosted_account;
pub use credentials::{account_of, check_credentials};
pub use endpoint::Endpoint;
pub use error::{ErrorKind, ModelError};
pub use login::{BrowserLogin, Logins, Logout};
pub use models::Models;
pub use rate_limits::{RateLimits, RateWindow};
pub use reply::{Detail, Output, Reply, SearchAction, StreamEvent};
pub use request::Request;
pub use served::ServedModel;
pub use transcript::Transcript;
pub use wire::envelope::Sampling;
