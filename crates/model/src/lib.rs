//! Clients for the Responses and Chat Completions APIs.
//!
//! [`Models`] lives as long as the daemon. It gives each turn an [`Endpoint`], which answers a
//! [`Request`] with a [`Reply`]. A thread keeps its input encoded in a [`Transcript`].

mod body;
mod credentials;
mod endpoint;
mod error;
mod http;
mod items;
mod link;
mod models;
mod ollama;
mod rejection;
mod reply;
mod retry;
mod rope;
mod stream;
mod transcript;

pub use body::Request;
pub use credentials::chatgpt_account;
pub use endpoint::Endpoint;
pub use error::{ErrorKind, ModelError};
pub use models::Models;
pub use reply::{Detail, Output, Reply, SearchAction, StreamEvent};
pub use transcript::Transcript;
