//! Requests from the server to a client, and their answers.

use std::path::PathBuf;

use serde_json::Value;

use crate::{CommandAction, DynamicToolCallOutputContentItem, null_as_default};

objects! {
    /// Asks whether a command may run.
    #[derive(Default)]
    pub struct CommandExecutionRequestApprovalParams {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub started_at_ms: i64,
        pub command: Option<String>,
        pub cwd: Option<PathBuf>,
        pub command_actions: Option<Vec<CommandAction>>,
        pub reason: Option<String>,
        /// Ours alone: what a yes grants, which is also the start of `reason`.
        pub grants: Option<String>,
        /// A prefix of words that the user could allow from now on.
        pub proposed_execpolicy_amendment: Option<Vec<String>>,
        /// Set when a running command wants to connect to a host. There is then no `command`, and no item.
        pub network_approval_context: Option<NetworkApprovalContext>,
        pub proposed_network_policy_amendments: Option<Vec<NetworkPolicyAmendment>>,
        pub available_decisions: Option<Vec<CommandExecutionApprovalDecision>>,
        /// Ours alone: the rules that `proposedExecpolicyAmendment` stands for, each as it follows "always".
        pub proposed_rules: Option<Vec<String>>,
        /// Ours alone: set when a job listens on this port, which could be opened on the user's machine.
        pub port: Option<u16>,
    }

    /// The connection that waits for an answer.
    pub struct NetworkApprovalContext {
        pub host: String,
        pub protocol: NetworkApprovalProtocol,
    }

    /// A rule for a host, which lasts for the project.
    pub struct NetworkPolicyAmendment {
        pub host: String,
        pub action: NetworkPolicyRuleAction,
    }

    /// A client's decision on a command.
    pub struct CommandExecutionRequestApprovalResponse {
        pub decision: CommandExecutionApprovalDecision,
    }

    /// The changes are in the item, which has already started.
    #[derive(Default)]
    pub struct FileChangeRequestApprovalParams {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub started_at_ms: i64,
        pub reason: Option<String>,
        /// Ours alone: what a yes grants, which is also the start of `reason`.
        pub grants: Option<String>,
    }

    /// A client's decision on changes to files.
    pub struct FileChangeRequestApprovalResponse {
        pub decision: FileChangeApprovalDecision,
    }

    /// Asks a client to run one of the tools that it supplied.
    #[derive(Default)]
    pub struct DynamicToolCallParams {
        pub thread_id: String,
        pub turn_id: String,
        pub call_id: String,
        pub namespace: Option<String>,
        pub tool: String,
        pub arguments: Value,
    }

    /// The result of a tool that a client ran.
    #[derive(Default)]
    pub struct DynamicToolCallResponse {
        #[serde(default, deserialize_with = "null_as_default")]
        #[ts(as = "Option<Vec<DynamicToolCallOutputContentItem>>", optional)]
        pub content_items: Vec<DynamicToolCallOutputContentItem>,
        pub structured_content: Option<Value>,
        pub error_message: Option<String>,
        pub success: bool,
    }

    /// An MCP server's question to the user. With `_meta.codex_approval_kind` it asks for approval of a call instead.
    #[derive(Default)]
    pub struct McpServerElicitationRequestParams {
        pub thread_id: String,
        pub turn_id: Option<String>,
        pub server_name: String,
        pub mode: McpElicitationMode,
        pub message: String,
        /// The fields of a form.
        pub requested_schema: Value,
        /// The page to open, in that mode.
        pub url: Option<String>,
        pub elicitation_id: Option<String>,
        #[serde(rename = "_meta")]
        pub meta: Option<Value>,
    }

    /// A client's answer to an MCP server, or its decision on a call.
    pub struct McpServerElicitationRequestResponse {
        pub action: McpServerElicitationAction,
        pub content: Option<Value>,
        /// `{"persist": "session"}` accepts later calls of the tool too.
        #[serde(rename = "_meta")]
        pub meta: Option<Value>,
    }
}

impl McpServerElicitationRequestParams {
    /// Whether it asks for approval of a call, and is no question of the server's own.
    pub fn is_approval(&self) -> bool {
        self.meta.as_ref().is_some_and(|meta| meta.get("codex_approval_kind").is_some())
    }
}

unions! {
    /// The answers that a question about a command can have.
    #[serde(rename_all = "camelCase")]
    pub enum CommandExecutionApprovalDecision {
        Accept,
        AcceptForSession,
        /// Accepts, and stores for the project the proposed rules, or else a rule for commands that start with these words.
        AcceptWithExecpolicyAmendment { execpolicy_amendment: Vec<String> },
        /// Stores a rule for the host, which then decides.
        ApplyNetworkPolicyAmendment { network_policy_amendment: NetworkPolicyAmendment },
        /// The turn goes on without the command.
        Decline,
        /// Declines, and interrupts the turn.
        Cancel,
    }
}

words! {
    /// How a command asked the proxy for a connection. `https` is any tunnel made with CONNECT.
    #[serde(rename_all = "camelCase")]
    pub enum NetworkApprovalProtocol {
        Http,
        Https,
        Socks5Tcp,
    }

    /// What a rule says of its host.
    #[serde(rename_all = "camelCase")]
    pub enum NetworkPolicyRuleAction {
        Allow,
        Deny,
    }

    /// The answers that a question about changes to files can have.
    #[serde(rename_all = "camelCase")]
    pub enum FileChangeApprovalDecision {
        Accept,
        AcceptForSession,
        Decline,
        Cancel,
    }

    /// How a question about an MCP tool is put to the user.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum McpElicitationMode {
        #[default]
        Form,
        Url,
    }

    /// The answers that a question about an MCP tool can have.
    #[serde(rename_all = "camelCase")]
    pub enum McpServerElicitationAction {
        Accept,
        Decline,
        Cancel,
    }
}
