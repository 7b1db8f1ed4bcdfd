//! The wire types and method table of Threadkeep, and how to find its daemon.
//!
//! Types have the names and shapes of Codex's app-server protocol. Whatever a client may leave out is an
//! `Option`, so an explicit `null` means the same as absence, and unknown fields are ignored.

/// Declares objects of the protocol.
macro_rules! objects {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema, ts_rs::TS)]
        #[serde(rename_all = "camelCase")]
        #[ts(optional_fields = nullable)]
        $item
    )*};
}

/// Declares enums whose variants carry data. Each states its own spelling.
macro_rules! unions {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema, ts_rs::TS)]
        $item
    )*};
}

/// Declares enums that are one word on the wire. Each states its own spelling.
macro_rules! words {
    ($($item:item)*) => {
        unions! { $(#[derive(Copy, Eq, Hash)] $item)* }
    };
}

mod account;
mod agents;
pub mod any_path;
mod approval;
mod catalog;
mod config;
mod daemon;
mod extension;
mod goal;
pub mod hello;
mod history;
pub mod home;
mod hooks;
mod import;
mod item;
mod mcp;
mod methods;
mod notification;
mod policy;
mod question;
mod queue;
mod rpc;
pub mod schema;
mod settings;
mod text;
mod thread;
mod trust;
mod turn;
mod usage;
mod workspace;
mod worktree;

pub use account::*;
pub use agents::*;
pub use approval::*;
pub use catalog::*;
pub use config::*;
pub use daemon::*;
pub use extension::*;
pub use goal::*;
pub use hello::{Container, Hello, HelloReply};
pub use history::*;
pub use home::{Home, SocketAddress};
pub use hooks::*;
pub use import::*;
pub use item::*;
pub use mcp::*;
pub use methods::*;
pub use notification::*;
pub use policy::*;
pub use question::*;
pub use queue::*;
pub use rpc::*;
pub use settings::*;
pub use text::SharedText;
pub use thread::*;
pub use trust::*;
pub use turn::*;
pub use usage::*;
pub use workspace::*;
pub use worktree::*;

/// The version of Codex whose protocol this is. Clients read it from `userAgent`.
pub const PROTOCOL_LEVEL: &str = "0.177.4";

/// Threadkeep's own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest line, or WebSocket message, that a client may send.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// For a field that is always sent, but that a client may send as `null`.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}
