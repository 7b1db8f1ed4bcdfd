//! MCP servers: their state, what they offer, and signing in to them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::UserInput;

words! {
    /// How requests to an MCP server are authorized.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum McpAuthStatus {
        #[default]
        Unsupported,
        NotLoggedIn,
        BearerToken,
        OAuth,
    }

    /// Whether an MCP server is running.
    #[serde(rename_all = "camelCase")]
    pub enum McpServerConnectionStatus {
        NotStarted,
        Starting,
        Connected,
        AuthenticationRequired,
        Failed,
        Disabled,
    }

    /// Whether a list of servers has their resources too.
    #[serde(rename_all = "camelCase")]
    pub enum McpServerStatusDetail {
        Full,
        ToolsAndAuthOnly,
    }

    /// How far the start of an MCP server has come.
    #[serde(rename_all = "camelCase")]
    pub enum McpServerStartupState {
        Starting,
        Ready,
        Failed,
    }

    /// A cause of a failed start that a client can offer to remove.
    #[serde(rename_all = "camelCase")]
    pub enum McpServerStartupFailureReason {
        ReauthenticationRequired,
    }
}

objects! {
    /// Asks for the configured MCP servers and their tools.
    #[derive(Default)]
    pub struct ListMcpServerStatusParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub thread_id: Option<String>,
        pub server_name: Option<String>,
        pub detail: Option<McpServerStatusDetail>,
    }

    /// A page of MCP servers.
    #[derive(Default)]
    pub struct ListMcpServerStatusResponse {
        pub data: Vec<McpServerStatus>,
        pub next_cursor: Option<String>,
    }

    /// An MCP server's state, its tools and its resources.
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

    /// One of a thread's MCP servers is starting, is ready or has failed to start.
    pub struct McpServerStatusUpdatedNotification {
        pub thread_id: Option<String>,
        pub name: String,
        pub status: McpServerStartupState,
        pub error: Option<String>,
        pub failure_reason: Option<McpServerStartupFailureReason>,
        pub duration_ms: Option<u64>,
    }

    /// Reads a resource of an MCP server.
    #[derive(Default)]
    pub struct McpResourceReadParams {
        pub thread_id: Option<String>,
        pub server: String,
        pub uri: String,
    }

    /// The contents of a resource, as its server sent them.
    #[derive(Default)]
    pub struct McpResourceReadResponse {
        pub contents: Vec<Value>,
    }

    /// Asks for the prompts of a thread's MCP servers, without waiting for those that are starting.
    #[derive(Default)]
    pub struct McpPromptListParams {
        pub thread_id: String,
    }

    /// The prompts of a thread's MCP servers.
    #[derive(Default)]
    pub struct McpPromptListResponse {
        pub data: Vec<McpPrompt>,
    }

    /// A message that an MCP server can write for the user.
    #[derive(Default)]
    pub struct McpPrompt {
        pub server: String,
        pub name: String,
        pub title: Option<String>,
        pub description: Option<String>,
        pub arguments: Vec<McpPromptArgument>,
    }

    /// A text that the user gives to a prompt.
    #[derive(Default)]
    pub struct McpPromptArgument {
        pub name: String,
        pub description: Option<String>,
        pub required: bool,
    }

    /// Has an MCP server write one of its prompts.
    #[derive(Default)]
    pub struct McpPromptGetParams {
        pub thread_id: String,
        pub server: String,
        pub name: String,
        #[serde(default, deserialize_with = "crate::null_as_default")]
        #[ts(as = "Option<BTreeMap<String, String>>", optional)]
        pub arguments: BTreeMap<String, String>,
    }

    /// A prompt as the input of a turn.
    #[derive(Default)]
    pub struct McpPromptGetResponse {
        pub description: Option<String>,
        pub input: Vec<UserInput>,
    }

    /// Begins a sign-in to an MCP server. `account/login/redirect` and `account/login/cancel` take its id too.
    #[derive(Default)]
    pub struct McpServerOauthLoginParams {
        pub name: String,
        pub thread_id: Option<String>,
        pub scopes: Option<Vec<String>>,
        pub timeout_secs: Option<u64>,
    }

    /// The page at which the user signs in.
    #[derive(Default)]
    pub struct McpServerOauthLoginResponse {
        pub authorization_url: String,
        pub login_id: String,
    }

    /// A sign-in to an MCP server has ended.
    #[derive(Default)]
    pub struct McpServerOauthLoginCompletedNotification {
        pub name: String,
        pub thread_id: Option<String>,
        pub login_id: String,
        pub success: bool,
        pub error: Option<String>,
    }

    /// Removes the stored login of an MCP server.
    #[derive(Default)]
    pub struct McpServerOauthLogoutParams {
        pub name: String,
        pub thread_id: Option<String>,
    }

    /// Whether there was a login to remove.
    #[derive(Default)]
    pub struct McpServerOauthLogoutResponse {
        pub removed: bool,
    }
}
