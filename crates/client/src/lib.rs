//! A client of the Threadkeep daemon.
//!
//! [`Connector`] finds the daemon, or starts it, and needs no runtime: a front that only copies bytes stops
//! there. [`Client`] and [`Events`] put typed requests and events on top of its connection. The public modules
//! hold what frontends share, so that they word and escape things alike.

pub mod approval;
pub mod browser;
mod client;
pub mod colours;
pub mod commands;
mod connect;
pub mod describe;
pub mod find;
pub mod form;
pub mod item;
mod launch;
pub mod message;
pub mod presets;
mod pump;
pub mod state;
pub mod text;
pub mod undo;

use std::io;
use std::sync::Arc;

pub use client::{Client, Event, Events};
pub use connect::{Connection, Connector, check_peer};
use threadkeep_protocol::RpcError;

/// The result of talking to the daemon.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a connection or a request failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The daemon's answer to a request.
    #[error("{0}")]
    Rpc(RpcError),
    /// The connection is over. A new one may succeed.
    #[error("lost the connection to the daemon{}", .reason.as_ref().map_or(String::new(), |why| format!(": {why}")))]
    Disconnected { reason: Option<String> },
    #[error("the daemon refused this client: {0}")]
    Refused(String),
    #[error("the daemon could not start: {0}")]
    Start(String),
    #[error("{0}")]
    TimedOut(String),
    /// A message that cannot be written, or one that cannot be understood.
    #[error("{0}")]
    Message(String),
    /// What the user named is no thread, or is several.
    #[error("{0}")]
    UnknownThread(String),
    #[error("{doing}: {cause}")]
    Io { doing: String, cause: Arc<io::Error> },
}

impl Error {
    fn io(doing: impl Into<String>, cause: io::Error) -> Self {
        Self::Io { doing: doing.into(), cause: Arc::new(cause) }
    }
}
