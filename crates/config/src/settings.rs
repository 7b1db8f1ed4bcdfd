//! The typed settings and their defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use threadkeep_protocol::{
    ApprovalsReviewer, AskForApproval, ReasoningEffort, ReasoningSummary, SandboxMode, SandboxPolicy,
};

use crate::layers::Layer;
use crate::project::{self, Project, ProjectEntry};
use crate::{
    Agents, ConfigError, Env, Hooks, McpServer, ModelInfo, ModelTable, Network, Provider,
    ShellEnvironmentPolicy, text,
};

const MAX_MODEL_INSTRUCTIONS_BYTES: usize = 1 << 20;
pub(crate) const DEFAULT_DOC_BYTES: usize = 32 * 1024;
pub(crate) const DEFAULT_FALLBACK: &str = "CLAUDE.md";

/// The settings in force, from [`Config::load`]. What is serialized holds no secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub model: Option<String>,
    /// `None` leaves the choice to what is available: a key, or a local server.
    pub model_provider: Option<String>,
    /// The provider that `--oss` means.
    pub oss_provider: Option<String>,
    pub model_reasoning_effort: Option<ReasoningEffort>,
    pub model_reasoning_summary: Option<ReasoningSummary>,
    pub model_verbosity: Option<String>,
    pub service_tier: Option<String>,
    pub model_context_window: Option<u64>,
    pub model_auto_compact_token_limit: Option<u64>,
    pub tool_output_token_limit: Option<u64>,
    pub turn_token_budget: Option<u64>,
    /// How many identical failing calls in a row stop a turn; 0 for no limit.
    pub repeated_failure_limit: u32,
    pub web_search: WebSearch,

    pub model_instructions_file: Option<PathBuf>,
    instructions: Option<String>,
    pub developer_instructions: Option<String>,
    pub project_doc_max_bytes: usize,
    pub project_doc_fallback_filenames: Vec<String>,
    pub project_root_markers: Vec<String>,

    /// Read through [`Config::approval_policy`], since the default depends on the folder.
    approval_policy: Option<AskForApproval>,
    pub approvals_reviewer: ApprovalsReviewer,
    /// Commands that start with one of these lists of words need no approval.
    pub approved_commands: Vec<Vec<String>>,
    /// Whether commands get the variables and functions of the user's login shell.
    pub allow_login_shell: bool,
    pub sandbox_mode: SandboxMode,
    pub sandbox_workspace_write: SandboxWorkspaceWrite,
    pub sandbox_paths: SandboxPaths,
    pub network: Network,
    pub checkpoints: Checkpoints,
    pub worktree: WorktreeSettings,
    pub daemon: Daemon,
    /// How long a new thread waits for an optional MCP server whose tools are not remembered.
    pub mcp_optional_startup_grace_ms: u64,
    /// Past this size of MCP tools' definitions, the model gets a search for them in their place.
    pub mcp_tool_budget_bytes: Option<usize>,
    pub mcp_oauth_callback_port: Option<u16>,
    pub mcp_oauth_callback_url: Option<String>,
    pub(crate) waived_restrictions: Vec<String>,

    #[serde(skip_serializing)]
    pub agents: Agents,
    #[serde(skip_serializing)]
    pub auto_review: AutoReview,
    /// A program and its arguments, to run after each turn.
    #[serde(skip_serializing)]
    pub notify: Vec<String>,
    #[serde(skip_serializing)]
    pub shell_environment_policy: ShellEnvironmentPolicy,
    #[serde(skip_serializing)]
    pub mcp_servers: BTreeMap<String, McpServer>,
    #[serde(skip_serializing)]
    models: ModelTable,
    #[serde(skip_serializing)]
    pub(crate) skills: SkillSettings,
    #[serde(skip_serializing)]
    projects: BTreeMap<PathBuf, ProjectEntry>,

    /// The built-in and the configured ones, by id.
    #[serde(skip)]
    pub providers: BTreeMap<String, Provider>,
    /// The variables of providers that cannot be used, which hold keys all the same.
    #[serde(skip)]
    pub(crate) left_out_key_variables: Vec<String>,
    #[serde(skip)]
    pub project: Project,
    #[serde(skip)]
    pub hooks: Hooks,
    #[serde(skip)]
    pub tools: Tools,
    #[serde(skip)]
    pub env: Env,
    #[serde(skip)]
    pub home: PathBuf,
    #[serde(skip)]
    pub user_home: Option<PathBuf>,
    #[serde(skip)]
    pub codex_home: Option<PathBuf>,
    /// For the user: settings that have no effect, or not the one they have in Codex.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// Those of the warnings that are told in each thread: what of its project and its hooks does not apply.
    #[serde(skip)]
    pub thread_warnings: Vec<String>,
    /// For each file that has any, a line that names its settings which only Codex acts on.
    #[serde(skip)]
    pub unused: Vec<String>,
    #[serde(skip)]
    pub(crate) layers: Vec<Layer>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: None,
            model_provider: None,
            oss_provider: None,
            model_reasoning_effort: None,
            model_reasoning_summary: None,
            model_verbosity: None,
            service_tier: None,
            model_context_window: None,
            model_auto_compact_token_limit: None,
            tool_output_token_limit: None,
            turn_token_budget: None,
            repeated_failure_limit: 8,
            web_search: WebSearch::Cached,
            model_instructions_file: None,
            instructions: None,
            developer_instructions: None,
            project_doc_max_bytes: DEFAULT_DOC_BYTES,
            project_doc_fallback_filenames: vec![DEFAULT_FALLBACK.to_owned()],
            project_root_markers: vec![".git".to_owned()],
            approval_policy: None,
            approvals_reviewer: ApprovalsReviewer::User,
            approved_commands: Vec::new(),
            allow_login_shell: true,
            sandbox_mode: SandboxMode::WorkspaceWrite,
            sandbox_workspace_write: SandboxWorkspaceWrite::default(),
            sandbox_paths: SandboxPaths::default(),
            network: Network::default(),
            checkpoints: Checkpoints::default(),
            worktree: WorktreeSettings::default(),
            daemon: Daemon::default(),
            mcp_optional_startup_grace_ms: 1000,
            mcp_tool_budget_bytes: None,
            mcp_oauth_callback_port: None,
            mcp_oauth_callback_url: None,
            waived_restrictions: Vec::new(),
            agents: Agents::default(),
            shell_environment_policy: ShellEnvironmentPolicy::default(),
            mcp_servers: BTreeMap::new(),
            models: ModelTable::default(),
            skills: SkillSettings::default(),
            projects: BTreeMap::new(),
            providers: BTreeMap::new(),
            left_out_key_variables: Vec::new(),
            project: Project::default(),
            hooks: Hooks::default(),
            notify: Vec::new(),
            auto_review: AutoReview::default(),
            tools: Tools { shell: true, view_image: true, update_plan: true, agents: true },
            env: Env::default(),
            home: PathBuf::new(),
            user_home: None,
            codex_home: None,
            warnings: Vec::new(),
            thread_warnings: Vec::new(),
            unused: Vec::new(),
            layers: Vec::new(),
        }
    }
}

