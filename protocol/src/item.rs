//! Items: the pieces of a turn that a client shows.

use std::path::PathBuf;

use serde_json::Value;

use crate::{
    CollabAgentToolCallItem, HookPromptItem, PlanItem, SharedText, SubAgentActivityItem, null_as_default,
};

unions! {
    /// One piece of a turn that a client shows.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum ThreadItem {
        UserMessage(UserMessageItem),
        AgentMessage(AgentMessageItem),
        Plan(PlanItem),
        Reasoning(ReasoningItem),
        CommandExecution(CommandExecutionItem),
        FileChange(FileChangeItem),
        McpToolCall(McpToolCallItem),
        DynamicToolCall(DynamicToolCallItem),
        WebSearch(WebSearchItem),
        ImageView(ImageViewItem),
        SubAgentActivity(SubAgentActivityItem),
        CollabAgentToolCall(CollabAgentToolCallItem),
        ContextCompaction(ContextCompactionItem),
        HookPrompt(HookPromptItem),
        EnteredReviewMode(ReviewModeItem),
        ExitedReviewMode(ReviewModeItem),
    }

    /// One part of a user's message.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum UserInput {
        Text {
            text: String,
            /// Spans that the sender's editor marked. They come back unchanged.
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<Vec<TextElement>>", optional)]
            text_elements: Vec<TextElement>,
        },
        Image { url: String },
        LocalImage { path: PathBuf },
        Skill { name: String, path: PathBuf },
        Mention { name: String, path: PathBuf },
    }

    /// What one command of a script does, as far as parsing tells.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum CommandAction {
        Read { command: String, name: String, path: PathBuf },
        ListFiles { command: String, path: Option<String> },
        Search { command: String, query: Option<String>, path: Option<String> },
        Unknown { command: String },
    }

    /// What a patch does to a file.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum PatchChangeKind {
        Add,
        Delete,
        Update { move_path: Option<PathBuf> },
    }

    /// One part of the result of a client's tool.
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum DynamicToolCallOutputContentItem {
        InputText { text: String },
        InputImage { image_url: String },
    }

    /// What the model did with the endpoint's search tool.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum WebSearchAction {
        Search { query: Option<String>, queries: Option<Vec<String>> },
        OpenPage { url: Option<String> },
        FindInPage { url: Option<String>, pattern: Option<String> },
        Other,
    }
}

words! {
    /// Whether a message is a remark on the way or the turn's answer.
    #[serde(rename_all = "snake_case")]
    pub enum MessagePhase {
        Commentary,
        FinalAnswer,
    }

    /// Who started a command, and how.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum CommandExecutionSource {
        #[default]
        Agent,
        /// From `thread/shellCommand`.
        UserShell,
        /// Starts a background job.
        UnifiedExecStartup,
        /// Writes to, or waits for, a background job.
        UnifiedExecInteraction,
    }

    /// The state of an action that may need approval.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum CommandExecutionStatus {
        #[default]
        InProgress,
        Completed,
        Failed,
        Declined,
    }

    /// The state of a call to another program's tool. One that was declined has failed.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum McpToolCallStatus {
        #[default]
        InProgress,
        Completed,
        Failed,
    }
}

/// The state of changes to files.
pub type PatchApplyStatus = CommandExecutionStatus;
/// The state of a call to a client's tool.
pub type DynamicToolCallStatus = McpToolCallStatus;

