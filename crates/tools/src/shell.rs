//! Running the model's commands, to their end or as background jobs.

mod jobs;
mod output;
mod policy;
mod read_only;
mod run;
pub mod script;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use threadkeep_config::Env;
use threadkeep_sandbox::{Child, Command, Confinement, Session, Streams};

pub use self::jobs::{JobError, JobId, JobInfo, JobOutput, Jobs, Until};
pub use self::output::OutputLimit;
pub use self::policy::{policy_for, spec_for};
pub use self::run::{Outcome, run};

/// Nobody is there to page, edit or type a password, and the model cannot use colours.
const UNATTENDED: [(&str, &str); 11] = [
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("GH_PAGER", "cat"),
    ("GH_PROMPT_DISABLED", "1"),
    // An editor that fails makes git say so, where one that succeeds would accept any default.
    ("GIT_EDITOR", "false"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("MANPAGER", "cat"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    // Python holds back what it prints to a pipe, and loses it when stopped.
    ("PYTHONUNBUFFERED", "1"),
    ("TERM", "dumb"),
];

/// What to run, and where.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// Already filtered by `shell_environment_policy`.
    pub env: Env,
    pub confinement: Confinement,
}

impl Invocation {
    /// Starts the command with the variables that keep programs from waiting for a person.
    pub async fn spawn(&self, session: &Session, streams: Streams) -> io::Result<Child> {
        let mut env: BTreeMap<OsString, OsString> =
            self.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        env.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        env.insert("PWD".into(), self.cwd.clone().into());
        let argv = self.argv.iter().map(Into::into).collect();
        session.spawn(Command { argv, cwd: self.cwd.clone(), env, streams }, &self.confinement).await
    }
}

/// The command that runs a script: in Bash, which models write and [`script`] parses, or else in `sh`.
pub fn script_argv(script: &str, env: &Env) -> Vec<String> {
    // A relative entry would let the repository supply the shell of an approved command.
    let on_path =
        std::env::split_paths(env.get_os("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute());
    let bash = std::iter::once(PathBuf::from("/bin"))
        .chain(on_path)
        .map(|dir| dir.join("bash"))
        .find(|it| it.is_file());
    let shell =
        bash.and_then(|path| path.into_os_string().into_string().ok()).unwrap_or_else(|| "/bin/sh".into());
    vec![shell, "-c".into(), script.into()]
}
