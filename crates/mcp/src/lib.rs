//! MCP servers: their tools, resources, prompts and questions, and signing in to them.
//!
//! Nothing of the `rmcp` crate shows outside this one.

mod bounded;
mod catalog;
mod connect;
mod connection;
mod elicitation;
mod failure;
#[cfg(test)]
mod fixture;
mod listing;
mod mended;
mod oauth;
mod output;
mod pool;
mod process;
mod requests;
pub mod search;
mod server;
#[cfg(test)]
mod tests;
mod tool;

pub use elicitation::{ASK_NOBODY, Ask};
pub use listing::{ListedServer, McpTools, RequiredServerFailed};
pub use oauth::McpLogin;
pub use output::McpOutput;
pub use pool::{McpPool, Scope};
pub use tool::McpTool;
