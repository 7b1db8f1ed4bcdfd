//! What the user's login shell sets up, which an editor that was started from the desktop lacks.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use threadkeep_config::Env;
use threadkeep_sandbox::{Command, Confinement, Session, Streams};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::read_only;
use crate::timer;

/// Commands wait until this long after a capture began. Later ones get it if it ever finishes.
const COMMANDS_WAIT: Duration = Duration::from_secs(4);
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_CAPTURED_BYTES: u64 = 4 << 20;
const MAX_KEPT_CAPTURES: usize = 16;
/// What Linux allows for one variable is 128 KiB, and macOS 1 MiB for all of them.
const MAX_FUNCTION_BYTES: usize = 120 << 10;
const MAX_PASSED_BYTES: usize = 512 << 10;

/// These describe one shell process and not the user's set-up. The sandbox was made for the client's `TMPDIR`.
const SHELL_STATE: [&str; 10] =
    ["_", "OLDPWD", "PROMPT_COMMAND", "PS1", "PWD", "SHLVL", "SSH_AGENT_PID", "TERM", "TMPDIR", "GPG_TTY"];
const SYSTEM_FOLDERS: [&str; 6] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"];
/// Scripts rely on these doing what Bash says, so a user's function does not replace one.
const BUILTINS: [&str; 14] = [
    "builtin", "command", "eval", "exec", "exit", "export", "popd", "printf", "pushd", "read", "set",
    "source", "test", "unset",
];

/// Start-up files may print anything, so each part of the answer follows this. With its space, it is not
/// the name of a function, which also stands between two NULs.
const DIVIDER: &[u8] = b"\0threadkeep divider\0";
const PRINT_DIVIDER: &str = r"printf '\000threadkeep divider\000'";
/// Each prints every function's name and definition, each ending in NUL.
const BASH_FUNCTIONS: &str =
    r#"for f in $(compgen -A function); do printf '%s\0' "$f"; declare -f "$f"; printf '\0'; done"#;
const ZSH_FUNCTIONS: &str = r#"for f in ${(k)functions}; do [[ $functions[$f] == *'autoload -X'* ]] || printf '%s\0%s () {\n%s\n}\0' "$f" "$f" "$functions[$f]"; done"#;

/// The variables and functions of a login shell. It is empty if the shell did not answer.
#[derive(Default)]
pub struct LoginShell {
    variables: BTreeMap<OsString, OsString>,
    functions: BTreeMap<String, String>,
}

/// The captures that a daemon has made, one for each client environment.
#[derive(Default)]
pub struct LoginShells(Mutex<VecDeque<(Env, LoginCapture)>>);

/// A capture that may still be running.
#[derive(Clone)]
pub struct LoginCapture {
    result: watch::Receiver<Arc<LoginShell>>,
    wait_until: Instant,
}

impl LoginShells {
    /// Starts the login shell of a client with this environment, unless that has been done.
    pub fn capture(&self, client: &Env) -> LoginCapture {
        let env: Env = client.iter().filter(|(name, _)| !is_shell_state(name)).collect();
        let mut captures = self.0.lock();
        if let Some((_, capture)) = captures.iter().find(|(known, _)| *known == env) {
            return capture.clone();
        }
        let (sender, result) = watch::channel(Arc::default());
        let capture = LoginCapture { result, wait_until: Instant::now() + COMMANDS_WAIT };
        captures.push_front((env.clone(), capture.clone()));
        captures.truncate(MAX_KEPT_CAPTURES);
        tokio::spawn(async move {
            match timer::timeout(CAPTURE_TIMEOUT, LoginShell::capture(&env)).await {
                Some(Ok(shell)) => drop(sender.send_replace(Arc::new(shell))),
                Some(Err(error)) => {
                    tracing::warn!(%error, "commands go without the login shell's environment")
                }
                None => {
                    tracing::warn!("commands go without the login shell's environment, as it took too long")
                }
            }
        });
        capture
    }
}

impl LoginCapture {
    /// The shell if it has answered, and otherwise an empty one.
    pub fn so_far(&self) -> Arc<LoginShell> {
        self.result.borrow().clone()
    }

    pub async fn wait(mut self) -> Arc<LoginShell> {
        // This ends at once if the capture has.
        let _ = tokio::time::timeout_at(self.wait_until, self.result.changed()).await;
        self.so_far()
    }
}

