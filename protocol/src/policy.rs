//! What the agent may do, who is asked, and how hard the model thinks.

use std::path::PathBuf;

use crate::null_as_default;

words! {
    /// When an action needs approval.
    #[derive(Default)]
    #[serde(rename_all = "kebab-case")]
    pub enum AskForApproval {
        /// For everything but commands known only to read.
        Untrusted,
        /// An older name, accepted from clients and reported as `on-request`.
        OnFailure,
        /// When the model asks to leave the sandbox.
        #[default]
        OnRequest,
        /// Never: what would need approval is declined.
        Never,
        Granular(GranularApproval),
    }

    /// The kinds of request that may be put to the reviewer. The others are declined.
    #[derive(Default)]
    pub struct GranularApproval {
        pub sandbox_approval: bool,
        pub rules: bool,
        pub mcp_elicitations: bool,
        #[serde(default, deserialize_with = "null_as_default")]
        #[ts(as = "Option<bool>", optional)]
        pub request_permissions: bool,
        #[serde(default, deserialize_with = "null_as_default")]
        #[ts(as = "Option<bool>", optional)]
        pub skill_approval: bool,
    }

    /// Who answers a request for approval.
    #[derive(Default)]
    #[serde(rename_all = "snake_case")]
    pub enum ApprovalsReviewer {
        #[default]
        User,
        /// A separate model request. The client is never asked.
        #[serde(alias = "guardian_subagent")]
        AutoReview,
    }

    /// A sandbox by its name. The settings supply the details that a [`SandboxPolicy`] spells out.
    #[derive(Default)]
    #[serde(rename_all = "kebab-case")]
    pub enum SandboxMode {
        ReadOnly,
        #[default]
        WorkspaceWrite,
        DangerFullAccess,
    }

    /// Whether an external sandbox lets commands use the network.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum NetworkAccess {
        #[default]
        Restricted,
        Enabled,
    }

    /// How fully the model is asked to summarize its reasoning.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum ReasoningSummary {
        #[default]
        Auto,
        Concise,
        Detailed,
        None,
    }
}

unions! {
    /// Such as `low`, `medium` or `high`. Each model has its own set, so any word is passed on.
    #[derive(Eq, Hash)]
    pub struct ReasoningEffort(pub String);

    /// What commands may read, write and reach.
    #[derive(Eq)]
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum SandboxPolicy {
        DangerFullAccess,
        ReadOnly {
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<bool>", optional)]
            network_access: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            #[ts(optional = nullable)]
            access: Option<ReadOnlyAccess>,
        },
        /// The daemon itself is confined, so commands need no sandbox of their own.
        ExternalSandbox {
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<NetworkAccess>", optional)]
            network_access: NetworkAccess,
        },
        WorkspaceWrite {
            /// Writable as well as the thread's directory.
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<Vec<PathBuf>>", optional)]
            writable_roots: Vec<PathBuf>,
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<bool>", optional)]
            network_access: bool,
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<bool>", optional)]
            exclude_tmpdir_env_var: bool,
            #[serde(default, deserialize_with = "null_as_default")]
            #[ts(as = "Option<bool>", optional)]
            exclude_slash_tmp: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            #[ts(optional = nullable)]
            read_only_access: Option<ReadOnlyAccess>,
        },
    }

    /// A limit on reading, which clients of older protocol levels send.
    #[derive(Eq)]
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum ReadOnlyAccess {
        FullAccess,
        Restricted {
            #[ts(optional = nullable)]
            readable_roots: Option<Vec<PathBuf>>,
        },
    }
}

objects! {
    /// The named set of permissions that a thread's sandbox amounts to.
    #[derive(Default)]
    pub struct ActivePermissionProfile {
        pub id: String,
    }

    /// Asks for the named sets of permissions.
    #[derive(Default)]
    pub struct PermissionProfileListParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    /// A page of named sets of permissions.
    #[derive(Default)]
    pub struct PermissionProfileListResponse {
        pub data: Vec<PermissionProfileSummary>,
        pub next_cursor: Option<String>,
    }

    /// A named set of permissions that a thread can use.
    #[derive(Default)]
    pub struct PermissionProfileSummary {
        /// A value for `permissions`.
        pub id: String,
        pub description: Option<String>,
        pub allowed: bool,
    }
}

impl AskForApproval {
    /// The form to put in a response: current clients reject `on-failure`.
    pub fn reported(self) -> Self {
        if self == Self::OnFailure { Self::OnRequest } else { self }
    }
}

impl ReasoningSummary {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Concise => "concise",
            Self::Detailed => "detailed",
            Self::None => "none",
        }
    }
}

impl ReasoningEffort {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for ReasoningEffort {
    fn from(effort: &str) -> Self {
        Self(effort.to_owned())
    }
}

impl SandboxMode {
    /// The id of the permission profile that means this mode.
    pub const fn profile(self) -> &'static str {
        match self {
            Self::ReadOnly => ":read-only",
            Self::WorkspaceWrite => ":workspace",
            Self::DangerFullAccess => ":danger-full-access",
        }
    }
}

impl SandboxPolicy {
    /// `None` for an external sandbox, which no mode names.
    pub fn mode(&self) -> Option<SandboxMode> {
        match self {
            Self::ReadOnly { .. } => Some(SandboxMode::ReadOnly),
            Self::WorkspaceWrite { .. } => Some(SandboxMode::WorkspaceWrite),
            Self::DangerFullAccess => Some(SandboxMode::DangerFullAccess),
            Self::ExternalSandbox { .. } => None,
        }
    }

    /// Whether the policy lets commands read only some folders.
    pub fn restricts_reads(&self) -> bool {
        matches!(
            self,
            Self::ReadOnly { access: Some(ReadOnlyAccess::Restricted { .. }), .. }
                | Self::WorkspaceWrite { read_only_access: Some(ReadOnlyAccess::Restricted { .. }), .. }
        )
    }
}

impl From<SandboxMode> for SandboxPolicy {
    fn from(mode: SandboxMode) -> Self {
        match mode {
            SandboxMode::ReadOnly => Self::ReadOnly { network_access: false, access: None },
            SandboxMode::WorkspaceWrite => Self::WorkspaceWrite {
                writable_roots: Vec::new(),
                network_access: false,
                exclude_tmpdir_env_var: false,
                exclude_slash_tmp: false,
                read_only_access: None,
            },
            SandboxMode::DangerFullAccess => Self::DangerFullAccess,
        }
    }
}

impl Default for SandboxPolicy {
    fn default() -> Self {
        SandboxMode::default().into()
    }
}
