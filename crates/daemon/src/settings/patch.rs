//! The settings that a request names, and the thread's settings that follow from them.
//!
//! What would restrict the agent is honoured or refused, never passed over.

use std::path::{Path, PathBuf};

use threadkeep_agent::{Settings, Worktree};
use threadkeep_config::Config;
use threadkeep_protocol::{
    ApprovalsReviewer, AskForApproval, ModeKind, ReasoningEffort, ReasoningSummary, SandboxMode,
    SandboxPolicy, ThreadOverrides, ThreadSettingsUpdateParams, TurnEnvironmentParams, TurnStartParams,
};

use super::profiles::requested_sandbox;
use super::{ClientContext, Overrides};
use crate::error::{Error, Result};

/// What one request says of a thread's settings. The default says nothing.
#[derive(Default)]
pub struct SettingsPatch {
    /// Its keys name settings as the other fields do.
    pub config: Overrides,
    pub reviewer: Option<ApprovalsReviewer>,
    pub environments: Option<Vec<TurnEnvironmentParams>>,
    model: Option<String>,
    provider: Option<String>,
    cwd: Option<PathBuf>,
    /// Where a relative `cwd` starts, if not in the thread's own directory.
    relative_to: Option<PathBuf>,
    approvals: Option<AskForApproval>,
    sandbox_mode: Option<SandboxMode>,
    sandbox: Option<SandboxPolicy>,
    profile: Option<String>,
    roots: Option<Vec<PathBuf>>,
    planning: Option<bool>,
    effort: Option<ReasoningEffort>,
    summary: Option<ReasoningSummary>,
    base_instructions: Option<String>,
    developer_instructions: Option<String>,
}

impl SettingsPatch {
    /// From a request that starts, forks or resumes a thread.
    pub fn of_thread(request: ThreadOverrides, client: &ClientContext) -> Self {
        Self {
            config: request.config.into_iter().flatten().collect(),
            reviewer: request.approvals_reviewer,
            model: request.model,
            provider: request.model_provider,
            cwd: request.cwd,
            relative_to: Some(client.cwd.clone()),
            approvals: request.approval_policy,
            sandbox_mode: request.sandbox,
            profile: request.permissions,
            roots: request.runtime_workspace_roots,
            base_instructions: request.base_instructions,
            developer_instructions: request.developer_instructions,
            ..Self::default()
        }
    }

    /// Takes the settings out of `request`.
    pub fn of_turn(request: &mut TurnStartParams) -> Self {
        let mut patch = Self {
            reviewer: request.approvals_reviewer,
            environments: request.environments.take(),
            model: request.model.take(),
            cwd: request.cwd.take(),
            approvals: request.approval_policy,
            sandbox: request.sandbox_policy.take(),
            profile: request.permissions.take(),
            roots: request.runtime_workspace_roots.take(),
            effort: request.effort.take(),
            summary: request.summary,
            ..Self::default()
        };
        if let Some(mode) = request.collaboration_mode.take() {
            patch.planning = Some(mode.mode == ModeKind::Plan);
            patch.model = Some(mode.settings.model);
            patch.effort = mode.settings.reasoning_effort.or(patch.effort);
            patch.developer_instructions = mode.settings.developer_instructions;
        }
        patch
    }

    pub fn of_update(request: ThreadSettingsUpdateParams) -> Self {
        Self::of_turn(&mut TurnStartParams {
            cwd: request.cwd,
            approval_policy: request.approval_policy,
            approvals_reviewer: request.approvals_reviewer,
            sandbox_policy: request.sandbox_policy,
            permissions: request.permissions,
            environments: request.environments,
            collaboration_mode: request.collaboration_mode,
            model: request.model,
            effort: request.effort,
            summary: request.summary,
            ..TurnStartParams::default()
        })
    }

    /// The folder whose project's settings count once this is applied. It may be relative to the client's.
    pub(super) fn project_folder(&self, current: Option<&Settings>) -> PathBuf {
        let mut cwd = current.map(|settings| settings.cwd.clone()).unwrap_or_default();
        let environment = self.environments.iter().flatten().next().map(|only| &only.cwd);
        if let Some(named) = environment.or(self.cwd.as_ref()) {
            cwd = self.relative_to.as_ref().unwrap_or(&cwd).join(named);
        }
        match current {
            Some(current) if current.cwd == cwd => current.project_cwd().to_owned(),
            _ => cwd,
        }
    }

    /// What a new thread has where this patch names nothing. The model and the provider may still be empty.
    pub(super) fn defaults(&self, config: &Config, client_cwd: &Path) -> Result<Settings> {
        let cwd = client_cwd.join(self.cwd.clone().unwrap_or_default());
        Ok(Settings {
            cwd: folder(&cwd)?,
            model: config.model.clone().unwrap_or_default(),
            provider: config.model_provider.clone().unwrap_or_default(),
            sandbox: config.sandbox_policy(config.sandbox_mode),
            approvals: config.approval_policy(&cwd).reported(),
            reviewer: config.approvals_reviewer,
            effort: config.model_reasoning_effort.clone(),
            summary: config.model_reasoning_summary,
            ..Settings::default()
        })
    }

    /// Whether the patch's `config` sets this key, or one under it.
    pub fn names(&self, name: &str) -> bool {
        self.config.iter().any(|(key, value)| key.split('.').next() == Some(name) && !value.is_null())
    }

