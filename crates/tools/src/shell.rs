//! Running the model's commands, to their end or as background jobs.

mod actions;
mod denial;
mod excerpt;
mod job;
mod jobs;
mod login;
mod output;
mod output_file;
mod parts;
mod patch_channel;
mod policy;
mod read_only;
mod reader;
mod run;
mod screen;
pub mod script;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use threadkeep_config::Env;
use threadkeep_sandbox::{Child, Command, Confinement, Ports, ProxyListener, Session, Streams};
use tokio::sync::oneshot;

pub use self::actions::actions;
pub use self::job::{JobEnd, JobId, JobInfo, JobOutput, Until};
pub use self::jobs::{JobError, Jobs};
pub use self::login::{LoginCapture, LoginShell, LoginShells};
pub use self::output::{Collector, Output, OutputOptions, Piece};
pub use self::parts::readers;
pub use self::patch_channel::{PatchChannel, PatchRequest, install_apply_patch};
pub use self::policy::{policy_for, spec_for};
pub use self::run::{CommandResult, Ending, run};
use crate::timer::Pause;

/// Nobody is there to page, edit or type a password, and the model cannot use colours.
const UNATTENDED: [(&str, &str); 11] = [
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("GH_PAGER", "cat"),
    ("GH_PROMPT_DISABLED", "1"),
    // This takes the message that git proposes, as after a conflict. Git still refuses an empty one.
    ("GIT_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("MANPAGER", "cat"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    // Python holds back what it prints to a pipe, and loses it when stopped.
    ("PYTHONUNBUFFERED", "1"),
    ("TERM", "dumb"),
];

/// Definitions reach Bash in variables, where each is parsed by itself and none shows in `ps`. This goes on
/// the script's first line, so that the line numbers in its errors stay true.
const DEFINITION_PREFIX: &str = "THREADKEEP_DEFINE_";
const READ_DEFINITIONS: &str =
    r#"for _name in "${!THREADKEEP_DEFINE_@}"; do eval "${!_name}" 2>/dev/null; unset "$_name"; done; "#;

/// What to run, and where.
pub struct Invocation {
    argv: Vec<String>,
    cwd: PathBuf,
    /// Already filtered by `shell_environment_policy`.
    env: Env,
    confinement: Confinement,
    /// Shell functions for a script.
    definitions: Vec<String>,
    inherited: Option<OwnedFd>,
    sockets: Option<oneshot::Sender<CommandSockets>>,
    timeout_pause: Pause,
}

/// Where a command that has started meets the network.
pub struct CommandSockets {
    /// Absent if the command has the machine's own network.
    pub proxy: Option<ProxyListener>,
    pub ports: Ports,
}

impl Invocation {
    pub fn program(argv: Vec<String>, cwd: PathBuf, env: Env, confinement: Confinement) -> Self {
        Self {
            argv,
            cwd,
            env,
            confinement,
            definitions: Vec::new(),
            inherited: None,
            sockets: None,
            timeout_pause: Pause::default(),
        }
    }

    /// Runs a script in the shell that [`shell_path`] finds.
    pub fn script(script: &str, cwd: PathBuf, env: Env, confinement: Confinement) -> Self {
        Self::program(vec![shell_path(&env), "-c".into(), script.into()], cwd, env, confinement)
    }

    /// Defines shell functions for the script.
    pub fn define<'a>(&mut self, definitions: impl IntoIterator<Item = &'a str>) {
        self.definitions.extend(definitions.into_iter().map(str::to_owned));
    }

    /// Gives the script the `apply_patch` that is installed in `folder`. The caller must answer its requests.
    pub fn offer_apply_patch(&mut self, folder: &Path) -> io::Result<PatchChannel> {
        let (channel, descriptor) = PatchChannel::open()?;
        let mut path = OsString::from(folder);
        path.push(":");
        path.push(self.env.get_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
        let socket = OsString::from(descriptor.as_raw_fd().to_string());
        let added = [
            ("PATH".as_ref(), path.as_os_str()),
            (patch_channel::SOCKET_VARIABLE.as_ref(), socket.as_os_str()),
            (patch_channel::FOLDER_VARIABLE.as_ref(), folder.as_os_str()),
            (patch_channel::FUNCTION_VARIABLE.as_ref(), patch_channel::FUNCTION.as_ref()),
        ];
        self.env = self.env.iter().chain(added).collect();
        self.inherited = Some(descriptor);
        Ok(channel)
    }

    /// Gives the command's sockets, once it has started, to a caller that will serve them.
    pub fn hand_over_sockets(&mut self) -> oneshot::Receiver<CommandSockets> {
        let (sender, receiver) = oneshot::channel();
        self.sockets = Some(sender);
        receiver
    }

    /// What stops the clock of the command's timeout.
    pub fn timeout_pause(&self) -> Pause {
        self.timeout_pause.clone()
    }

    /// Starts the command with the variables that keep programs from waiting for a person.
    pub async fn spawn(mut self, session: &Session, streams: Streams) -> io::Result<Child> {
        let mut env: BTreeMap<OsString, OsString> =
            self.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        env.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        env.insert("PWD".into(), self.cwd.clone().into());
        if let [shell, _, script] = self.argv.as_mut_slice()
            && shell.ends_with("/bash")
            && !self.definitions.is_empty()
        {
            script.insert_str(0, READ_DEFINITIONS);
            for (index, definition) in self.definitions.into_iter().enumerate() {
                env.insert(format!("{DEFINITION_PREFIX}{index:04}").into(), definition.into());
            }
        }
        let argv = self.argv.into_iter().map(Into::into).collect();
        let command = Command { argv, cwd: self.cwd, env, streams };
        let mut child = session.spawn_inheriting(command, &self.confinement, self.inherited).await?;
        let sockets = CommandSockets { proxy: child.proxy.take(), ports: child.ports() };
        if let Some(server) = self.sockets {
            // With nobody to serve it, the proxy closes and connections are refused.
            let _ = server.send(sockets);
        }
        Ok(child)
    }
}

/// The shell that runs scripts: Bash, which models write and [`script`] parses, or else `sh`.
pub fn shell_path(env: &Env) -> String {
    // A relative entry would let the repository supply the shell of an approved command.
    let on_path =
        std::env::split_paths(env.get_os("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute());
    let bash = std::iter::once(PathBuf::from("/bin"))
        .chain(on_path)
        .map(|dir| dir.join("bash"))
        .find(|it| it.is_file());
    bash.and_then(|path| path.into_os_string().into_string().ok()).unwrap_or_else(|| "/bin/sh".into())
}
