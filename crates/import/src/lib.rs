//! Reads the sessions that Codex has stored, as entries of our log. It never writes to Codex's folder.
//!
//! A session's file has two histories side by side: what its user saw (`items`), and what its model was sent (`input`).

mod files;
mod input;
mod items;
mod session;
#[cfg(test)]
mod tests;

pub use files::{CodexHome, SessionFile};
pub use session::{Session, Turn};

fn text(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn list(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
