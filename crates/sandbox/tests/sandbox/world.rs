//! A user's home, a repository and a temporary folder, for one test.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use threadkeep_sandbox::{
    Child, Command, Confinement, Grant, Level, Policy, PolicySpec, Session, Streams, level,
};
use tokio::io::AsyncReadExt;

const ROLE: &str = "SANDBOX_TEST_ROLE";

pub struct World {
    _folder: TempDir,
    pub root: PathBuf,
    pub spec: PolicySpec,
    pub grant: Grant,
    pub session: Session,
}

impl World {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home/.threadkeep", "home/.codex", "work", "tmp"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        let spec = PolicySpec {
            cwd: root.join("work"),
            temp_dirs: vec![root.join("tmp")],
            user_home: Some(root.join("home")),
            agent_home: root.join("home/.threadkeep"),
            codex_home: Some(root.join("home/.codex")),
            ..PolicySpec::default()
        };
        let world = Self { _folder: folder, root, spec, grant: Grant::default(), session: Session::new() };
        world.host("git init -q . && git commit -q --allow-empty -m first");
        world
    }

    /// Where nothing can confine, checks that a confined command is refused and gives `None`.
    pub async fn confining() -> Option<Self> {
        let world = Self::new();
        if level() > Level::None {
            return Some(world);
        }
        let refusal = world.session.spawn(world.command("touch ran"), &world.confined()).await.err().unwrap();
        assert!(refusal.to_string().contains("only with approval") && !world.path("work/ran").exists());
        None
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn policy(&self) -> Policy {
        Policy::new(self.spec.clone()).with(&self.grant).unwrap()
    }

    pub fn confined(&self) -> Confinement {
        Confinement::Policy(self.policy())
    }

    /// Every way that a command can run here.
    pub fn confinements(&self) -> Vec<Confinement> {
        [Confinement::Escalated].into_iter().chain((level() > Level::None).then(|| self.confined())).collect()
    }

    pub fn command(&self, script: &str) -> Command {
        let mut env = vec![("HOME", self.path("home").into()), ("ROOT", self.root.clone().into())];
        env.extend([("PATH", std::env::var_os("PATH").unwrap()), ("TMPDIR", self.path("tmp").into())]);
        for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
            env.push((name, "test".into()));
        }
        Command {
            argv: ["bash", "-c", script].map(Into::into).into(),
            cwd: self.spec.cwd.clone(),
            env: env.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            streams: Streams::Merged { stdin: false },
        }
    }

    /// Runs a script as the user would, outside the sandbox.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        let output = plain(&self.command(script)).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub async fn run(&self, command: Command) -> (i32, String) {
        finish(self.session.spawn(command, &self.confined()).await.unwrap()).await
    }

    pub async fn allows(&self, script: &str) -> String {
        let (code, output) = self.run(self.command(script)).await;
        assert_eq!(code, 0, "{script}: {output}");
        output
    }

    pub async fn refuses(&self, script: &str) {
        let (code, output) = self.run(self.command(script)).await;
        assert!(code != 0 && code != 127, "{script} gave {code}: {output}");
    }

    /// The calling test again, in a process where [`role`] gives `argument`.
    pub fn this_test(&self, argument: &str) -> Command {
        let mut command = self.command("");
        let (program, name) =
            (std::env::current_exe().unwrap(), std::thread::current().name().unwrap().into());
        command.argv = vec![program.into(), name, "--exact".into(), "--nocapture".into()];
        command.env.insert(ROLE.into(), argument.into());
        command
    }

    /// Runs the calling test's other role in the sandbox, where it must pass.
    pub async fn passes_inside(&self, argument: &str) {
        let (code, output) = self.run(self.this_test(argument)).await;
        assert!(code == 0 && output.contains("1 passed"), "{output}");
    }
}

pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

pub fn plain(command: &Command) -> std::process::Command {
    let mut plain = std::process::Command::new(&command.argv[0]);
    plain.args(&command.argv[1..]).current_dir(&command.cwd).env_clear().envs(&command.env);
    plain
}

pub async fn finish(mut child: Child) -> (i32, String) {
    let mut output = Vec::new();
    // A terminal ends with an error.
    let _ = child.stdout.take().unwrap().read_to_end(&mut output).await;
    (child.wait().await.code, String::from_utf8_lossy(&output).into())
}

pub async fn read_until(child: &mut Child, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(child.stdout.as_mut().unwrap().read_u8().await.expect(&text).into());
    }
    text
}

pub fn is_gone(path: impl AsRef<Path>) -> bool {
    path.as_ref().symlink_metadata().is_err()
}