    /// Fills the fields that the request left out and its `config` names. `config` has that among its layers.
    pub(super) fn add_config_keys(&mut self, config: &Config, current: &Settings) {
        if self.model.is_none() && self.names("model") {
            self.model.clone_from(&config.model);
        }
        if self.provider.is_none() && self.names("model_provider") {
            self.provider.clone_from(&config.model_provider);
        }
        let approvals = config.approval_policy(current.project_cwd());
        let distrusts = self.names("projects") && approvals == AskForApproval::Untrusted;
        if self.names("approval_policy") || distrusts {
            self.approvals.get_or_insert(approvals);
        }
        if self.names("approvals_reviewer") {
            self.reviewer.get_or_insert(config.approvals_reviewer);
        }
        if self.names("model_reasoning_effort") {
            self.effort.clone_from(&config.model_reasoning_effort);
        }
        if self.names("model_reasoning_summary") {
            self.summary = config.model_reasoning_summary;
        }
        if self.sandbox_mode.is_none() && self.profile.is_none() {
            self.sandbox_mode = self.sandbox_mode_in_config(config, current);
        }
    }

    fn sandbox_mode_in_config(&self, config: &Config, current: &Settings) -> Option<SandboxMode> {
        let names_proxy = self.config.iter().any(|(key, value)| {
            key.starts_with("features.network_proxy")
                || (key == "features" && !value["network_proxy"].is_null())
        });
        if self.names("sandbox_mode") || self.names("default_permissions") {
            Some(config.sandbox_mode)
        } else if self.names("sandbox_workspace_write") || self.names("network") || names_proxy {
            // The mode stays, and its details are read again.
            current.sandbox.mode()
        } else {
            None
        }
    }

    pub(super) fn apply(mut self, settings: &mut Settings, config: &Config) -> Result<()> {
        match self.environments.as_deref() {
            None => {}
            Some([]) => settings.has_no_workspace = true,
            Some([only]) if only.environment_id == "local" => {
                settings.has_no_workspace = false;
                self.cwd = Some(only.cwd.clone());
                self.roots = only.runtime_workspace_roots.clone().or(self.roots);
            }
            Some(_) => return Err(Error::invalid("the only environment is `local`")),
        }
        if let Some(cwd) = self.cwd {
            settings.cwd = folder(&self.relative_to.as_ref().unwrap_or(&settings.cwd).join(cwd))?;
        }
        let policy = self.sandbox.or(self.sandbox_mode.map(|mode| config.sandbox_policy(mode)));
        let named = requested_sandbox(policy, self.profile.as_deref(), config)?;
        if let Some(named) = &named {
            settings.sandbox = named.clone();
        }
        keep_in_worktree(settings);
        if let Some(mut roots) = self.roots {
            roots.iter_mut().for_each(|root| move_into(settings.worktree.as_ref(), root));
            let lasting = named.unwrap_or_else(|| config.sandbox_policy(SandboxMode::WorkspaceWrite));
            replace_roots(settings, roots, &lasting)?;
        }
        if let Some(provider) = self.provider {
            config.provider(&provider)?;
            settings.provider = provider;
        }
        if let Some(model) = self.model.filter(|model| !model.is_empty()) {
            settings.model = model;
        }
        settings.approvals = self.approvals.map_or(settings.approvals, AskForApproval::reported);
        settings.reviewer = self.reviewer.unwrap_or(settings.reviewer);
        settings.planning = self.planning.unwrap_or(settings.planning);
        settings.effort = self.effort.or(settings.effort.take());
        settings.summary = self.summary.or(settings.summary);
        settings.base_instructions = self.base_instructions.or(settings.base_instructions.take());
        settings.developer_instructions =
            self.developer_instructions.or(settings.developer_instructions.take());
        Ok(())
    }
}

/// Clients go on naming the project's folders, which for a thread in a worktree stand for its own.
pub fn keep_in_worktree(settings: &mut Settings) {
    let worktree = settings.worktree.as_ref();
    move_into(worktree, &mut settings.cwd);
    if let SandboxPolicy::WorkspaceWrite { writable_roots, .. } = &mut settings.sandbox {
        writable_roots.iter_mut().for_each(|root| move_into(worktree, root));
    }
}

fn move_into(worktree: Option<&Worktree>, path: &mut PathBuf) {
    if let Some(worktree) = worktree
        && path.is_absolute()
        && let Some(counterpart) = worktree.counterpart(&threadkeep_sandbox::real(path))
    {
        *path = counterpart;
    }
}

/// New roots replace earlier ones, but not those of `lasting`: the configuration's, or the same request's.
fn replace_roots(settings: &mut Settings, roots: Vec<PathBuf>, lasting: &SandboxPolicy) -> Result<()> {
    let SandboxPolicy::WorkspaceWrite { writable_roots, .. } = &mut settings.sandbox else { return Ok(()) };
    if !settings.has_no_workspace && !roots.iter().any(|root| settings.cwd.starts_with(root)) {
        return Err(Error::invalid(
            "workspace-write can write in cwd, so runtimeWorkspaceRoots must include it",
        ));
    }
    if let SandboxPolicy::WorkspaceWrite { writable_roots: lasting, .. } = lasting {
        writable_roots.retain(|root| lasting.contains(root) || roots.contains(root));
    }
    for root in roots {
        if root != settings.cwd && !writable_roots.contains(&root) {
            writable_roots.push(root);
        }
    }
    Ok(())
}

fn folder(path: &Path) -> Result<PathBuf> {
    let has_dots = path.components().any(|part| part == std::path::Component::ParentDir);
    let folder = if has_dots { path.canonicalize().ok() } else { Some(path.components().collect()) };
    let folder = folder.filter(|folder: &PathBuf| folder.is_dir() && folder.to_str().is_some());
    folder.ok_or_else(|| {
        Error::invalid(format!("cwd {} is not an existing folder with a UTF-8 name", path.display()))
    })
}