impl Config {
    pub fn provider(&self, id: &str) -> Result<&Provider, ConfigError> {
        self.providers.get(id).ok_or_else(|| {
            let ids = self.providers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            ConfigError(format!(
                "there is no model provider `{id}`; choose one of {ids}, or add [model_providers.{id}]"
            ))
        })
    }

    /// What the model table says of `model`, with `model_context_window` applied.
    pub fn model_info(&self, model: &str) -> ModelInfo {
        let mut info = self.models.get(model);
        if let Some(window) = self.model_context_window {
            info.context_window = Some(window);
            info.window_is_configured = true;
        }
        info
    }

    /// The text that replaces the built-in instructions, if the user has one.
    pub fn model_instructions(&self) -> Result<Option<String>, ConfigError> {
        let Some(path) = &self.model_instructions_file else {
            return Ok(self.instructions.clone().filter(|text| !text.trim().is_empty()));
        };
        let refuse =
            |why| ConfigError(format!("cannot use model_instructions_file {}: {why}", path.display()));
        let bytes =
            text::open_own(path).and_then(|file| text::read_whole(file, MAX_MODEL_INSTRUCTIONS_BYTES));
        match text::decode(&bytes.map_err(|error| refuse(error.to_string()))?).trim() {
            "" => Err(refuse("it is empty".to_owned())),
            text => Ok(Some(text.to_owned())),
        }
    }

    /// The policy for a new thread in `cwd`. Unless one is set, a project marked untrusted asks first.
    pub fn approval_policy(&self, cwd: &Path) -> AskForApproval {
        match self.approval_policy {
            Some(policy) => policy,
            None if project::is_distrusted(&self.projects, cwd) => AskForApproval::Untrusted,
            None => AskForApproval::OnRequest,
        }
    }

