//! The settings that a request names, and the thread's settings that follow from them.
//!
//! What would restrict the agent is honoured or refused, never passed over.

use std::path::{Path, PathBuf};

use serde_json::Value;
use threadkeep_agent::Settings;
use threadkeep_config::Config;
use threadkeep_protocol::{
    ActivePermissionProfile, ApprovalsReviewer, AskForApproval, ModeKind, ReasoningEffort, ReasoningSummary,
    SandboxMode, SandboxPolicy, ThreadOverrides, ThreadSettingsUpdateParams, TurnEnvironmentParams,
    TurnStartParams,
};

use crate::error::{Error, Result};
use crate::front::Overrides;

/// The values of `permissions`.
pub const PROFILES: [(&str, SandboxMode, &str); 3] = [
    (SandboxMode::ReadOnly.profile(), SandboxMode::ReadOnly, "Reads files, and asks before anything else"),
    (
        SandboxMode::WorkspaceWrite.profile(),
        SandboxMode::WorkspaceWrite,
        "Writes in the workspace, with no network",
    ),
    (SandboxMode::DangerFullAccess.profile(), SandboxMode::DangerFullAccess, "No sandbox"),
];

#[derive(Default)]
pub struct Wishes {
    pub model: Option<String>,
    pub provider: Option<String>,
    pub cwd: Option<PathBuf>,
    pub approvals: Option<AskForApproval>,
    pub reviewer: Option<ApprovalsReviewer>,
    pub environments: Option<Vec<TurnEnvironmentParams>>,
    sandbox: Option<SandboxPolicy>,
    profile: Option<String>,
    roots: Option<Vec<PathBuf>>,
    planning: Option<bool>,
    effort: Option<ReasoningEffort>,
    summary: Option<ReasoningSummary>,
    base_instructions: Option<String>,
    developer_instructions: Option<String>,
}

impl Wishes {
    /// `config` includes the request's own `config`, whose keys name settings as its fields do.
    pub fn of_thread(request: ThreadOverrides, config: &Config, current: &Settings) -> Self {
        let keys = request.config.unwrap_or_default();
        let names = |name: &str| {
            keys.iter().any(|(key, value)| key.split('.').next() == Some(name) && !value.is_null())
        };
        let names_proxy = keys.iter().any(|(key, value)| {
            key.starts_with("features.network_proxy")
                || (key == "features" && !value["network_proxy"].is_null())
        });
        let distrusts =
            names("projects") && config.approval_policy(&current.cwd) == AskForApproval::Untrusted;
        let named = |name, value: &Option<String>| value.clone().filter(|_| names(name));
        let mode = request
            .sandbox
            .or((names("sandbox_mode") || names("default_permissions")).then_some(config.sandbox_mode));
        let mode =
            mode.or(current.sandbox.mode().filter(|_| names("sandbox_workspace_write") || names_proxy));
        Self {
            model: request.model.or(named("model", &config.model)),
            provider: request.model_provider.or(named("model_provider", &config.model_provider)),
            cwd: request.cwd,
            approvals: request
                .approval_policy
                .or((names("approval_policy") || distrusts).then(|| config.approval_policy(&current.cwd))),
            reviewer: request
                .approvals_reviewer
                .or(names("approvals_reviewer").then_some(config.approvals_reviewer)),
            sandbox: mode
                .filter(|_| request.sandbox.is_some() || request.permissions.is_none())
                .map(|mode| config.sandbox_policy(mode)),
            profile: request.permissions,
            roots: request.runtime_workspace_roots,
            effort: config.model_reasoning_effort.clone().filter(|_| names("model_reasoning_effort")),
            summary: config.model_reasoning_summary.filter(|_| names("model_reasoning_summary")),
            base_instructions: request.base_instructions,
            developer_instructions: request.developer_instructions,
            ..Self::default()
        }
    }

