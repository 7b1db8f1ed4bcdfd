//! Making, merging and removing the git worktree of a thread.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use threadkeep_agent::Worktree;
use threadkeep_agent::approval::Listing;
use threadkeep_config::Config;
use threadkeep_protocol::{SandboxMode, SandboxPolicy};
use threadkeep_sandbox::git::repository_around;
use threadkeep_sandbox::proxy::{self, Gate, Permit, Target};
use threadkeep_sandbox::{Confinement, Session, durable, real};
use threadkeep_tools::secrets::SecretFinder;
use threadkeep_tools::shell::{self, CommandSockets, Ending, Invocation, OutputOptions};
use threadkeep_workspace::checkpoint::RevertPlan;
use threadkeep_workspace::worktree::Checkout;
use threadkeep_workspace::{Command, Scope};
use tokio_util::sync::CancellationToken;

use super::files::workspace_scope;
use super::markers::{self, RecoveryMarker};
use super::network::serve_each;
use crate::error::{Error, Result};
use crate::pools;
use crate::services::Services;
use crate::settings::{TurnConfig, keep_in_worktree};

const SETUP_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const SETUP_OUTPUT_BYTES: usize = 2_000;
const MAX_NAMED_PATHS: usize = 5;

/// The submodules and nested repositories that a new worktree lacks, by their paths from its top.
pub type LeftBehind = BTreeSet<PathBuf>;

/// Makes a worktree for a new thread from the working tree around its `cwd`, and moves its settings there.
/// `cancel` ends its set-up command. [`keep`] it once the thread is stored.
pub async fn create(
    services: &Services,
    thread_id: &str,
    turn_config: TurnConfig,
    cancel: &CancellationToken,
) -> Result<(TurnConfig, LeftBehind)> {
    let mut settings = turn_config.settings.clone();
    let cwd = real(&settings.cwd);
    let origin = repository_around(&cwd).ok_or_else(|| {
        Error::invalid(format!("a worktree needs a git repository, and {} is in none", cwd.display()))
    })?;
    let root = real(&root(&turn_config.config));
    if root.starts_with(origin) {
        let (root, origin) = (root.display(), origin.display());
        return Err(Error::refused(format!(
            "worktrees go in {root}, which is inside the repository at {origin}; set worktree.root to a folder outside it"
        )));
    }
    let path = root.join(thread_id).join(origin.file_name().unwrap_or_default());
    if path.to_str().is_none() || cwd.to_str().is_none() {
        return Err(Error::invalid("a worktree needs folders with UTF-8 names"));
    }
    if services.store.summary(thread_id)?.is_some() {
        return Err(Error::internal("the thread exists, and may have work in its worktree"));
    }
    let parent = settings.worktree.as_ref().filter(|parent| parent.path == origin);
    settings.worktree = Some(Worktree {
        path,
        origin: origin.to_owned(),
        project: parent.map_or(origin, |parent| &parent.project).to_owned(),
        started_in: settings.project_cwd().to_owned(),
    });
    keep_in_worktree(&mut settings);
    let turn_config = turn_config.with_settings(settings);
    let left_behind = check_out(services, &turn_config, cancel).await?;
    Ok((turn_config, left_behind))
}

/// It is not in the home, which commands can neither read nor write.
fn root(config: &Config) -> PathBuf {
    let data =
        config.env.path("XDG_DATA_HOME").or_else(|| Some(config.user_home.as_ref()?.join(".local/share")));
    let default = data.map(|data| data.join("threadkeep/worktrees"));
    config.worktree.root.clone().or(default).unwrap_or_else(|| config.home.with_added_extension("worktrees"))
}

fn checkout(services: &Services, config: &Config, worktree: &Worktree) -> Checkout {
    let env = config.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let checkpoints = services.workspaces.checkpoints().clone();
    Checkout::new(&worktree.path, &worktree.origin, services.home.path(), env, checkpoints)
}

fn marker_of(services: &Services, worktree: &Worktree) -> PathBuf {
    let thread = worktree.path.parent().and_then(Path::file_name).unwrap_or_default();
    RecoveryMarker::Worktree.path(&services.home, &thread.to_string_lossy())
}

