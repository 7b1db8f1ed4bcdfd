//! The flags that choose a thread's model, sandbox and directory, for `exec` and the terminal client.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Arg;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use threadkeep_client::Client;
use threadkeep_model::Models;
use threadkeep_protocol::{
    AskForApproval, ConfigLayerSource, ConfigReadParams, ConfigReadResponse, SandboxMode, SandboxPolicy,
    ThreadOverrides, ThreadResumeParams, ThreadSettingsUpdateParams, ThreadStartResponse,
};

use crate::settings::{Settings, current_dir};

const SANDBOX_MODES: &[&str] = &["read-only", "workspace-write", "danger-full-access"];
const APPROVAL_POLICIES: &[&str] = &["untrusted", "on-failure", "on-request", "never"];

/// The flags that choose a thread's model, sandbox and directory.
#[derive(clap::Args, Default, PartialEq)]
pub struct ThreadFlags {
    /// The model to use
    #[arg(short, long)]
    pub model: Option<String>,
    /// Use a local model: oss_provider, or else a running Ollama or LM Studio
    #[arg(long)]
    oss: bool,
    /// Use a model from this local provider: ollama, lmstudio or llamacpp
    #[arg(long, value_name = "PROVIDER")]
    local_provider: Option<String>,
    /// What commands may do
    #[arg(short, long, value_name = "MODE", value_parser = one_of::<SandboxMode>(SANDBOX_MODES))]
    pub sandbox: Option<SandboxMode>,
    /// When to ask before an action
    #[arg(short, long, value_name = "POLICY", value_parser = one_of::<AskForApproval>(APPROVAL_POLICIES))]
    ask_for_approval: Option<AskForApproval>,
    /// Let the provider's search tool use the live web: short for -c web_search=live
    #[arg(long)]
    search: bool,
    /// Run commands with no sandbox and no approvals, as inside a disposable container
    #[arg(long = "dangerously-bypass-approvals-and-sandbox", conflicts_with_all = ["sandbox", "ask_for_approval"])]
    unconfined: bool,
    /// Work in this directory
    #[arg(short = 'C', long, value_name = "DIR", value_parser = folder)]
    cd: Option<PathBuf>,
    /// Work apart in a new git worktree, from which `threadkeep merge` brings the changes back
    #[arg(long)]
    pub worktree: bool,
}

// Declared on both sides of a subcommand, because a global list would keep the values of only one.
#[derive(clap::Args, Default, PartialEq)]
pub struct Lists {
    /// Attach an image
    #[arg(short, long, value_name = "FILE", value_parser = existing)]
    pub image: Vec<PathBuf>,
    /// Let commands write here too. `.git` lets git work, and keeps hooks and settings protected
    #[arg(long, value_name = "DIR", value_parser = writable_root)]
    pub add_dir: Vec<PathBuf>,
}

impl ThreadFlags {
    /// Lets these flags, and no others, stand after a subcommand too.
    pub fn make_global(arg: Arg) -> Arg {
        let ours = <Self as clap::Args>::augment_args(clap::Command::default());
        if ours.get_arguments().any(|flag| flag.get_id() == arg.get_id()) { arg.global(true) } else { arg }
    }

    /// Going on without the worktree would let the agent write where the user meant it not to.
    pub fn ensure_fit_for_resuming(&self) -> Result<()> {
        ensure!(!self.worktree, "--worktree is for a new thread; one that has a worktree resumes in it");
        Ok(())
    }

    /// Adds the flag that is short for a `-c`.
    pub fn apply(&self, mut settings: Settings) -> Settings {
        if self.search {
            settings.overrides.push("web_search=live".to_owned());
        }
        settings
    }

    pub fn directory(&self) -> Result<PathBuf> {
        self.cd.clone().map_or_else(current_dir, Ok)
    }

    pub async fn overrides(
        &self,
        explicit: &ExplicitSettings,
        settings: &Settings,
    ) -> Result<ThreadOverrides> {
        let mut overrides = ThreadOverrides {
            cwd: self.cd.clone(),
            model: self.model.clone().or_else(|| explicit.get("model")),
            model_provider: explicit.get("model_provider"),
            sandbox: self.sandbox.or_else(|| explicit.get("sandbox_mode")),
            approval_policy: self.ask_for_approval.or_else(|| explicit.get("approval_policy")),
            approvals_reviewer: explicit.get("approvals_reviewer"),
            developer_instructions: explicit.get("developer_instructions"),
            ..Default::default()
        };
        if self.unconfined {
            overrides.sandbox = Some(SandboxMode::DangerFullAccess);
            overrides.approval_policy = Some(AskForApproval::Never);
        }
        if self.oss || self.local_provider.is_some() {
            let (provider, model) = local_model(self, settings).await?;
            overrides.model_provider = Some(provider);
            overrides.model = Some(model);
        }
        Ok(overrides)
    }
}