    pub fn of_turn(request: &mut TurnStartParams) -> Self {
        let mode = request.collaboration_mode.take();
        Self {
            model: mode.as_ref().map(|mode| mode.settings.model.clone()).or(request.model.take()),
            cwd: request.cwd.take(),
            approvals: request.approval_policy,
            reviewer: request.approvals_reviewer,
            environments: request.environments.take(),
            sandbox: request.sandbox_policy.take(),
            profile: request.permissions.take(),
            roots: request.runtime_workspace_roots.take(),
            planning: mode.as_ref().map(|mode| mode.mode == ModeKind::Plan),
            developer_instructions: mode
                .as_ref()
                .and_then(|mode| mode.settings.developer_instructions.clone()),
            effort: mode.and_then(|mode| mode.settings.reasoning_effort).or(request.effort.take()),
            summary: request.summary,
            ..Self::default()
        }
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

    /// A relative `cwd` starts at `base`.
    pub fn applied_to(mut self, current: &Settings, config: &Config, base: &Path) -> Result<Settings> {
        let mut settings = current.clone();
        match self.environments.take().as_deref() {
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
            settings.cwd = folder(&base.join(cwd))?;
        }
        let named = sandbox(self.sandbox, self.profile.as_deref(), config)?;
        // New roots replace earlier ones, but not those of the configuration or of the same request.
        let lasting = named.clone().unwrap_or_else(|| config.sandbox_policy(SandboxMode::WorkspaceWrite));
        settings.sandbox = named.unwrap_or(settings.sandbox);
        if let (Some(roots), SandboxPolicy::WorkspaceWrite { writable_roots, .. }) =
            (self.roots, &mut settings.sandbox)
        {
            if !settings.has_no_workspace && !roots.iter().any(|root| settings.cwd.starts_with(root)) {
                return Err(Error::invalid(
                    "workspace-write can write in cwd, so runtimeWorkspaceRoots must include it",
                ));
            }
            if let SandboxPolicy::WorkspaceWrite { writable_roots: lasting, .. } = lasting {
                writable_roots.retain(|root| lasting.contains(root) || roots.contains(root));
            }
            let added: Vec<_> = roots
                .into_iter()
                .filter(|root| *root != settings.cwd && !writable_roots.contains(root))
                .collect();
            writable_roots.extend(added);
        }
        if let Some(provider) = self.provider {
            config.provider(&provider)?;
            settings.provider = provider;
        }
        settings.model = self.model.filter(|model| !model.is_empty()).unwrap_or(settings.model);
        settings.approvals = self.approvals.map_or(settings.approvals, AskForApproval::reported);
        settings.reviewer = self.reviewer.unwrap_or(settings.reviewer);
        settings.planning = self.planning.unwrap_or(settings.planning);
        settings.effort = self.effort.or(settings.effort);
        settings.summary = self.summary.or(settings.summary);
        settings.base_instructions = self.base_instructions.or(settings.base_instructions);
        settings.developer_instructions = self.developer_instructions.or(settings.developer_instructions);
        Ok(settings)
    }
}

/// What a new thread in `cwd` has where its request names nothing. The model may still be empty.
pub fn defaults(config: &Config, cwd: &Path) -> Result<Settings> {
    Ok(Settings {
        cwd: folder(cwd)?,
        model: config.model.clone().unwrap_or_default(),
        provider: config.model_provider.clone().unwrap_or_default(),
        sandbox: config.sandbox_policy(config.sandbox_mode),
        approvals: config.approval_policy(cwd).reported(),
        reviewer: config.approvals_reviewer,
        effort: config.model_reasoning_effort.clone(),
        summary: config.model_reasoning_summary,
        ..Settings::default()
    })
}

/// Of `wanted`, only what takes something away: joining others must not move or widen their thread.
pub fn restrictions(current: &Settings, wanted: &Settings) -> Settings {
    let mut settings = current.clone();
    if is_within(&wanted.sandbox, &current.sandbox) {
        settings.sandbox = wanted.sandbox.clone();
    }
    // Beside a wider sandbox, `never` means that nothing needs asking, and not that nothing is allowed.
    let asks_less = current.approvals == AskForApproval::OnRequest && settings.sandbox == wanted.sandbox;
    if asks_less || wanted.approvals == AskForApproval::Untrusted {
        settings.approvals = wanted.approvals;
    }
    if wanted.reviewer == ApprovalsReviewer::User {
        settings.reviewer = wanted.reviewer;
    }
    settings
}

/// Whether every value of `part` is in `whole` too.
pub fn includes(whole: &Overrides, part: &Overrides) -> bool {
    part.iter().all(|(key, value)| match (whole.get(key), value) {
        (Some(Value::Object(whole)), Value::Object(part)) => includes(whole, part),
        (found, _) => found == Some(value),
    })
}

/// Whether the two give some key different values.
pub fn conflicts(a: &Overrides, b: &Overrides) -> bool {
    a.iter().any(|(key, value)| match (value, b.get(key)) {
        (Value::Object(a), Some(Value::Object(b))) => conflicts(a, b),
        (_, other) => other.is_some_and(|other| other != value),
    })
}

pub fn is_within(inner: &SandboxPolicy, outer: &SandboxPolicy) -> bool {
    use SandboxPolicy::{DangerFullAccess, ExternalSandbox, ReadOnly, WorkspaceWrite};
    match (inner, outer) {
        (_, DangerFullAccess | ExternalSandbox { .. }) => true,
        (
            ReadOnly { network_access: inner, .. },
            ReadOnly { network_access: outer, .. } | WorkspaceWrite { network_access: outer, .. },
        ) => inner <= outer,
        (
            WorkspaceWrite {
                writable_roots, network_access, exclude_tmpdir_env_var, exclude_slash_tmp, ..
            },
            WorkspaceWrite {
                writable_roots: roots,
                network_access: network,
                exclude_tmpdir_env_var: no_tmpdir,
                exclude_slash_tmp: no_tmp,
                ..
            },
        ) => {
            writable_roots.iter().all(|root| roots.contains(root))
                && network_access <= network
                && exclude_tmpdir_env_var >= no_tmpdir
                && exclude_slash_tmp >= no_tmp
        }
        _ => false,
    }
}

/// The policy that a request gives, in either of its two ways.
pub fn sandbox(
    policy: Option<SandboxPolicy>,
    profile: Option<&str>,
    config: &Config,
) -> Result<Option<SandboxPolicy>> {
    match (policy, profile) {
        (Some(_), Some(_)) => Err(Error::invalid("name a sandbox or a permission profile, not both")),
        (Some(policy), None) if policy.restricts_reads() => Err(Error::invalid(
            "the sandbox cannot limit reading to some folders; hide paths with sandbox_paths.hide",
        )),
        (policy, None) => Ok(policy),
        (None, Some(id)) => match PROFILES.iter().find(|profile| profile.0 == id) {
            Some((_, mode, _)) => Ok(Some(config.sandbox_policy(*mode))),
            None => Err(Error::invalid(format!(
                "there is no permission profile {id:?}; permissionProfile/list has them all"
            ))),
        },
    }
}

pub fn profile_of(policy: &SandboxPolicy, config: &Config) -> Option<ActivePermissionProfile> {
    let (id, ..) = PROFILES.iter().find(|(_, mode, _)| config.sandbox_policy(*mode) == *policy)?;
    Some(ActivePermissionProfile { id: (*id).to_owned() })
}

fn folder(path: &Path) -> Result<PathBuf> {
    let has_dots = path.components().any(|part| part == std::path::Component::ParentDir);
    let folder = if has_dots { path.canonicalize().ok() } else { Some(path.components().collect()) };
    let folder = folder.filter(|folder: &PathBuf| folder.is_dir() && folder.to_str().is_some());
    folder.ok_or_else(|| {
        Error::invalid(format!("cwd {} is not an existing folder with a UTF-8 name", path.display()))
    })
}
