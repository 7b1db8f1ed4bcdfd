//! What the agent has to work with: models, skills and MCP servers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::ReasoningEffort;

words! {
    /// A kind of input that a model takes.
    #[serde(rename_all = "camelCase")]
    pub enum InputModality {
        Text,
        Image,
    }

    /// Whether a skill is the user's own or comes with the repository.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum SkillScope {
        #[default]
        User,
        Repo,
    }

    /// How requests to an MCP server are authorized.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum McpAuthStatus {
        #[default]
        Unsupported,
        BearerToken,
    }

    /// Whether an MCP server is running.
    #[serde(rename_all = "camelCase")]
    pub enum McpServerConnectionStatus {
        NotStarted,
        Starting,
        Connected,
        Failed,
        Disabled,
    }
}

objects! {
    /// Asks for the models of a provider, by default the one that a new thread would use.
    #[derive(Default)]
    pub struct ModelListParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub model_provider: Option<String>,
    }

    /// A page of models, of which the first is the default.
    #[derive(Default)]
    pub struct ModelListResponse {
        pub data: Vec<Model>,
        pub next_cursor: Option<String>,
    }

    /// A model that a thread can use.
    pub struct Model {
        pub id: String,
        pub model: String,
        pub display_name: String,
        pub description: String,
        pub hidden: bool,
        pub is_default: bool,
        pub default_reasoning_effort: ReasoningEffort,
        pub supported_reasoning_efforts: Vec<ReasoningEffortOption>,
        pub input_modalities: Vec<InputModality>,
    }

    /// An effort that a model accepts.
    pub struct ReasoningEffortOption {
        pub reasoning_effort: ReasoningEffort,
        pub description: String,
    }

    /// Asks for the skills that apply in some folders.
    #[derive(Default)]
    pub struct SkillsListParams {
        /// The connection's directory unless given.
        pub cwds: Option<Vec<PathBuf>>,
    }

    /// The skills of each folder that was asked about.
    #[derive(Default)]
    pub struct SkillsListResponse {
        pub data: Vec<SkillsListEntry>,
    }

    /// The skills that apply in one folder.
    #[derive(Default)]
    pub struct SkillsListEntry {
        pub cwd: PathBuf,
        pub skills: Vec<SkillMetadata>,
        /// The skills that were skipped.
        pub errors: Vec<SkillErrorInfo>,
    }

    /// A skill, without its instructions.
    #[derive(Default)]
    pub struct SkillMetadata {
        pub name: String,
        pub description: String,
        pub path: PathBuf,
        pub scope: SkillScope,
        pub enabled: bool,
    }

    /// Why a skill was skipped.
    #[derive(Default)]
    pub struct SkillErrorInfo {
        pub path: PathBuf,
        pub message: String,
    }

    /// Asks for the configured MCP servers and their tools.
    #[derive(Default)]
    pub struct ListMcpServerStatusParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub thread_id: Option<String>,
        pub server_name: Option<String>,
    }

    /// A page of MCP servers.
    #[derive(Default)]
    pub struct ListMcpServerStatusResponse {
        pub data: Vec<McpServerStatus>,
        pub next_cursor: Option<String>,
    }

    /// An MCP server's state and its tools.
    #[derive(Default)]
    pub struct McpServerStatus {
        pub name: String,
        pub auth_status: McpAuthStatus,
        pub runtime_status: Option<McpServerConnectionStatus>,
        pub tools: BTreeMap<String, Tool>,
        /// Why the tools could not be listed.
        pub tools_error: Option<String>,
        pub resources: Vec<Value>,
        pub resource_templates: Vec<Value>,
    }

    /// A tool as its MCP server lists it.
    #[derive(Default)]
    pub struct Tool {
        pub name: String,
        pub description: Option<String>,
        pub input_schema: Value,
        pub annotations: Option<Value>,
    }

    /// Restarts the MCP servers, so that threads take their present tools.
    #[derive(Default)]
    pub struct McpServerRefreshParams {}
}
