//! What the agent has to work with: an account, models, skills and MCP servers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::ReasoningEffort;

unions! {
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum Account {
        ApiKey,
        Chatgpt { email: Option<String>, plan_type: PlanType },
    }
}

words! {
    /// A ChatGPT plan. Clients reject a name that is not among these.
    #[serde(rename_all = "snake_case")]
    pub enum PlanType {
        Free,
        Go,
        Plus,
        Pro,
        Prolite,
        Promax,
        Team,
        SelfServeBusinessProlite,
        SelfServeBusinessUsageBased,
        Business,
        Ent26,
        HcConsumption,
        Law,
        Finserv,
        EnterpriseCbpAutomation,
        EnterpriseCbpUsageBased,
        Enterprise,
        Edu,
        EduPlus,
        EduPro,
        Sci,
        SciPlus,
        Unknown,
    }

    #[serde(rename_all = "camelCase")]
    pub enum InputModality {
        Text,
        Image,
    }

    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum SkillScope {
        #[default]
        User,
        Repo,
    }

    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum McpAuthStatus {
        #[default]
        Unsupported,
        BearerToken,
    }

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
    #[derive(Default)]
    pub struct GetAccountParams {}

    #[derive(Default)]
    pub struct GetAccountResponse {
        pub account: Option<Account>,
        pub requires_openai_auth: bool,
    }

    #[derive(Default)]
    pub struct GetAccountRateLimitsParams {}

    #[derive(Default)]
    pub struct GetAccountRateLimitsResponse {
        pub rate_limits: RateLimitSnapshot,
    }

    #[derive(Default)]
    pub struct RateLimitSnapshot {
        pub primary: Option<RateLimitWindow>,
        pub secondary: Option<RateLimitWindow>,
    }

    #[derive(Default)]
    pub struct RateLimitWindow {
        pub used_percent: i32,
        pub window_duration_mins: Option<i64>,
        /// Unix seconds.
        pub resets_at: Option<i64>,
    }

    #[derive(Default)]
    pub struct ModelListParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub model_provider: Option<String>,
    }

    #[derive(Default)]
    pub struct ModelListResponse {
        pub data: Vec<Model>,
        pub next_cursor: Option<String>,
    }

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

    pub struct ReasoningEffortOption {
        pub reasoning_effort: ReasoningEffort,
        pub description: String,
    }

    #[derive(Default)]
    pub struct SkillsListParams {
        /// The connection's directory unless given.
        pub cwds: Option<Vec<PathBuf>>,
    }

    #[derive(Default)]
    pub struct SkillsListResponse {
        pub data: Vec<SkillsListEntry>,
    }

    #[derive(Default)]
    pub struct SkillsListEntry {
        pub cwd: PathBuf,
        pub skills: Vec<SkillMetadata>,
        /// The skills that were skipped.
        pub errors: Vec<SkillErrorInfo>,
    }

    #[derive(Default)]
    pub struct SkillMetadata {
        pub name: String,
        pub description: String,
        pub path: PathBuf,
        pub scope: SkillScope,
        pub enabled: bool,
    }

    #[derive(Default)]
    pub struct SkillErrorInfo {
        pub path: PathBuf,
        pub message: String,
    }

    #[derive(Default)]
    pub struct ListMcpServerStatusParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub thread_id: Option<String>,
        pub server_name: Option<String>,
    }

    #[derive(Default)]
    pub struct ListMcpServerStatusResponse {
        pub data: Vec<McpServerStatus>,
        pub next_cursor: Option<String>,
    }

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

    #[derive(Default)]
    pub struct Tool {
        pub name: String,
        pub description: Option<String>,
        pub input_schema: Value,
        pub annotations: Option<Value>,
    }

    #[derive(Default)]
    pub struct McpServerRefreshParams {}
}
