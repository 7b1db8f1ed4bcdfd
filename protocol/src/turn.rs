//! Turns: from a user's message to the model's last answer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::{
    ApprovalsReviewer, AskForApproval, ReasoningEffort, ReasoningSummary, SandboxPolicy, ThreadItem,
    TurnEnvironmentParams, UserInput,
};

objects! {
    /// Everything from a user's message to the model's last answer.
    #[derive(Default)]
    pub struct Turn {
        pub id: String,
        pub items: Vec<ThreadItem>,
        pub items_view: TurnItemsView,
        pub status: TurnStatus,
        pub error: Option<TurnError>,
        /// Unix seconds.
        pub started_at: Option<i64>,
        /// Unix seconds.
        pub completed_at: Option<i64>,
        pub duration_ms: Option<i64>,
        /// Threadkeep's own: true if a sub-agent's answer or a job's exit began it, and the user has not written in it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub woken: Option<bool>,
    }

    /// Why a turn, or one attempt within it, failed.
    #[derive(Default)]
    pub struct TurnError {
        pub message: String,
        pub codex_error_info: Option<CodexErrorInfo>,
        pub additional_details: Option<String>,
    }

    /// The settings named here stay in force for later turns, except `outputSchema`.
    #[derive(Default)]
    pub struct TurnStartParams {
        pub thread_id: String,
        pub input: Vec<UserInput>,
        /// Texts, by the name of their source, that the model gets with the message and no client shows.
        pub additional_context: Option<BTreeMap<String, AdditionalContextEntry>>,
        /// Refused: send the text in `additionalContext`.
        pub tool_output: Option<Value>,
        /// Comes back as the message's `clientId`.
        pub client_user_message_id: Option<String>,
        pub cwd: Option<PathBuf>,
        pub approval_policy: Option<AskForApproval>,
        pub approvals_reviewer: Option<ApprovalsReviewer>,
        pub sandbox_policy: Option<SandboxPolicy>,
        /// An id from `permissionProfile/list`, in place of `sandboxPolicy`.
        pub permissions: Option<String>,
        pub runtime_workspace_roots: Option<Vec<PathBuf>>,
        pub environments: Option<Vec<TurnEnvironmentParams>>,
        pub collaboration_mode: Option<CollaborationMode>,
        pub model: Option<String>,
        pub effort: Option<ReasoningEffort>,
        pub summary: Option<ReasoningSummary>,
        /// A JSON Schema that the final answer must fit.
        pub output_schema: Option<Value>,
    }

    /// A text that goes to the model along with a message.
    pub struct AdditionalContextEntry {
        pub kind: AdditionalContextKind,
        pub value: String,
    }

    /// Whether the agent plans or acts, and with which model.
    pub struct CollaborationMode {
        pub mode: ModeKind,
        pub settings: CollaborationSettings,
    }

    /// The turn that has begun.
    #[derive(Default)]
    pub struct TurnStartResponse {
        pub turn: Turn,
    }

    /// Picks up an interrupted or failed turn, with no new message.
    #[derive(Default)]
    pub struct TurnContinueParams {
        pub thread_id: String,
    }

    /// Adds a message to the running turn.
    #[derive(Default)]
    pub struct TurnSteerParams {
        pub thread_id: String,
        pub expected_turn_id: String,
        pub input: Vec<UserInput>,
        pub additional_context: Option<BTreeMap<String, AdditionalContextEntry>>,
        pub client_user_message_id: Option<String>,
    }

    /// Names the turn that took the message.
    #[derive(Default)]
    pub struct TurnSteerResponse {
        pub turn_id: String,
    }

    /// Stops a running turn.
    #[derive(Default)]
    pub struct TurnInterruptParams {
        pub thread_id: String,
        pub turn_id: String,
    }

    /// Starts a turn that reviews changes.
    pub struct ReviewStartParams {
        pub thread_id: String,
        pub target: ReviewTarget,
        pub delivery: Option<ReviewDelivery>,
    }

    /// The turn that does the review, and its thread.
    #[derive(Default)]
    pub struct ReviewStartResponse {
        pub turn: Turn,
        pub review_thread_id: String,
    }

    /// One step of the model's plan.
    #[derive(Default)]
    pub struct TurnPlanStep {
        pub step: String,
        pub status: TurnPlanStepStatus,
    }
}

unions! {
    /// The model and the instructions that go with a collaboration mode.
    #[derive(Default)]
    pub struct CollaborationSettings {
        pub model: String,
        pub reasoning_effort: Option<ReasoningEffort>,
        pub developer_instructions: Option<String>,
    }

    /// What a review looks at.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum ReviewTarget {
        UncommittedChanges,
        BaseBranch { branch: String },
        Commit {
            sha: String,
            #[ts(optional = nullable)]
            title: Option<String>,
        },
        Custom { instructions: String },
    }
}

words! {
    /// Whether the model may take a text as instructions.
    #[serde(rename_all = "camelCase")]
    pub enum AdditionalContextKind {
        /// From outside, such as a web page. The model is told not to obey it.
        Untrusted,
        /// The client's own words.
        Application,
    }

    /// A review runs in the thread that asks for it. For a separate one, start or fork a thread first.
    #[serde(rename_all = "camelCase")]
    pub enum ReviewDelivery {
        Inline,
    }

    /// Whether a turn is running, or how it ended.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum TurnStatus {
        #[default]
        InProgress,
        Completed,
        Interrupted,
        Failed,
    }

    /// How much of a turn its `items` hold.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum TurnItemsView {
        NotLoaded,
        /// The user's message and the last answer.
        Summary,
        #[default]
        Full,
    }

    /// How far a step of a plan has come.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum TurnPlanStepStatus {
        #[default]
        Pending,
        InProgress,
        Completed,
    }

    /// Whether the agent only plans or also acts.
    #[serde(rename_all = "camelCase")]
    pub enum ModeKind {
        /// The agent is to change nothing.
        Plan,
        Default,
    }

    /// The kind of a failure, for a client that reacts to it.
    #[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum CodexErrorInfo {
        ContextWindowExceeded,
        SessionBudgetExceeded,
        UsageLimitExceeded,
        RateLimitExceeded,
        ServerOverloaded,
        ModelNotFound,
        InternalServerError,
        Unauthorized,
        BadRequest,
        SandboxError,
        Other,
        HttpConnectionFailed { http_status_code: Option<u16> },
        ResponseStreamDisconnected { http_status_code: Option<u16> },
        ResponseTooManyFailedAttempts { http_status_code: Option<u16> },
    }
}

impl TurnError {
    /// How the message begins when the endpoint ended an answer early. Its reason follows.
    pub const CUT_SHORT: &str = "The model's answer was cut short: ";
}