    /// `mode`, with `[sandbox_workspace_write]` filled in.
    pub fn sandbox_policy(&self, mode: SandboxMode) -> SandboxPolicy {
        let write = &self.sandbox_workspace_write;
        match mode {
            SandboxMode::ReadOnly => SandboxPolicy::ReadOnly { network_access: false, access: None },
            SandboxMode::WorkspaceWrite => SandboxPolicy::WorkspaceWrite {
                writable_roots: write.writable_roots.clone(),
                network_access: write.network_access,
                exclude_tmpdir_env_var: write.exclude_tmpdir_env_var,
                exclude_slash_tmp: write.exclude_slash_tmp,
                read_only_access: None,
            },
            SandboxMode::DangerFullAccess => SandboxPolicy::DangerFullAccess,
        }
    }

    /// The real path of the root of the project that holds `cwd`, or of `cwd` outside a project.
    pub fn project_root(&self, cwd: &Path) -> PathBuf {
        let cwd = project::real(cwd);
        self.project_folders(&cwd).first().copied().unwrap_or(&cwd).to_owned()
    }

    /// The folders from the project's root down to `cwd`; only `cwd` outside a project.
    pub(crate) fn project_folders<'a>(&self, cwd: &'a Path) -> Vec<&'a Path> {
        project::folders_down_to(cwd, &self.project_root_markers)
    }

    /// Our home, then Codex's if that is another folder.
    pub(crate) fn homes(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(self.home.as_path())
            .chain(self.codex_home.as_deref().filter(|home| *home != self.home))
    }
}

/// Leaves out nearly everything: several settings may hold keys.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("home", &self.home).field("model", &self.model).finish_non_exhaustive()
    }
}

/// How the endpoint's own search tool may be used, where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebSearch {
    Disabled,
    #[serde(alias = "indexed")]
    Cached,
    Live,
}

/// Which built-in tools may be offered. One that is off must be refused if the model calls it anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tools {
    pub shell: bool,
    pub view_image: bool,
    pub update_plan: bool,
    pub agents: bool,
}

/// What commands may do beyond the workspace, from `[sandbox_workspace_write]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxWorkspaceWrite {
    pub writable_roots: Vec<PathBuf>,
    pub network_access: bool,
    pub exclude_tmpdir_env_var: bool,
    pub exclude_slash_tmp: bool,
}

/// Changes to the sandbox's list of credential stores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxPaths {
    pub hide: Vec<PathBuf>,
    /// Globs, relative to the thread's directory unless they start with `/` or `~`.
    pub hide_matching: Vec<String>,
    pub reveal: Vec<PathBuf>,
}

/// Whether files are saved for undo, and how much room that may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoints {
    pub enabled: bool,
    pub max_file_bytes: u64,
    pub budget_bytes: u64,
}

impl Default for Checkpoints {
    fn default() -> Self {
        Self { enabled: true, max_file_bytes: 10 << 20, budget_bytes: 2 << 30 }
    }
}

/// Where threads' worktrees go, and what a new one gets besides the files that git knows of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorktreeSettings {
    pub root: Option<PathBuf>,
    /// Ignored files to copy, as patterns of `.gitignore`.
    pub include: Vec<String>,
    /// A script that runs in the new worktree before the thread starts.
    pub setup: Option<String>,
}

/// When the daemon lets go of what is idle, and how much it holds for a slow client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Daemon {
    pub idle_exit_secs: u64,
    pub thread_idle_secs: u64,
    pub client_backlog_bytes: usize,
}

impl Default for Daemon {
    fn default() -> Self {
        Self { idle_exit_secs: 600, thread_idle_secs: 60, client_backlog_bytes: 64 << 20 }
    }
}

/// The `[auto_review]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AutoReview {
    /// The user's own words on what the automatic reviewer may approve.
    pub policy: Option<String>,
}

/// The `[skills]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct SkillSettings {
    pub include_instructions: Option<bool>,
    /// Those of every layer, the weakest first.
    pub config: Vec<SkillSwitch>,
    #[serde(skip)]
    pub extra_roots: Vec<PathBuf>,
}

/// Turns one skill on or off, by its name or its path.
#[derive(Clone, Deserialize)]
pub(crate) struct SkillSwitch {
    pub name: Option<String>,
    pub path: Option<PathBuf>,
    pub enabled: bool,
}
