//! Hooks: the user's own commands, run at fixed points of a thread.

use std::path::PathBuf;

use crate::TrustStatus;

words! {
    /// The point at which a hook runs.
    #[derive(Default, PartialOrd, Ord)]
    #[serde(rename_all = "camelCase")]
    pub enum HookEventName {
        PreModelRequest,
        PostModelRequest,
        #[default]
        PreToolUse,
        PermissionRequest,
        PostToolUse,
        PreCompact,
        PostCompact,
        SessionStart,
        SessionEnd,
        UserPromptSubmit,
        SubagentStart,
        SubagentStop,
        Stop,
        Interrupt,
    }

    /// Whose settings a hook is in.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum HookSource {
        System,
        #[default]
        User,
        Project,
        SessionFlags,
    }

    /// What kind of thing a hook runs.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum HookHandlerType {
        #[default]
        Command,
    }

    /// Whether the thread waits for a hook.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum HookExecutionMode {
        #[default]
        Sync,
        Async,
    }

    /// What a run of a hook belongs to.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum HookScope {
        Thread,
        #[default]
        Turn,
    }

    /// How a run of a hook stands.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum HookRunStatus {
        #[default]
        Running,
        Completed,
        Failed,
        Blocked,
        Stopped,
    }

    /// Whom a hook's words are for: `context` and `feedback` reach the model, and the others only the user.
    #[serde(rename_all = "camelCase")]
    pub enum HookOutputEntryKind {
        Warning,
        Stop,
        Feedback,
        Context,
        Error,
    }
}

objects! {
    /// Asks for the hooks of some folders, or of a thread.
    #[derive(Default)]
    pub struct HooksListParams {
        /// The connection's directory unless given.
        pub cwds: Option<Vec<PathBuf>>,
        pub thread_id: Option<String>,
    }

    /// The hooks of each folder that was asked about.
    #[derive(Default)]
    pub struct HooksListResponse {
        pub data: Vec<HooksListEntry>,
    }

    /// The hooks that apply in one folder, trusted or not.
    #[derive(Default)]
    pub struct HooksListEntry {
        pub cwd: PathBuf,
        pub hooks: Vec<HookMetadata>,
        /// The hooks and the files of hooks that were skipped.
        pub warnings: Vec<String>,
        /// Why the folder's settings do not load.
        pub errors: Vec<HookErrorInfo>,
    }

    /// Why a folder's hooks cannot be listed.
    #[derive(Default)]
    pub struct HookErrorInfo {
        pub path: PathBuf,
        pub message: String,
    }

    /// A hook as its settings have it.
    #[derive(Default)]
    pub struct HookMetadata {
        /// Its name under `hooks.state`.
        pub key: String,
        pub event_name: HookEventName,
        pub handler_type: HookHandlerType,
        pub matcher: Option<String>,
        pub command: String,
        #[serde(rename = "async")]
        pub is_async: bool,
        pub timeout_sec: u64,
        pub status_message: Option<String>,
        /// How many tokens of its context the model gets. 0 is no limit.
        pub additional_context_limit: Option<u64>,
        pub source_path: PathBuf,
        pub source: HookSource,
        pub display_order: i64,
        pub enabled: bool,
        pub is_managed: bool,
        /// What `trusted_hash` must be for it to run.
        pub current_hash: String,
        pub trust_status: TrustStatus,
    }

    /// One run of a hook.
    #[derive(Default)]
    pub struct HookRunSummary {
        pub id: String,
        pub event_name: HookEventName,
        pub handler_type: HookHandlerType,
        pub execution_mode: HookExecutionMode,
        pub scope: HookScope,
        pub source_path: PathBuf,
        pub source: HookSource,
        pub display_order: i64,
        pub status: HookRunStatus,
        pub status_message: Option<String>,
        /// Unix seconds.
        pub started_at: i64,
        pub completed_at: Option<i64>,
        pub duration_ms: Option<i64>,
        pub entries: Vec<HookOutputEntry>,
    }

    /// Something that a hook said, or what went wrong with it.
    pub struct HookOutputEntry {
        pub kind: HookOutputEntryKind,
        pub text: String,
    }

    /// A hook has begun to run.
    #[derive(Default)]
    pub struct HookStartedNotification {
        pub thread_id: String,
        pub turn_id: Option<String>,
        pub run: HookRunSummary,
    }

    /// A hook has ended.
    #[derive(Default)]
    pub struct HookCompletedNotification {
        pub thread_id: String,
        pub turn_id: Option<String>,
        pub run: HookRunSummary,
    }

    /// What hooks told the model when it wanted to stop.
    #[derive(Default)]
    pub struct HookPromptItem {
        pub id: String,
        pub fragments: Vec<HookPromptFragment>,
    }

    /// One hook's part of a prompt.
    #[derive(Default)]
    pub struct HookPromptFragment {
        pub text: String,
        pub hook_run_id: String,
    }
}

impl HookEventName {
    /// Each event, with its name in a file of hooks and its name in a key of `hooks.state`.
    pub const ALL: [(Self, &str, &str); 14] = [
        (Self::PreModelRequest, "PreModelRequest", "pre_model_request"),
        (Self::PostModelRequest, "PostModelRequest", "post_model_request"),
        (Self::PreToolUse, "PreToolUse", "pre_tool_use"),
        (Self::PermissionRequest, "PermissionRequest", "permission_request"),
        (Self::PostToolUse, "PostToolUse", "post_tool_use"),
        (Self::PreCompact, "PreCompact", "pre_compact"),
        (Self::PostCompact, "PostCompact", "post_compact"),
        (Self::SessionStart, "SessionStart", "session_start"),
        (Self::SessionEnd, "SessionEnd", "session_end"),
        (Self::UserPromptSubmit, "UserPromptSubmit", "user_prompt_submit"),
        (Self::SubagentStart, "SubagentStart", "subagent_start"),
        (Self::SubagentStop, "SubagentStop", "subagent_stop"),
        (Self::Stop, "Stop", "stop"),
        (Self::Interrupt, "Interrupt", "interrupt"),
    ];

    /// Its name in a file of hooks.
    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(event, ..)| *event == self).map_or("", |(_, name, _)| name)
    }

    /// Whether its hooks can give the model context.
    pub fn takes_context(self) -> bool {
        use HookEventName::*;
        matches!(self, PreToolUse | PostToolUse | SessionStart | SubagentStart | UserPromptSubmit)
    }
}

impl HookRunSummary {
    /// The texts of its entries of one kind.
    pub fn texts(&self, kind: HookOutputEntryKind) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(move |entry| entry.kind == kind).map(|entry| entry.text.as_str())
    }
}
