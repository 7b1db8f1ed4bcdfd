//! Messages that wait for turns of their own, and what else keeps a thread from going on.

use std::collections::BTreeMap;

use crate::{AdditionalContextEntry, UserInput};

objects! {
    /// A message in a thread's queue.
    #[derive(Default)]
    pub struct QueuedSubmission {
        pub id: String,
        pub input: Vec<UserInput>,
        /// The `clientId` that its `userMessage` will have.
        pub client_user_message_id: String,
    }

    /// Puts a message at the end of the queue, and subscribes the connection to the thread.
    #[derive(Default)]
    pub struct ThreadQueueAddParams {
        pub thread_id: String,
        pub input: Vec<UserInput>,
        pub client_user_message_id: Option<String>,
        pub additional_context: Option<BTreeMap<String, AdditionalContextEntry>>,
    }

    /// The message as it was stored.
    #[derive(Default)]
    pub struct ThreadQueueAddResponse {
        pub queued_submission: QueuedSubmission,
    }

    /// Asks for the queue, in the order that it will run.
    #[derive(Default)]
    pub struct ThreadQueueListParams {
        pub thread_id: String,
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    /// One page of the queue.
    #[derive(Default)]
    pub struct ThreadQueueListResponse {
        pub data: Vec<QueuedSubmission>,
        pub next_cursor: Option<String>,
        /// A turn was interrupted or failed, so none of these starts by itself.
        pub held: bool,
    }

    /// Gives a queued message other content.
    #[derive(Default)]
    pub struct ThreadQueueUpdateParams {
        pub thread_id: String,
        pub queued_submission_id: String,
        pub input: Vec<UserInput>,
        pub additional_context: Option<BTreeMap<String, AdditionalContextEntry>>,
    }

    /// Takes a message out of the queue.
    #[derive(Default)]
    pub struct ThreadQueueDeleteParams {
        pub thread_id: String,
        pub queued_submission_id: String,
    }

    /// Whether the message was still in the queue.
    #[derive(Default)]
    pub struct ThreadQueueDeleteResponse {
        pub deleted: bool,
    }

    /// Puts the queue in another order.
    #[derive(Default)]
    pub struct ThreadQueueReorderParams {
        pub thread_id: String,
        /// Every queued message, once.
        pub queued_submission_ids: Vec<String>,
    }

    /// Starts a turn with a queued message, by default the first, and releases a queue that is held.
    #[derive(Default)]
    pub struct ThreadQueueStartParams {
        pub thread_id: String,
        pub queued_submission_id: Option<String>,
    }

    /// The queue is no longer as it was last listed.
    #[derive(Default)]
    pub struct ThreadQueueChangedNotification {
        pub thread_id: String,
    }

    /// Interrupts the turn, if there is one, pauses the goal, holds the queue, stops the sub-agents, and lets no running job wake the thread.
    #[derive(Default)]
    pub struct ThreadPauseParams {
        pub thread_id: String,
    }

    /// Says that nobody will watch the running turn, so that it is picked up by itself if a crash cuts it.
    #[derive(Default)]
    pub struct TurnDetachParams {
        pub thread_id: String,
    }

    /// Why a thread that has work to do is not doing it.
    pub struct ThreadWaiting {
        pub reason: WaitReason,
        /// The reason and any remedy, for the user.
        pub message: String,
        /// When it goes on by itself, in Unix seconds.
        pub until: Option<i64>,
    }
}

/// The message as it now is.
pub type ThreadQueueUpdateResponse = ThreadQueueAddResponse;

words! {
    /// What a thread waits for.
    #[serde(rename_all = "camelCase")]
    pub enum WaitReason {
        /// The provider's quota, in mid-turn.
        Quota,
        /// A client that resumes it, as when only a client has the key.
        Client,
        /// The user, after a turn that was interrupted or failed.
        Held,
        /// Work in the background, whose end will wake it.
        Job,
        /// The end of plan mode, in which a goal starts no turn.
        PlanMode,
    }
}