objects! {
    /// A message from the user.
    #[derive(Default)]
    pub struct UserMessageItem {
        pub id: String,
        /// The `clientUserMessageId` that it was sent with.
        pub client_id: Option<String>,
        pub content: Vec<UserInput>,
    }

    /// A span of a message that the sender's editor marked.
    pub struct TextElement {
        pub byte_range: ByteRange,
        pub placeholder: Option<String>,
    }

    /// A range of UTF-8 bytes that includes `start` and not `end`.
    pub struct ByteRange {
        pub start: usize,
        pub end: usize,
    }

    /// A message from the model.
    #[derive(Default)]
    pub struct AgentMessageItem {
        pub id: String,
        pub text: String,
        pub phase: Option<MessagePhase>,
    }

    /// What the model shows of its reasoning.
    #[derive(Default)]
    pub struct ReasoningItem {
        pub id: String,
        pub summary: Vec<String>,
        /// The reasoning itself, from models that show it.
        pub content: Vec<String>,
    }

    /// A command and, once it has ended, its outcome.
    #[derive(Default)]
    pub struct CommandExecutionItem {
        pub id: String,
        pub command: String,
        pub cwd: PathBuf,
        /// Names the background job, if it is one.
        pub process_id: Option<String>,
        pub source: CommandExecutionSource,
        pub status: CommandExecutionStatus,
        pub command_actions: Vec<CommandAction>,
        /// Standard output and standard error, as they were interleaved.
        #[schemars(with = "Option<String>")]
        #[ts(as = "Option<String>")]
        pub aggregated_output: Option<SharedText>,
        pub exit_code: Option<i32>,
        /// Threadkeep's own: why it did not succeed, in a few words for the user, where the exit code does not say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub failure: Option<String>,
        pub duration_ms: Option<i64>,
    }

    /// The changes that one call makes to files.
    #[derive(Default)]
    pub struct FileChangeItem {
        pub id: String,
        pub changes: Vec<FileUpdateChange>,
        pub status: PatchApplyStatus,
        /// Threadkeep's own: why it did not succeed, in a few words for the user, where that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub failure: Option<String>,
    }

    /// The change to one file.
    pub struct FileUpdateChange {
        pub path: PathBuf,
        pub kind: PatchChangeKind,
        /// Unified hunks for an update; the file's text for an addition or a deletion.
        pub diff: String,
    }

    /// A call to an MCP server's tool.
    #[derive(Default)]
    pub struct McpToolCallItem {
        pub id: String,
        pub server: String,
        pub tool: String,
        pub status: McpToolCallStatus,
        pub arguments: Value,
        pub result: Option<McpToolCallResult>,
        pub error: Option<McpToolCallError>,
        pub duration_ms: Option<i64>,
    }

    /// What an MCP tool returned.
    #[derive(Default)]
    pub struct McpToolCallResult {
        /// MCP content blocks.
        pub content: Vec<Value>,
        pub structured_content: Option<Value>,
    }

    /// Why a call to an MCP tool failed.
    #[derive(Default)]
    pub struct McpToolCallError {
        pub message: String,
    }

    /// A call to a tool that a client supplied.
    #[derive(Default)]
    pub struct DynamicToolCallItem {
        pub id: String,
        pub namespace: Option<String>,
        pub tool: String,
        pub arguments: Value,
        pub status: DynamicToolCallStatus,
        pub content_items: Option<Vec<DynamicToolCallOutputContentItem>>,
        pub success: Option<bool>,
        pub duration_ms: Option<i64>,
    }

    /// A search that the endpoint ran for the model.
    #[derive(Default)]
    pub struct WebSearchItem {
        pub id: String,
        pub query: String,
        pub action: Option<WebSearchAction>,
    }

    /// An image that the model looked at.
    #[derive(Default)]
    pub struct ImageViewItem {
        pub id: String,
        pub path: PathBuf,
    }

    /// Marks where the model's history was shortened.
    #[derive(Default)]
    pub struct ContextCompactionItem {
        pub id: String,
        /// The compaction failed or was interrupted, and the history is as it was.
        #[serde(default, deserialize_with = "crate::null_as_default", skip_serializing_if = "std::ops::Not::not")]
        #[ts(as = "Option<bool>", optional)]
        pub failed: bool,
    }

    /// Marks the start or the end of a review.
    #[derive(Default)]
    pub struct ReviewModeItem {
        pub id: String,
        /// On entering, what is under review; on leaving, the findings.
        pub review: String,
    }
}

impl ThreadItem {
    pub fn id(&self) -> &str {
        match self {
            Self::UserMessage(item) => &item.id,
            Self::AgentMessage(item) => &item.id,
            Self::Plan(item) => &item.id,
            Self::Reasoning(item) => &item.id,
            Self::CommandExecution(item) => &item.id,
            Self::FileChange(item) => &item.id,
            Self::McpToolCall(item) => &item.id,
            Self::DynamicToolCall(item) => &item.id,
            Self::WebSearch(item) => &item.id,
            Self::ImageView(item) => &item.id,
            Self::SubAgentActivity(item) => &item.id,
            Self::CollabAgentToolCall(item) => &item.id,
            Self::ContextCompaction(item) => &item.id,
            Self::HookPrompt(item) => &item.id,
            Self::EnteredReviewMode(item) | Self::ExitedReviewMode(item) => &item.id,
        }
    }
}

impl UserInput {
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text { text, .. } = self { Some(text) } else { None }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), text_elements: Vec::new() }
    }
}
