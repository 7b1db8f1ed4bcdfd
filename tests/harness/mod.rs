//! A scratch home, workspace and scripted model around the binary.

mod client;
mod extras;

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use threadkeep_protocol::{Home, SocketAddress};
use threadkeep_scripted::Scripted;

pub use self::client::Client;
pub use self::extras::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_threadkeep");

pub struct World {
    pub model: Scripted,
    pub home: Home,
    /// The user's own home folder, which commands may read and not write.
    pub user: PathBuf,
    /// A git repository.
    pub work: PathBuf,
    _root: TempDir,
}

impl World {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let [home, user, work] =
            ["home", "user", "work"].map(|name| root.path().canonicalize().unwrap().join(name));
        [&home, &user, &work].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        assert!(Command::new("git").args(["init", "-q"]).current_dir(&work).status().unwrap().success());
        let world = Self { model: Scripted::start(), home: Home::at(home), user, work, _root: root };
        world.configure("", "");
        world
    }

    /// Rewrites config.toml. `top` has top-level keys, and `rest` keys of the provider and then any tables.
    pub fn configure(&self, top: &str, rest: &str) {
        // The world itself is in a temporary folder, which would otherwise be writable.
        let text = format!(
            "sandbox_workspace_write.exclude_slash_tmp = true\n{top}\n{}\n{rest}\n",
            self.model.config()
        );
        fs::write(self.home.config(), text).unwrap();
    }

    /// The binary, in the workspace, with nothing of the test's environment but `PATH`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.user)
            .env("THREADKEEP_HOME", self.home.path());
        command
    }

    /// Connects and initializes as an editor does.
    pub fn editor(&self) -> Client {
        self.front().initialized()
    }

    /// What it says on stderr is shown only if the test fails.
    pub fn front(&self) -> Client {
        let (said, stderr) = std::io::pipe().unwrap();
        std::thread::spawn(move || eprint!("{}", std::io::read_to_string(said).unwrap()));
        let mut command = self.command(&["app-server"]);
        command.stderr(stderr);
        Client::spawn(command)
    }

    /// Connects to a running daemon's own socket, and does not initialize.
    pub fn socket(&self) -> UnixStream {
        UnixStream::connect(SocketAddress::new(&self.home.socket()).unwrap().path()).unwrap()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.work.join(path)).unwrap()
    }

    pub fn daemon_pid(&self) -> Option<Pid> {
        let socket = UnixStream::connect(SocketAddress::new(&self.home.socket()).ok()?.path()).ok()?;
        let status = Client::over(socket).initialized().call("daemon/status", json!({}));
        Pid::from_raw(status["pid"].as_i64()? as i32)
    }

    /// Signals the daemon, and returns when it has gone.
    pub fn end_daemon(&self, signal: Signal) {
        kill_process(self.daemon_pid().expect("no daemon is running"), signal).unwrap();
        self.wait_for_no_daemon();
    }

    pub fn crash(&self) {
        self.end_daemon(Signal::KILL);
    }

    pub fn wait_for_no_daemon(&self) {
        fs::File::open(self.home.lock()).unwrap().lock().unwrap();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // The peer's credentials name even a daemon that no longer answers.
        #[cfg(target_os = "linux")]
        let daemon = SocketAddress::new(&self.home.socket()).ok().and_then(|address| {
            Some(rustix::net::sockopt::socket_peercred(UnixStream::connect(address.path()).ok()?).ok()?.pid)
        });
        #[cfg(not(target_os = "linux"))]
        let daemon = self.daemon_pid();
        if let Some(daemon) = daemon {
            let _ = kill_process(daemon, Signal::KILL);
            self.wait_for_no_daemon();
        }
    }
}