/// Joins a thread, and gives it what the command line names, though it be in use. The result has the settings
/// as they were; a notification brings the change.
pub async fn resume(
    client: &Client,
    thread_id: String,
    flags: ThreadOverrides,
    explicit: &ExplicitSettings,
    with_turns: bool,
) -> Result<ThreadStartResponse> {
    // An update has no field for these.
    let overrides = ThreadOverrides {
        model_provider: flags.model_provider.clone(),
        developer_instructions: flags.developer_instructions,
        ..Default::default()
    };
    let exclude_turns = Some(!with_turns);
    let params =
        ThreadResumeParams { thread_id: thread_id.clone(), overrides, exclude_turns, ..Default::default() };
    let session = client.call(params).await?.session;
    // Going on would send a message that was meant for a local model to a hosted one.
    ensure!(
        flags.model_provider.is_none_or(|provider| provider == session.model_provider),
        "the thread is in use, so its provider stays `{}`; let its turn end and close its other clients first",
        session.model_provider
    );
    let adjusted = adjust(session.sandbox.clone(), explicit);
    let change = ThreadSettingsUpdateParams {
        cwd: flags.cwd,
        model: flags.model,
        approval_policy: flags.approval_policy,
        approvals_reviewer: flags.approvals_reviewer,
        permissions: flags.sandbox.map(|mode| mode.profile().to_owned()),
        sandbox_policy: (flags.sandbox.is_none() && adjusted != session.sandbox).then_some(adjusted),
        effort: explicit.get("model_reasoning_effort"),
        summary: explicit.get("model_reasoning_summary"),
        ..Default::default()
    };
    if change != ThreadSettingsUpdateParams::default() {
        client.call(ThreadSettingsUpdateParams { thread_id, ..change }).await?;
    }
    Ok(session)
}

/// Joins a thread, to get its settings as they are now.
pub async fn current(client: &Client, thread_id: String) -> Result<ThreadStartResponse> {
    let params = ThreadResumeParams { thread_id, exclude_turns: Some(true), ..Default::default() };
    Ok(client.call(params).await?.session)
}

/// Makes the folders of `--add-dir` writable, or gives a warning. `session` has the settings as they are now.
pub async fn add_folders(
    client: &Client,
    session: &ThreadStartResponse,
    folders: &[PathBuf],
) -> Result<Option<&'static str>> {
    let mut sandbox = session.sandbox.clone();
    for folder in folders {
        match &mut sandbox {
            SandboxPolicy::WorkspaceWrite { writable_roots, .. } if !writable_roots.contains(folder) => {
                writable_roots.push(folder.clone());
            }
            SandboxPolicy::ReadOnly { .. } => {
                return Ok(Some("--add-dir has no effect in a read-only sandbox"));
            }
            _ => {}
        }
    }
    if sandbox != session.sandbox {
        let (thread_id, sandbox_policy) = (session.thread.id.clone(), Some(sandbox));
        client.call(ThreadSettingsUpdateParams { thread_id, sandbox_policy, ..Default::default() }).await?;
    }
    Ok(None)
}

/// The settings from `-c` and `--profile`. They are only defaults for new threads, so a stored thread would
/// ignore them, a restriction included, unless the request names them.
pub struct ExplicitSettings {
    read: ConfigReadResponse,
    has_profile: bool,
}

impl ExplicitSettings {
    pub async fn read(client: &Client, settings: &Settings, is_resuming: bool) -> Result<Self> {
        let has_any = is_resuming && *settings != Settings::default();
        let read = if has_any { client.call(ConfigReadParams::default()).await? } else { Default::default() };
        Ok(Self { read, has_profile: settings.profile.is_some() })
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let is_within =
            |leaf: &str| leaf.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let mut origins = self.read.origins.iter().filter(|(leaf, _)| is_within(leaf));
        origins.find(|(_, origin)| match &origin.name {
            ConfigLayerSource::SessionFlags => true,
            ConfigLayerSource::Project { .. } => false,
            ConfigLayerSource::User { profile, .. } => self.has_profile && profile.is_some(),
        })?;
        let mut path = key.split('.');
        let top = self.read.config.get(path.next()?)?;
        T::deserialize(path.fold(top, |table, name| &table[name])).ok()
    }
}