/// Has the next daemon remove the worktree, if this one dies.
async fn mark(services: &Services, worktree: &Worktree) -> Result<()> {
    tidy(services).await;
    let bytes = serde_json::to_vec(worktree)?;
    markers::write(marker_of(services, worktree), bytes).await.map_err(Error::internal)
}

/// Says that a worktree from [`create`] or [`check_out`] has its thread, which may now work there.
pub async fn keep(services: &Services, turn_config: &TurnConfig) -> Result<()> {
    let Some(worktree) = &turn_config.settings.worktree else { return Ok(()) };
    let store = services.store.clone();
    // If this fails, a power cut can at worst leave a worktree that has no thread.
    let _ = pools::TURNS.run(move || store.sync()).await;
    markers::remove(marker_of(services, worktree)).await.map_err(Error::internal)
}

/// Removes the worktrees that a daemon which died was making or removing. Only the first call does that, and the
/// others wait for it. A thread that is left without its worktree gets a new one with its next turn.
pub async fn tidy(services: &Services) {
    let remove_all = || {
        let (home, checkpoints) = (services.home.clone(), services.workspaces.checkpoints().clone());
        Box::pin(pools::WORKTREES.run(move || {
            for marker in markers::list(&home) {
                if !RecoveryMarker::Worktree.is_at(&home, &marker) {
                    continue;
                }
                let bytes = fs::read(&marker).unwrap_or_default();
                if let Ok(Worktree { path, origin, .. }) = serde_json::from_slice(&bytes) {
                    Checkout::new(&path, &origin, home.path(), Vec::new(), checkpoints.clone()).remove();
                }
                let _ = durable::remove(&marker);
            }
        }))
    };
    services.worktrees_tidied.get_or_init(remove_all).await;
}

/// Makes the worktree that the settings name, which is not there. After an error nothing is left.
pub async fn check_out(
    services: &Services,
    turn_config: &TurnConfig,
    cancel: &CancellationToken,
) -> Result<LeftBehind> {
    let Some(worktree) = &turn_config.settings.worktree else { return Ok(LeftBehind::new()) };
    mark(services, worktree).await?;
    let filled = Box::pin(fill(services, turn_config, worktree, cancel)).await;
    if filled.is_ok() {
        let new = checkout(services, &turn_config.config, worktree);
        pools::WORKTREES.run(move || new.sync()).await;
    } else {
        remove(services, turn_config).await;
    }
    filled
}

async fn fill(
    services: &Services,
    turn_config: &TurnConfig,
    worktree: &Worktree,
    cancel: &CancellationToken,
) -> Result<LeftBehind> {
    let TurnConfig { config, settings, .. } = turn_config;
    // Git is about to run outside the sandbox.
    services.workspaces.check(std::slice::from_ref(&worktree.origin)).await;
    let (new, include) = (checkout(services, config, worktree), config.worktree.include.clone());
    let spec = shell::spec_for(config, &settings.sandbox, &worktree.origin);
    let own_cwd = Some(settings.cwd.clone()).filter(|cwd| cwd.starts_with(&worktree.path));
    let create = move || {
        let left_behind = new.create(&Scope::new(spec), &include)?;
        // Git has no empty folders, and brings no ignored one.
        own_cwd.map(fs::create_dir_all);
        Ok((new, left_behind))
    };
    let failed = |error: threadkeep_workspace::worktree::WorktreeError| {
        Error::refused(format!("cannot make a worktree: {error}"))
    };
    let (new, left_behind) = pools::WORKTREES.run(create).await.map_err(failed)?;
    let Some(script) = config.worktree.setup.as_ref().filter(|script| !script.trim().is_empty()) else {
        return Ok(left_behind);
    };
    Box::pin(set_up(services, turn_config, &worktree.path, script, cancel)).await?;
    pools::WORKTREES.run(move || new.start_from_here()).await.map_err(failed)?;
    Ok(left_behind)
}

