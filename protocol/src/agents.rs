//! Sub-agents, and the view of everything that is at work.

use std::collections::BTreeMap;

use crate::{ReasoningEffort, SessionSource, Thread, ThreadBackgroundTerminal};

/// The path of a thread that has no parent. A child's is its parent's, a slash and its name.
pub const ROOT_AGENT_PATH: &str = "/root";

unions! {
    /// How a sub-agent came to be.
    #[serde(rename_all = "snake_case")]
    pub enum SubAgentSource {
        ThreadSpawn {
            parent_thread_id: String,
            /// 1 for a child of the root.
            depth: u32,
            agent_path: String,
            agent_nickname: Option<String>,
            agent_role: Option<String>,
        },
    }
}

words! {
    /// What happened between a thread and another agent.
    #[serde(rename_all = "camelCase")]
    pub enum SubAgentActivityKind {
        Started,
        /// A message or a task went one way or the other.
        Interacted,
        /// It was stopped, or its turn failed.
        Interrupted,
        Completed,
    }

    /// A tool for working with other agents.
    #[serde(rename_all = "camelCase")]
    pub enum CollabAgentTool {
        SpawnAgent,
        SendMessage,
        FollowupTask,
        Wait,
        InterruptAgent,
        ListAgents,
    }

    /// The state of a call to such a tool.
    #[serde(rename_all = "camelCase")]
    pub enum CollabAgentToolCallStatus {
        InProgress,
        Completed,
        Failed,
        Interrupted,
    }

    /// What has become of a child's last task.
    #[serde(rename_all = "camelCase")]
    pub enum CollabAgentStatus {
        Running,
        Interrupted,
        Completed,
        Errored,
        NotFound,
    }
}

objects! {
    /// Something that happened between this thread and another agent.
    pub struct SubAgentActivityItem {
        pub id: String,
        pub kind: SubAgentActivityKind,
        pub agent_thread_id: String,
        pub agent_path: String,
        /// Given when it starts.
        pub model: Option<String>,
        pub reasoning_effort: Option<ReasoningEffort>,
    }

    /// A wait for other agents, a listing of them, or any call about one that failed.
    pub struct CollabAgentToolCallItem {
        pub id: String,
        pub tool: CollabAgentTool,
        pub status: CollabAgentToolCallStatus,
        pub sender_thread_id: String,
        pub receiver_thread_ids: Vec<String>,
        pub prompt: Option<String>,
        /// By thread id, as they stood when the call ended.
        pub agents_states: BTreeMap<String, CollabAgentState>,
    }

    /// How a child stands.
    pub struct CollabAgentState {
        pub status: CollabAgentStatus,
        /// The start of its last answer, or of its error.
        pub message: Option<String>,
    }

    /// Threadkeep's own: stops a thread's turn, its sub-agents and all their jobs, and answers when they have ended.
    #[derive(Default)]
    pub struct ThreadStopParams {
        pub thread_id: String,
    }

    /// Threadkeep's own: asks for everything that runs or waits.
    #[derive(Default)]
    pub struct DaemonPsParams {}

    /// Each tree of threads in which something runs or waits. A parent comes just before its descendants.
    #[derive(Default)]
    pub struct DaemonPsResponse {
        pub data: Vec<ThreadActivity>,
    }

    /// A thread, its jobs, and what it and its descendants have used.
    #[derive(Default)]
    pub struct ThreadActivity {
        pub thread: Thread,
        pub jobs: Vec<ThreadBackgroundTerminal>,
        pub total_tokens: i64,
        /// Null if any of the requests has no price.
        pub cost: Option<f64>,
    }
}

impl Thread {
    /// Such as `/root/tests`, if it is a sub-agent.
    pub fn agent_path(&self) -> Option<&str> {
        let SessionSource::SubAgent(source) = &self.source else { return None };
        let SubAgentSource::ThreadSpawn { agent_path, .. } = &**source;
        Some(agent_path)
    }
}
