//! Goals, for which a thread starts turn after turn.

use serde::{Deserialize, Deserializer};

objects! {
    /// What a thread works toward, and what that has cost.
    #[derive(Default)]
    pub struct ThreadGoal {
        pub thread_id: String,
        pub objective: String,
        pub status: ThreadGoalStatus,
        pub token_budget: Option<i64>,
        /// Input and output tokens.
        pub tokens_used: i64,
        pub time_used_seconds: i64,
        /// Unix seconds.
        pub created_at: i64,
        /// Unix seconds.
        pub updated_at: i64,
        /// Why it stopped, unless a client stopped it.
        pub reason: Option<String>,
    }

    /// Sets a new goal, or changes the one that there is. It subscribes the connection to the thread.
    #[derive(Default)]
    pub struct ThreadGoalSetParams {
        pub thread_id: String,
        pub objective: Option<String>,
        pub status: Option<ThreadGoalStatus>,
        /// Null takes the budget away. Left out, the budget stays.
        #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
        #[ts(as = "Option<i64>", optional = nullable)]
        pub token_budget: Option<Option<i64>>,
    }

    /// The goal as it now is.
    #[derive(Default)]
    pub struct ThreadGoalSetResponse {
        pub goal: ThreadGoal,
    }

    /// Asks for a thread's goal.
    #[derive(Default)]
    pub struct ThreadGoalGetParams {
        pub thread_id: String,
    }

    /// The goal, if the thread has one.
    #[derive(Default)]
    pub struct ThreadGoalGetResponse {
        pub goal: Option<ThreadGoal>,
    }

    /// Takes a thread's goal away. A running turn goes on to its end.
    #[derive(Default)]
    pub struct ThreadGoalClearParams {
        pub thread_id: String,
    }

    /// Whether there was a goal.
    #[derive(Default)]
    pub struct ThreadGoalClearResponse {
        pub cleared: bool,
    }

    /// A goal was set, has changed its status or has used tokens.
    #[derive(Default)]
    pub struct ThreadGoalUpdatedNotification {
        pub thread_id: String,
        pub turn_id: Option<String>,
        pub goal: ThreadGoal,
    }

    /// The thread no longer has a goal.
    #[derive(Default)]
    pub struct ThreadGoalClearedNotification {
        pub thread_id: String,
    }
}

words! {
    /// Only an active goal starts turns.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum ThreadGoalStatus {
        #[default]
        Active,
        Paused,
        Blocked,
        UsageLimited,
        BudgetLimited,
        Complete,
    }
}

/// Tells a field that is `null` from one that is absent.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<i64>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}
