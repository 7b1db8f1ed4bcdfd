//! What the model is told of the machine and the repository.

use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use threadkeep_agent::context::{Environment, Repository};
use threadkeep_config::Env;
use threadkeep_sandbox::{Policy, git};
use threadkeep_tools::shell::{self, LoginShell};

use crate::settings::TurnConfig;

const MAX_HEAD_BYTES: u64 = 1024;

static OPERATING_SYSTEM: LazyLock<String> = LazyLock::new(|| {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let name = name.map_or(std::env::consts::OS, |name| name.trim_matches(['"', '\'']));
    format!("{name}, {}", std::env::consts::ARCH)
});

/// It reads files, so it belongs in a pool.
pub fn describe(turn_config: &TurnConfig, login_shell: &LoginShell) -> Environment {
    let TurnConfig { config, settings, .. } = turn_config;
    let program = shell::shell_path(&config.env);
    Environment {
        cwd: settings.cwd.clone(),
        operating_system: OPERATING_SYSTEM.clone(),
        shell: program.rsplit('/').next().unwrap_or_default().to_owned(),
        date: jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system()).date().to_string(),
        repository: repository(&settings.cwd, turn_config.policy()),
        has_ripgrep: is_on_path("rg", &login_shell.environment(&config.env)),
    }
}

fn is_on_path(program: &str, env: &Env) -> bool {
    env.paths("PATH").iter().any(|folder| folder.join(program).is_file())
}

fn repository(cwd: &Path, policy: &Policy) -> Option<Repository> {
    let root = git::repository_around(cwd)?;
    let git_directory = git::directories(&root.join(".git")).into_iter().next()?;
    let mut head = String::new();
    // A repository can make HEAD a link to a hidden file.
    let _ = policy
        .open_read(&git_directory.join("HEAD"))
        .and_then(|file| file.take(MAX_HEAD_BYTES).read_to_string(&mut head));
    let branch = match head.trim().strip_prefix("ref: refs/heads/") {
        // With the reftable format, HEAD holds this in place of the branch.
        Some(".invalid") => None,
        Some(branch) => Some(branch.to_owned()),
        None => Some("none: HEAD is detached".to_owned()),
    };
    Some(Repository { root: root.to_owned(), branch })
}
