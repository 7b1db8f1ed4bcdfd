//! Runs git for a worktree. That happens outside the sandbox, in folders that an agent writes, so git is kept
//! from running any program that such a folder could supply.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Result, WorktreeError};

/// These would lead git to the repository of whoever started the client, as from a hook.
const LOCATIONS: [&str; 6] =
    ["GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX", "GIT_WORK_TREE"];
/// Filters that are known to run nothing from the working tree.
const PLAIN_FILTERS: [&str; 2] = ["filter.lfs.", "filter.git-crypt"];
const SUBMODULE_MODE: &[u8] = b"160000";

/// The variables and the settings that git is run with.
#[derive(Clone)]
pub(super) struct Git {
    env: Vec<(OsString, OsString)>,
    settings: Vec<(OsString, &'static str)>,
}

impl Git {
    pub fn new(mut env: Vec<(OsString, OsString)>) -> Self {
        env.retain(|(name, _)| !LOCATIONS.iter().any(|location| name == location));
        for (_, path) in env.iter_mut().filter(|(name, _)| name == "PATH") {
            let absolute = std::env::split_paths(path).filter(|folder| folder.is_absolute());
            *path = std::env::join_paths(absolute).unwrap_or_default();
        }
        let settings = [
            ("core.hooksPath", "/dev/null"),
            ("core.fsmonitor", "false"),
            // A copy of the index has to be whole by itself.
            ("core.splitIndex", "false"),
        ];
        Self { env, settings: settings.map(|(name, value)| (name.into(), value)).into() }
    }

    /// The same without the filters of `top`'s repository, any of which may name a script in the working tree.
    pub fn without_filters(&self, top: &Path) -> Result<Self> {
        let names = run(self.at(top).args(["config", "-z", "--name-only", "--list"]), &[])?;
        let mut git = self.clone();
        for name in fields(&names).filter(|name| name.starts_with(b"filter.")) {
            if !PLAIN_FILTERS.iter().any(|plain| name.starts_with(plain.as_bytes())) {
                let value = if name.ends_with(b".required") { "false" } else { "" };
                git.settings.push((OsStr::from_bytes(name).into(), value));
            }
        }
        Ok(git)
    }

    /// Git in the working tree `top`. It does not look for a repository further up.
    pub fn at(&self, top: &Path) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs(self.env.iter().cloned()).current_dir(top);
        command.env("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(top));
        command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0");
        let count = self.env.iter().find(|(name, _)| name == "GIT_CONFIG_COUNT");
        let mut count: u64 =
            count.and_then(|(_, count)| count.to_str()?.parse::<u32>().ok()).unwrap_or(0).into();
        for (name, value) in &self.settings {
            command.env(format!("GIT_CONFIG_KEY_{count}"), name);
            command.env(format!("GIT_CONFIG_VALUE_{count}"), value);
            count += 1;
        }
        command.env("GIT_CONFIG_COUNT", count.to_string());
        command
    }
}

/// Returns what git printed.
pub(super) fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    run_to_end(command.stdin(Stdio::piped()), input)
}

/// Git outlives a daemon that is killed. With a copy of `lock` as its input, it holds that lock until it ends.
pub(super) fn run_holding(command: &mut Command, lock: &File) -> Result<()> {
    run_to_end(command.stdin(lock.try_clone()?), &[]).map(drop)
}

fn run_to_end(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let name = command.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
    let failed = |why: String| WorktreeError::Git { command: name.clone(), why };
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| failed(error.to_string()))?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // If git stops reading, its exit says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output()
    });
    match output {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
        Err(error) => Err(failed(error.to_string())),
    }
}

/// The parts of what a command printed with `-z`.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

/// The paths that `ls-files -z --stage` printed, each with whether it is a submodule.
pub(super) fn index_entries(output: &[u8]) -> impl Iterator<Item = (PathBuf, bool)> {
    fields(output).filter_map(|line| {
        let tab = memchr::memchr(b'\t', line)?;
        Some((path_of(&line[tab + 1..]), line.starts_with(SUBMODULE_MODE)))
    })
}

pub(super) fn path_of(field: &[u8]) -> PathBuf {
    OsStr::from_bytes(field).into()
}
