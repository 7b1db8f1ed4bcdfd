//! What the server tells clients without being asked.

use std::path::PathBuf;

use crate::{RequestId, Thread, ThreadItem, ThreadStatus, ThreadTokenUsage, Turn, TurnError, TurnPlanStep};

objects! {
    pub struct ItemStartedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item: ThreadItem,
        pub started_at_ms: i64,
    }

    /// The item in its final form, which replaces whatever its deltas built.
    pub struct ItemCompletedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item: ThreadItem,
        pub completed_at_ms: i64,
    }

    /// A request from the server needs no answer any more.
    pub struct ServerRequestResolvedNotification {
        pub thread_id: String,
        pub request_id: RequestId,
    }

    #[derive(Default)]
    pub struct ErrorNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub error: TurnError,
        pub will_retry: bool,
    }

    #[derive(Default)]
    pub struct WarningNotification {
        pub thread_id: Option<String>,
        pub message: String,
    }

    #[derive(Default)]
    pub struct ConfigWarningNotification {
        pub summary: String,
        pub details: Option<String>,
        pub path: Option<PathBuf>,
    }

    #[derive(Default)]
    pub struct ThreadStartedNotification {
        pub thread: Thread,
    }

    #[derive(Default)]
    pub struct ThreadStatusChangedNotification {
        pub thread_id: String,
        pub status: ThreadStatus,
    }

    #[derive(Default)]
    pub struct ThreadNameUpdatedNotification {
        pub thread_id: String,
        pub thread_name: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadArchivedNotification {
        pub thread_id: String,
    }

    #[derive(Default)]
    pub struct ThreadUnarchivedNotification {
        pub thread_id: String,
    }

    #[derive(Default)]
    pub struct ThreadDeletedNotification {
        pub thread_id: String,
    }

    #[derive(Default)]
    pub struct ThreadClosedNotification {
        pub thread_id: String,
    }

    #[derive(Default)]
    pub struct ThreadRevertedNotification {
        pub thread_id: String,
    }

    #[derive(Default)]
    pub struct ThreadTokenUsageUpdatedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub token_usage: ThreadTokenUsage,
    }

    #[derive(Default)]
    pub struct TurnStartedNotification {
        pub thread_id: String,
        pub turn: Turn,
    }

    #[derive(Default)]
    pub struct TurnCompletedNotification {
        pub thread_id: String,
        pub turn: Turn,
    }

    #[derive(Default)]
    pub struct TurnDiffUpdatedNotification {
        pub thread_id: String,
        pub turn_id: String,
        /// All that the turn has changed so far, as a unified diff.
        pub diff: String,
    }

    #[derive(Default)]
    pub struct TurnPlanUpdatedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub explanation: Option<String>,
        pub plan: Vec<TurnPlanStep>,
    }

    #[derive(Default)]
    pub struct AgentMessageDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub delta: String,
    }

    #[derive(Default)]
    pub struct ReasoningSummaryPartAddedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub summary_index: i64,
    }

    #[derive(Default)]
    pub struct ReasoningSummaryTextDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub summary_index: i64,
        pub delta: String,
    }

    #[derive(Default)]
    pub struct ReasoningTextDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub content_index: i64,
        pub delta: String,
    }

    #[derive(Default)]
    pub struct CommandExecutionOutputDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub delta: String,
    }
}