impl LoginShell {
    /// Runs in the user's home and not in the workspace, whose files must not run outside the sandbox.
    async fn capture(env: &Env) -> std::io::Result<Self> {
        let absolute = |name| env.get_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let (Some(shell), Some(home)) = (absolute("SHELL"), absolute("HOME")) else {
            return Ok(Self::default());
        };
        let print_functions = match shell.file_name().and_then(OsStr::to_str) {
            Some("bash") => BASH_FUNCTIONS,
            Some("zsh") => ZSH_FUNCTIONS,
            _ => "true",
        };
        let script =
            [PRINT_DIVIDER, "/usr/bin/env -0", PRINT_DIVIDER, print_functions, PRINT_DIVIDER].join("; ");
        // Version managers are set up in the files that only an interactive shell reads.
        let argv = vec![shell.into(), "-l".into(), "-i".into(), "-c".into(), script.into()];
        let mut variables: BTreeMap<OsString, OsString> =
            env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        variables.insert("TERM".into(), "dumb".into());
        let command = Command { argv, cwd: home, env: variables, streams: Streams::Apart { stdin: false } };
        let mut child = Session::new().spawn(command, &Confinement::Escalated).await?;

        let (Some(stdout), Some(mut stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(std::io::Error::other("the shell has no output"));
        };
        let complaints =
            tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        let mut printed = Vec::new();
        stdout.take(MAX_CAPTURED_BYTES).read_to_end(&mut printed).await?;
        complaints.abort();
        Self::parse(&printed).ok_or_else(|| std::io::Error::other("the shell did not print its environment"))
    }

    /// `None` unless the shell has printed every part.
    pub fn parse(printed: &[u8]) -> Option<Self> {
        let dividers: Vec<usize> = memchr::memmem::find_iter(printed, DIVIDER).collect();
        let &[first, second, third] = dividers.as_slice() else { return None };
        let fields = |start: usize, end: usize| printed[start + DIVIDER.len()..end].split(|&byte| byte == 0);
        let mut shell = Self::default();
        for field in fields(first, second) {
            let Some(equals) = memchr::memchr(b'=', field) else { continue };
            let name = OsStr::from_bytes(&field[..equals]);
            if !is_shell_state(name) && !name.as_bytes().starts_with(b"BASH_FUNC_") {
                shell.variables.insert(name.into(), OsStr::from_bytes(&field[equals + 1..]).into());
            }
        }
        let mut texts = fields(second, third).map(String::from_utf8_lossy);
        while let (Some(name), Some(definition)) = (texts.next(), texts.next()) {
            // What the approval policy knows of a program that only reads must stay true.
            let is_reserved = BUILTINS.contains(&&*name) || read_only::is_known_program(&name);
            // These expansions are zsh's own. Bash parses them, and then ends the script that reaches one.
            let is_zsh_only = ["${(", "${+", "$+"].iter().any(|syntax| definition.contains(syntax));
            if !is_reserved && !is_zsh_only && definition.len() <= MAX_FUNCTION_BYTES {
                shell.functions.insert(name.into_owned(), definition.into_owned());
            }
        }
        Some(shell)
    }

    /// The client's variables with those that only the login shell has. The client's values win, because
    /// an active virtual environment or direnv is more particular than a start-up file.
    pub fn environment(&self, client: &Env) -> Env {
        let Some(login_path) = self.variables.get(OsStr::new("PATH")) else { return client.clone() };
        let path = merge_paths(client.get_os("PATH").unwrap_or_default(), login_path);
        let own = self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        let mut merged: BTreeMap<&OsStr, &OsStr> = own.collect();
        merged.extend(client.iter());
        merged.insert(OsStr::new("PATH"), &path);
        merged.into_iter().collect()
    }

    /// The definitions of the functions that a script names, and of those that they name. Most scripts name
    /// none, and so do not pay for parsing the thousands of lines of a version manager.
    pub fn functions_for<'a>(&'a self, script: &'a str) -> Vec<&'a str> {
        let mut definitions = Vec::new();
        let mut seen = BTreeSet::new();
        let mut pending = vec![script];
        let mut room = MAX_PASSED_BYTES;
        while let Some(text) = pending.pop() {
            for word in text.split(|c: char| !c.is_alphanumeric() && !"_-:.".contains(c)) {
                if let Some(definition) = self.functions.get(word)
                    && definition.len() <= room
                    && seen.insert(word)
                {
                    room -= definition.len();
                    definitions.push(definition.as_str());
                    pending.push(definition);
                }
            }
        }
        definitions
    }
}

fn is_shell_state(name: &OsStr) -> bool {
    SHELL_STATE.iter().any(|state| name == *state)
}

/// What the client has put before the system's folders, then the login shell's folders, then the rest.
fn merge_paths(client: &OsStr, login: &OsStr) -> OsString {
    let client: Vec<PathBuf> = std::env::split_paths(client).collect();
    let is_system = |folder: &PathBuf| SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system));
    let (first, rest) = client.split_at(client.iter().position(is_system).unwrap_or(client.len()));
    let all = first.iter().cloned().chain(std::env::split_paths(login)).chain(rest.iter().cloned());
    let mut seen = HashSet::new();
    let folders = all.filter(|folder| !folder.as_os_str().is_empty() && seen.insert(folder.clone()));
    std::env::join_paths(folders).unwrap_or_else(|_| login.to_owned())
}