/// A stored sandbox with the keys of `sandbox_workspace_write` that the command line names.
fn adjust(mut sandbox: SandboxPolicy, explicit: &ExplicitSettings) -> SandboxPolicy {
    if let SandboxPolicy::WorkspaceWrite {
        writable_roots,
        network_access,
        exclude_slash_tmp,
        exclude_tmpdir_env_var,
        ..
    } = &mut sandbox
    {
        for (name, switch) in [
            ("network_access", network_access),
            ("exclude_slash_tmp", exclude_slash_tmp),
            ("exclude_tmpdir_env_var", exclude_tmpdir_env_var),
        ] {
            *switch = explicit.get(&format!("sandbox_workspace_write.{name}")).unwrap_or(*switch);
        }
        if let Some(roots) = explicit.get("sandbox_workspace_write.writable_roots") {
            *writable_roots = roots;
        }
    }
    sandbox
}

/// The provider and model that `--oss` means. The configured model may be a hosted one, so it counts only if
/// the local server has it.
async fn local_model(flags: &ThreadFlags, settings: &Settings) -> Result<(String, String)> {
    let (config, models) = (settings.config()?, Models::new());
    let id = match flags.local_provider.as_ref().or(config.oss_provider.as_ref()) {
        Some(id) => id.clone(),
        None => models.local_provider(&config).await?.0,
    };
    let provider = config.provider(&id)?;
    if let Some(model) = &flags.model {
        return Ok((id, model.clone()));
    }
    let served = models.list_models(provider, &config.env).await?;
    let is_served =
        |model: &String| served.iter().any(|name| name == model || *name == format!("{model}:latest"));
    match config.model.clone().filter(is_served) {
        Some(model) => Ok((id, model)),
        None => Ok((id, models.default_model(provider, &config.env).await?)),
    }
}

fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    words: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().copied()).try_map(|word| serde_json::from_value::<T>(word.into()))
}

/// Checks that a path exists, and makes it absolute because the daemon runs elsewhere.
pub fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

pub fn folder(path: &str) -> std::io::Result<PathBuf> {
    let path = existing(path)?;
    if path.is_dir() { Ok(path) } else { Err(std::io::ErrorKind::NotADirectory.into()) }
}

/// A folder, or the `.git` file that stands for one in a linked worktree or a submodule.
pub fn writable_root(path: &str) -> std::io::Result<PathBuf> {
    if std::path::Path::new(path).ends_with(".git") { existing(path) } else { folder(path) }
}

#[cfg(test)]
mod tests {
    use threadkeep_config::{Config, Sources};

    use super::*;

    fn explicit(file: &str, overrides: &[&str], profile: Option<&str>) -> ExplicitSettings {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config.toml"), file).unwrap();
        let sources = Sources {
            home: home.path().to_owned(),
            overrides: overrides.iter().map(|text| text.to_string()).collect(),
            profile: profile.map(String::from),
            ..Sources::default()
        };
        ExplicitSettings {
            read: Config::load(sources).unwrap().describe(false),
            has_profile: profile.is_some(),
        }
    }

    #[test]
    fn only_what_the_command_line_sets_changes_a_stored_thread() {
        let file = "model = 'm'\nprofiles.safe.sandbox_mode = 'read-only'";
        let explicit = explicit(file, &["approval_policy=untrusted"], Some("safe"));
        assert_eq!(explicit.get("approval_policy"), Some(AskForApproval::Untrusted));
        assert_eq!(explicit.get("sandbox_mode"), Some(SandboxMode::ReadOnly));
        assert_eq!(explicit.get::<String>("model"), None);
    }

    #[test]
    fn a_stored_sandbox_takes_a_restriction() {
        let policy = |network: bool, roots: &[&str]| -> SandboxPolicy {
            let policy = serde_json::json!({ "type": "workspaceWrite", "networkAccess": network, "writableRoots": roots });
            serde_json::from_value(policy).unwrap()
        };
        let explicit = explicit("", &["sandbox_workspace_write.network_access=false"], None);
        let adjusted = adjust(policy(true, &["/kept"]), &explicit);
        assert_eq!(adjusted, policy(false, &["/kept"]));
    }
}
