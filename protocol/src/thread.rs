//! Threads: starting, joining, naming and removing them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::{
    ActivePermissionProfile, ApprovalsReviewer, AskForApproval, CollaborationMode, ReasoningEffort,
    SandboxMode, SandboxPolicy, SortDirection, SubAgentSource, ThreadTurnsListResponse, ThreadWaiting, Turn,
    TurnItemsView,
};

objects! {
    /// A conversation with the agent.
    #[derive(Default)]
    pub struct Thread {
        pub id: String,
        /// The id of the thread at the top of its tree, which is its own unless it is a sub-agent.
        pub session_id: String,
        pub forked_from_id: Option<String>,
        /// Set for a sub-agent.
        pub parent_thread_id: Option<String>,
        pub agent_nickname: Option<String>,
        pub agent_role: Option<String>,
        /// False for a sub-agent, which takes tasks only from its parent.
        pub can_accept_direct_input: Option<bool>,
        /// Always null. Clients require the field.
        pub project_id: Option<String>,
        pub name: Option<String>,
        /// The start of the first message.
        pub preview: String,
        /// An ephemeral thread is never stored.
        pub ephemeral: bool,
        pub history_mode: ThreadHistoryMode,
        pub model: Option<String>,
        pub model_provider: String,
        /// Unix seconds.
        pub created_at: i64,
        /// Unix seconds.
        pub updated_at: i64,
        pub status: ThreadStatus,
        pub waiting: Option<ThreadWaiting>,
        pub cwd: PathBuf,
        /// Threadkeep's own: present if `cwd` is in a worktree that was made for the thread.
        pub worktree: Option<crate::ThreadWorktree>,
        /// What a client has stored with `thread/metadata/update`.
        pub git_info: Option<GitInfo>,
        pub cli_version: String,
        pub source: SessionSource,
        pub thread_source: Option<String>,
        /// Empty unless the request asked for turns.
        pub turns: Vec<Turn>,
    }

    /// The settings that starting, resuming or forking a thread can name.
    #[derive(Default)]
    pub struct ThreadOverrides {
        pub model: Option<String>,
        pub model_provider: Option<String>,
        pub cwd: Option<PathBuf>,
        pub approval_policy: Option<AskForApproval>,
        pub approvals_reviewer: Option<ApprovalsReviewer>,
        pub sandbox: Option<SandboxMode>,
        /// An id from `permissionProfile/list`, in place of `sandbox`.
        pub permissions: Option<String>,
        /// The folders that make up the workspace.
        pub runtime_workspace_roots: Option<Vec<PathBuf>>,
        /// Settings by their dotted keys, as with `-c`.
        pub config: Option<BTreeMap<String, Value>>,
        /// Replaces the built-in instructions.
        pub base_instructions: Option<String>,
        pub developer_instructions: Option<String>,
    }

    /// Where commands run. An empty list of these means nowhere.
    #[derive(Default)]
    pub struct TurnEnvironmentParams {
        pub environment_id: String,
        pub cwd: PathBuf,
        pub runtime_workspace_roots: Option<Vec<PathBuf>>,
    }

    /// Starts a thread and subscribes the connection to it.
    #[derive(Default)]
    pub struct ThreadStartParams {
        #[serde(flatten)]
        pub overrides: ThreadOverrides,
        pub ephemeral: Option<bool>,
        /// Threadkeep's own: the thread works in a new git worktree, which starts as `cwd`'s working tree is now.
        pub worktree: Option<bool>,
        /// Tools that the client runs itself, on `item/tool/call`.
        pub dynamic_tools: Option<Vec<DynamicToolSpec>>,
        pub environments: Option<Vec<TurnEnvironmentParams>>,
        pub thread_source: Option<String>,
    }

    /// A thread and the settings in force.
    #[derive(Default)]
    pub struct ThreadStartResponse {
        pub thread: Thread,
        pub model: String,
        pub model_provider: String,
        pub cwd: PathBuf,
        pub approval_policy: AskForApproval,
        pub approvals_reviewer: ApprovalsReviewer,
        pub sandbox: SandboxPolicy,
        pub active_permission_profile: Option<ActivePermissionProfile>,
        pub runtime_workspace_roots: Vec<PathBuf>,
        pub reasoning_effort: Option<ReasoningEffort>,
        pub collaboration_mode: Option<CollaborationMode>,
        /// The AGENTS.md files that the model was given.
        pub instruction_sources: Vec<PathBuf>,
    }

    /// Subscribes the connection to a thread, whether or not that is running.
    #[derive(Default)]
    pub struct ThreadResumeParams {
        pub thread_id: String,
        #[serde(flatten)]
        pub overrides: ThreadOverrides,
        /// Leaves `thread.turns` empty, for a client that pages through them.
        pub exclude_turns: Option<bool>,
        pub initial_turns_page: Option<ThreadResumeInitialTurnsPageParams>,
    }

    /// Asks for a first page of turns in the response to `thread/resume`.
    #[derive(Default)]
    pub struct ThreadResumeInitialTurnsPageParams {
        pub limit: Option<u32>,
        pub sort_direction: Option<SortDirection>,
        pub items_view: Option<TurnItemsView>,
    }

    /// A thread that was joined, and where to start paging through it.
    #[derive(Default)]
    pub struct ThreadResumeResponse {
        #[serde(flatten)]
        pub session: ThreadStartResponse,
        pub initial_turns_page: Option<ThreadTurnsListResponse>,
        /// Where a descending `thread/turns/list` starts, the newest turn included.
        pub turns_backwards_cursor: Option<String>,
        /// The same for `thread/items/list`.
        pub items_backwards_cursor: Option<String>,
    }

    /// Starts a thread that shares another's history up to a point.
    #[derive(Default)]
    pub struct ThreadForkParams {
        pub thread_id: String,
        #[serde(flatten)]
        pub overrides: ThreadOverrides,
        /// The last turn that the fork keeps.
        pub last_turn_id: Option<String>,
        /// The first turn that the fork leaves out.
        pub before_turn_id: Option<String>,
        pub ephemeral: Option<bool>,
        pub exclude_turns: Option<bool>,
        pub thread_source: Option<String>,
    }

    /// Asks for a thread without subscribing to it.
    #[derive(Default)]
    pub struct ThreadReadParams {
        pub thread_id: String,
        pub include_turns: Option<bool>,
    }

    /// The thread that was asked for.
    #[derive(Default)]
    pub struct ThreadReadResponse {
        pub thread: Thread,
    }

    /// Gives a thread a name.
    #[derive(Default)]
    pub struct ThreadSetNameParams {
        pub thread_id: String,
        pub name: String,
    }

    /// Stores facts about a thread for its clients.
    #[derive(Default)]
    pub struct ThreadMetadataUpdateParams {
        pub thread_id: String,
        /// Values for `sha`, `branch` and `originUrl`. Null clears one, and one that is left out stays.
        pub git_info: Option<BTreeMap<String, Option<String>>>,
    }

    /// Where in a repository a thread works.
    #[derive(Default)]
    pub struct GitInfo {
        pub sha: Option<String>,
        pub branch: Option<String>,
        pub origin_url: Option<String>,
    }

    /// Hides a thread from the list.
    #[derive(Default)]
    pub struct ThreadArchiveParams {
        pub thread_id: String,
        /// Threadkeep's own: removes the thread's worktree although it holds work that was never merged.
        pub discard_worktree: Option<bool>,
    }

    /// Brings an archived thread back to the list.
    #[derive(Default)]
    pub struct ThreadUnarchiveParams {
        pub thread_id: String,
    }

    /// Deletes a thread for good.
    #[derive(Default)]
    pub struct ThreadDeleteParams {
        pub thread_id: String,
        /// Threadkeep's own: removes the thread's worktree although it holds work that was never merged.
        pub discard_worktree: Option<bool>,
    }

    /// Starts a turn that shortens the model's history.
    #[derive(Default)]
    pub struct ThreadCompactStartParams {
        pub thread_id: String,
    }

    /// Stops a thread's notifications to this connection. A running turn goes on.
    #[derive(Default)]
    pub struct ThreadUnsubscribeParams {
        pub thread_id: String,
    }

    /// What unsubscribing found.
    pub struct ThreadUnsubscribeResponse {
        pub status: ThreadUnsubscribeStatus,
    }

    /// A tool that a client supplies and runs itself.
    #[derive(Default)]
    pub struct DynamicToolFunction {
        pub name: String,
        pub description: String,
        pub input_schema: Value,
    }

    /// A named group of a client's tools.
    #[derive(Default)]
    pub struct DynamicToolNamespace {
        pub name: String,
        pub description: String,
        pub tools: Vec<DynamicToolFunction>,
    }
}

