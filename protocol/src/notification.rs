//! What the server tells clients without being asked.

use std::path::PathBuf;

use crate::{
    RequestId, Thread, ThreadItem, ThreadStatus, ThreadTokenUsage, ThreadWaiting, Turn, TurnError,
    TurnPlanStep,
};

objects! {
    /// An item has begun. Deltas may follow.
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

    /// A turn has met an error, which ends it unless `willRetry` is set.
    #[derive(Default)]
    pub struct ErrorNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub error: TurnError,
        pub will_retry: bool,
    }

    /// Something went wrong that the user should know of, and the work goes on.
    #[derive(Default)]
    pub struct WarningNotification {
        pub thread_id: Option<String>,
        pub message: String,
    }

    /// A setting has no effect, or not the one that its writer may expect.
    #[derive(Default)]
    pub struct ConfigWarningNotification {
        pub summary: String,
        pub details: Option<String>,
        pub path: Option<PathBuf>,
    }

    /// A thread was started or forked.
    #[derive(Default)]
    pub struct ThreadStartedNotification {
        pub thread: Thread,
    }

    /// A thread has become active or idle, or has begun to wait for somebody.
    #[derive(Default)]
    pub struct ThreadStatusChangedNotification {
        pub thread_id: String,
        pub status: ThreadStatus,
        pub waiting: Option<ThreadWaiting>,
    }

    /// A thread was renamed.
    #[derive(Default)]
    pub struct ThreadNameUpdatedNotification {
        pub thread_id: String,
        pub thread_name: Option<String>,
    }

    /// A thread was archived.
    #[derive(Default)]
    pub struct ThreadArchivedNotification {
        pub thread_id: String,
    }

    /// A thread was brought back from the archive.
    #[derive(Default)]
    pub struct ThreadUnarchivedNotification {
        pub thread_id: String,
    }

    /// A thread was deleted.
    #[derive(Default)]
    pub struct ThreadDeletedNotification {
        pub thread_id: String,
    }

    /// Some thread has begun or has a new status, so a client that shows the list should read it again.
    #[derive(Default)]
    pub struct ThreadListChangedNotification {}

    /// A thread was unloaded from memory.
    #[derive(Default)]
    pub struct ThreadClosedNotification {
        pub thread_id: String,
    }

    /// Turns of a thread were taken back or brought back, so clients should read it again.
    #[derive(Default)]
    pub struct ThreadRevertedNotification {
        pub thread_id: String,
    }

    /// A request to the model has used tokens.
    #[derive(Default)]
    pub struct ThreadTokenUsageUpdatedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub token_usage: ThreadTokenUsage,
    }

    /// A turn has begun.
    #[derive(Default)]
    pub struct TurnStartedNotification {
        pub thread_id: String,
        pub turn: Turn,
    }

    /// A turn has ended, and its status says how.
    #[derive(Default)]
    pub struct TurnCompletedNotification {
        pub thread_id: String,
        pub turn: Turn,
    }

    /// A turn's changes to files have grown.
    #[derive(Default)]
    pub struct TurnDiffUpdatedNotification {
        pub thread_id: String,
        pub turn_id: String,
        /// All that the turn has changed so far, as a unified diff.
        pub diff: String,
    }

    /// The model has written a plan, which replaces the one before.
    #[derive(Default)]
    pub struct TurnPlanUpdatedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub explanation: Option<String>,
        pub plan: Vec<TurnPlanStep>,
    }

    /// More text of a message from the model.
    #[derive(Default)]
    pub struct AgentMessageDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub delta: String,
    }

    /// A new paragraph of a reasoning summary has begun.
    #[derive(Default)]
    pub struct ReasoningSummaryPartAddedNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub summary_index: i64,
    }

    /// More text of a reasoning summary.
    #[derive(Default)]
    pub struct ReasoningSummaryTextDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub summary_index: i64,
        pub delta: String,
    }

    /// More text of the reasoning itself.
    #[derive(Default)]
    pub struct ReasoningTextDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub content_index: i64,
        pub delta: String,
    }

    /// More output of a running command.
    #[derive(Default)]
    pub struct CommandExecutionOutputDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub delta: String,
    }
}
