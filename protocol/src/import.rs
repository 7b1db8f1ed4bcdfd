//! Bringing in the sessions that Codex has stored.

use std::path::PathBuf;

objects! {
    /// Imports every session that is new or has gone on since the last import. It stops if the client leaves.
    #[derive(Default)]
    pub struct ThreadImportParams {
        /// Codex's folder, by default the one that the client's `CODEX_HOME` or `HOME` names.
        pub from: Option<PathBuf>,
    }

    /// What an import did, in sessions.
    #[derive(Default)]
    pub struct ThreadImportResponse {
        pub from: PathBuf,
        pub imported: u32,
        /// They were here, and have gained turns or lost some to a revert.
        pub updated: u32,
        pub unchanged: u32,
        /// They have no turn, or are sub-agents'.
        pub left_out: u32,
        pub skipped: Vec<SkippedSession>,
    }

    /// A file that was not imported.
    pub struct SkippedSession {
        pub path: PathBuf,
        pub reason: String,
    }

    /// Tells the client that asked for an import how many sessions have been dealt with.
    pub struct ThreadImportProgressNotification {
        pub done: u32,
        pub total: u32,
    }
}