/// The new thread and its settings.
pub type ThreadForkResponse = ThreadStartResponse;
/// The thread that was brought back.
pub type ThreadUnarchiveResponse = ThreadReadResponse;

unions! {
    /// Whether a thread is in memory, and whether a turn is running.
    #[derive(Default)]
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum ThreadStatus {
        #[default]
        NotLoaded,
        Idle,
        SystemError,
        Active { active_flags: Vec<ThreadActiveFlag> },
    }

    /// The kind of client that started a thread, or the agent that did.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum SessionSource {
        Cli,
        Vscode,
        Exec,
        #[default]
        AppServer,
        Unknown,
        SubAgent(Box<SubAgentSource>),
    }

    /// Told apart by shape, because older clients send no `type`.
    #[serde(untagged)]
    pub enum DynamicToolSpec {
        Function(DynamicToolFunction),
        Namespace(DynamicToolNamespace),
    }
}

words! {
    /// What a running turn is waiting for.
    #[serde(rename_all = "camelCase")]
    pub enum ThreadActiveFlag {
        WaitingOnApproval,
        WaitingOnUserInput,
    }

    /// `paginated` tells a client that it can page through turns and items.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum ThreadHistoryMode {
        Legacy,
        #[default]
        Paginated,
    }

    /// Whether there was a subscription to end.
    #[serde(rename_all = "camelCase")]
    pub enum ThreadUnsubscribeStatus {
        NotLoaded,
        NotSubscribed,
        Unsubscribed,
    }
}