/// The script runs the project's own code, which an agent may have written, so it gets the thread's sandbox.
async fn set_up(
    services: &Services,
    turn_config: &TurnConfig,
    top: &Path,
    script: &str,
    cancel: &CancellationToken,
) -> Result<()> {
    let TurnConfig { config, settings, .. } = turn_config;
    let mut sandbox = settings.sandbox.clone();
    if matches!(sandbox, SandboxPolicy::ReadOnly { .. }) {
        sandbox = SandboxMode::WorkspaceWrite.into();
    }
    let policy = shell::policy_for(config, &sandbox, top);
    let scope = Scope::of(&policy, || shell::spec_for(config, &sandbox, top));
    let mut env = config.env.clone();
    if config.allow_login_shell {
        env = services.login_shells.capture(&config.env).wait().await.environment(&config.env);
    }
    let secrets = SecretFinder::default().refresh(config, &env, &policy);
    let env = config.filter_env(&env).into_iter().collect();
    let command = Command {
        thread: None,
        scope: &scope,
        turn: None,
        confinement: Some(&policy),
        covers_repository: false,
    };
    let running = services.workspaces.begin(command).await.map_err(Error::internal)?;
    let confinement = Confinement::Policy(policy.protecting(&running.protected));
    let mut invocation = Invocation::script(script, top.to_owned(), env, confinement);
    let (sockets, gate) = (invocation.hand_over_sockets(), Arc::new(AllowedHosts(turn_config.clone())));
    let serve_proxy = async {
        if let Ok(CommandSockets { proxy: Some(listener), .. }) = sockets.await {
            serve_each(|| listener.accept(), |client| proxy::serve(client, gate.clone())).await;
        }
        std::future::pending().await
    };

    let session = Session::with_proxy();
    let output = OutputOptions { budget: SETUP_OUTPUT_BYTES, file: None, secrets };
    let ran = tokio::select! {
        ran = shell::run(&session, invocation, SETUP_TIMEOUT, output, cancel, |_| {}) => ran,
        never = serve_proxy => never,
    };
    running.end().await;
    let ran = ran.map_err(|error| Error::refused(format!("worktree.setup could not start: {error}")))?;
    let how = match (ran.ending, ran.exit_code) {
        (Ending::Exited, 0) => return Ok(()),
        (Ending::Exited, code) => format!("exited with {code}"),
        (Ending::Cancelled, _) => {
            return Err(Error::refused("the set-up of its worktree was interrupted"));
        }
        (Ending::TimedOut, _) => format!("took over {} minutes", SETUP_TIMEOUT.as_secs() / 60),
    };
    Err(Error::refused(format!(
        "no worktree was made, because worktree.setup {how}. It runs in the sandbox, with the hosts that network.allow or the project's rules name. It printed:\n{}",
        ran.output.text
    )))
}

/// The proxy's gate for a command that nobody can be asked about.
struct AllowedHosts(TurnConfig);

impl Gate for AllowedHosts {
    async fn admit(&self, target: &Target) -> Result<Permit, String> {
        match self.0.route_to(target)? {
            (Listing::Allowed, permit) => Ok(permit),
            _ => Err(format!("{} is not in network.allow.", target.host)),
        }
    }

    fn failed(&self, _: &Target, _: &str) {}
}

/// Plans to bring a worktree's changes into its origin. It changes neither.
pub async fn plan_merge(
    services: &Services,
    turn_config: &TurnConfig,
    worktree: &Worktree,
) -> Result<RevertPlan> {
    services.workspaces.check(&[worktree.path.clone(), worktree.origin.clone()]).await;
    let (checkout, scope) = (checkout(services, &turn_config.config, worktree), workspace_scope(turn_config));
    let plan = pools::WORKTREES.run(move || checkout.plan_merge(&scope)).await;
    plan.map_err(|error| Error::refused(format!("cannot merge the worktree: {error}")))
}

/// Deletes the worktree that the settings name, with whatever is in it.
pub async fn remove(services: &Services, TurnConfig { config, settings, .. }: &TurnConfig) {
    if let Some(worktree) = &settings.worktree {
        // A full disk must not keep a worktree from being removed.
        let _ = mark(services, worktree).await;
        let checkout = checkout(services, config, worktree);
        pools::WORKTREES.run(move || checkout.remove()).await;
        let _ = markers::remove(marker_of(services, worktree)).await;
    }
}

/// The first few paths, and how many more there are.
pub fn name_some(paths: &[PathBuf]) -> String {
    let mut names: Vec<_> = paths.iter().take(MAX_NAMED_PATHS).map(|path| format!("{path:?}")).collect();
    if paths.len() > names.len() {
        names.push(format!("and {} more", paths.len() - names.len()));
    }
    names.join(", ")
}
