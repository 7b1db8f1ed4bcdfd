//! Real commands, confined wherever this machine can.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use threadkeep_config::Config;
use threadkeep_protocol::SandboxMode;
use threadkeep_sandbox::{Level, level};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::secrets::SecretFinder;

const LONG: Duration = Duration::from_secs(120);

struct World {
    folder: TempDir,
    config: Config,
    session: Session,
}

impl World {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.home = folder.path().join("home");
        config.env = Env::from_iter(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        config.sandbox_workspace_write.exclude_slash_tmp = true;
        std::fs::create_dir(folder.path().join("work")).unwrap();
        Self { folder, config, session: Session::new() }
    }

    fn invocation(&self, script: &str) -> Invocation {
        let (cwd, env) = (self.folder.path().join("work"), self.config.env.clone());
        let mode =
            if level() == Level::None { SandboxMode::DangerFullAccess } else { SandboxMode::WorkspaceWrite };
        let policy = policy_for(&self.config, &self.config.sandbox_policy(mode), &cwd);
        Invocation::script(script, cwd, env, Confinement::Policy(policy))
    }

    fn saved_file(&self) -> PathBuf {
        self.config.home.join("outputs/thread/call")
    }

    fn options(&self) -> OutputOptions {
        let policy =
            policy_for(&self.config, &self.config.sandbox_policy(SandboxMode::ReadOnly), self.folder.path());
        let secrets = SecretFinder::default().refresh(&self.config, &self.config.env, &policy);
        OutputOptions { budget: 1000, file: Some(self.saved_file()), secrets }
    }

    /// The outcome, and what was streamed.
    async fn run(&self, script: &str) -> (CommandResult, String) {
        let (invocation, cancel, mut streamed) =
            (self.invocation(script), CancellationToken::new(), String::new());
        let outcome =
            run(&self.session, invocation, LONG, self.options(), &cancel, |text| streamed.push_str(text));
        (outcome.await.unwrap(), streamed)
    }

    async fn start(&self, jobs: &Jobs, script: &str, terminal: bool) -> Result<JobId, JobError> {
        jobs.start(self.invocation(script), terminal, self.options(), "item".into(), script.into()).await
    }
}

#[tokio::test]
async fn a_small_output_comes_whole_and_leaves_no_file() {
    let world = World::new();
    let (outcome, streamed) = world.run("cat; echo $PAGER; echo two >&2; exit 3").await;
    assert_eq!((outcome.exit_code, &*outcome.output.text, &*streamed), (3, "cat\ntwo\n", "cat\ntwo\n"));
    assert!(!outcome.denied && !outcome.ended_leftovers && !world.saved_file().exists());
}

#[tokio::test]
async fn a_split_character_is_joined_and_other_bytes_are_replaced() {
    let world = World::new();
    let invocation = world
        .invocation(r"printf '\xff ok \xe2\x82'; until [ -e seen ]; do sleep 0.01; done; printf '\xac\xe2'");
    let seen = |_: &str| std::fs::write(world.folder.path().join("work/seen"), "").unwrap();
    let outcome = run(&world.session, invocation, LONG, world.options(), &CancellationToken::new(), seen)
        .await
        .unwrap();
    assert_eq!(outcome.output.text, "\u{fffd} ok €\u{fffd}");
}

#[tokio::test]
async fn what_is_left_out_can_be_read_from_inside_the_sandbox() {
    let world = World::new();
    let (outcome, streamed) = world.run("seq 10000").await;
    let note = format!(
        "[Of 48894 bytes of output, lines 153 to 9901 are left out. All of it is in {}]",
        world.saved_file().display()
    );
    assert!(outcome.output.text.starts_with("1\n2\n") && outcome.output.text.ends_with("9999\n10000\n"));
    assert!(outcome.output.text.contains(&note), "{}", outcome.output.text);
    assert_eq!(std::fs::read_to_string(world.saved_file()).unwrap(), streamed);
    assert_eq!(world.run(&format!("sed -n 5000p {:?}", world.saved_file())).await.0.output.text, "5000\n");
}

#[tokio::test]
async fn a_flood_is_bounded_everywhere() {
    let world = World::new();
    let (outcome, streamed) = world.run("echo FIRST; yes line | head -c 40000000; echo LAST >&2").await;
    assert!(outcome.output.text.starts_with("FIRST\n") && outcome.output.text.ends_with("LAST\n"));
    assert!(outcome.output.text.len() < 1300 && outcome.output.text.contains("The first 32 MiB"));
    assert!(streamed.len() < (1 << 20) + 100 && streamed.ends_with("not streamed.]\n"));
    assert_eq!(world.saved_file().metadata().unwrap().len(), 32 << 20);
}

#[tokio::test]
async fn output_that_cannot_be_saved_still_has_its_ends() {
    let world = World::new();
    std::fs::write(&world.config.home, "").unwrap();
    let output = world.run("seq 10000").await.0.output.text;
    assert!(output.contains("could not be saved") && output.ends_with("10000\n"), "{output}");
}

#[tokio::test]
async fn a_cancellation_keeps_the_output_and_a_timeout_ends_the_command() {
    let (world, cancel) = (World::new(), CancellationToken::new());
    let script = "trap '' TERM; echo so far; sleep 600";
    let invocation = world.invocation(script);
    let outcome =
        run(&world.session, invocation, LONG, world.options(), &cancel, |_| cancel.cancel()).await.unwrap();
    assert_eq!((outcome.ending, &*outcome.output.text), (Ending::Cancelled, "so far\n"));

    let (cancel, short) = (CancellationToken::new(), Duration::from_millis(1));
    let outcome =
        run(&world.session, world.invocation(script), short, world.options(), &cancel, |_| {}).await.unwrap();
    assert!(outcome.ending == Ending::TimedOut && outcome.exit_code > 128);
}

#[tokio::test]
async fn a_child_that_keeps_the_pipe_does_not_hold_the_call() {
    let (outcome, _) = World::new().run("sleep 600 & echo hi").await;
    assert_eq!((outcome.exit_code, outcome.ending, &*outcome.output.text), (0, Ending::Exited, "hi\n"));
}

#[tokio::test]
async fn a_denial_is_recognized() {
    let world = World::new();
    for script in ["touch ../outside", "touch ../outside 2>&1 | tail -1", "echo > ../outside; true"] {
        assert_eq!(world.run(script).await.0.denied, level() > Level::None, "{script}");
    }
    for script in
        ["echo Permission denied", r#"echo 'fail("open: permission denied")'"#, "echo numberOfSteps; false"]
    {
        assert!(!world.run(script).await.0.denied, "{script}");
    }
}

#[tokio::test]
async fn a_job_answers_its_input_and_ends_with_it() {
    let world = World::new();
    let jobs = Jobs::new(world.session.clone(), 0);
    for (terminal, expected) in [(false, "got a\n"), (true, "tty\ngot a\n")] {
        let script = "[ -t 0 ] && stty -echo && echo tty || echo; while read x; do echo got $x; done; exit 4";
        let id = world.start(&jobs, script, terminal).await.unwrap();
        let mut output = jobs.wait(id, Until::Output, LONG).await.unwrap().output.text;
        assert_eq!(jobs.wait(id, Until::Exit, Duration::ZERO).await.unwrap().exit_code, None);
        jobs.write(id, "a\n", true).await.unwrap();
        let last = jobs.wait(id, Until::Exit, LONG).await.unwrap();
        output += &last.output.text;
        assert_eq!((output.trim_start(), last.exit_code), (expected, Some(4)));
        assert!(matches!(jobs.write(id, "b", false).await, Err(JobError::InputClosed(_))));
    }
}

#[tokio::test]
async fn jobs_are_listed_limited_and_stopped() {
    let world = World::new();
    let jobs = Jobs::new(world.session.clone(), 100);
    for id in 101..=116 {
        assert_eq!(world.start(&jobs, "cat", false).await.unwrap(), id);
    }
    assert!(matches!(world.start(&jobs, "cat", false).await, Err(JobError::TooMany)));
    jobs.stop(101).await.unwrap();
    assert_eq!(jobs.wait(101, Until::Output, LONG).await.unwrap().exit_code, Some(143));
    assert_eq!((jobs.list().len(), jobs.list()[0].id), (15, 102));
    assert!(matches!(jobs.stop(7).await, Err(JobError::Unknown(7))));
    jobs.stop_all().await;
    assert!(jobs.list().is_empty());
}

#[tokio::test]
async fn dropping_the_jobs_ends_them() {
    let world = World::new();
    let jobs = Jobs::new(world.session.clone(), 0);
    world.run("mkfifo pipe").await;
    let pipe = world.folder.path().join("work/pipe");
    let held = tokio::task::spawn_blocking(|| std::fs::read_to_string(pipe).unwrap());
    let id = world.start(&jobs, "exec 3> pipe; echo open; sleep 60; echo survived >&3", false).await.unwrap();
    jobs.wait(id, Until::Output, LONG).await.unwrap();
    drop(jobs);
    assert_eq!(held.await.unwrap(), "");
}

#[test]
fn a_credential_store_is_hidden_where_a_variable_moved_it() {
    let mut world = World::new();
    let root = world.folder.path().canonicalize().unwrap();
    world.config.env = Env::from_iter([("GNUPGHOME", root.join("keys")), ("CARGO_HOME", root.join("cargo"))]);
    let policy = policy_for(&world.config, &world.config.sandbox_policy(SandboxMode::ReadOnly), &root);
    let readable =
        ["keys/a", "cargo/credentials.toml", "cargo/bin"].map(|it| policy.check_read(&root.join(it)).is_ok());
    assert_eq!(readable, [false, false, true]);
}

#[tokio::test]
async fn colours_reach_clients_and_secrets_reach_nobody() {
    let mut world = World::new();
    world.config.env = Env::from_iter([("PATH", "/usr/bin:/bin"), ("API_KEY", "key-12345678")]);
    let (result, streamed) = world.run(r"printf '\033[31mred\033[0m\n'").await;
    assert_eq!((&*result.output.text, result.output.coloured), ("red\n", Some(streamed)));

    let (result, streamed) = world.run("printf key-1234; sleep 0.1; echo 5678; seq 1000").await;
    for text in [result.output.text, streamed, std::fs::read_to_string(world.saved_file()).unwrap()] {
        assert!(text.starts_with("[masked:API_KEY]\n1\n"), "{text}");
    }
    let (result, _) = world.run("echo $API_KEY | grep --color=always key").await;
    assert_eq!((&*result.output.text, result.output.coloured), ("[masked:API_KEY]\n", None));
}

#[tokio::test]
async fn a_wait_for_a_pattern_sees_the_jobs_first_words_but_no_older_answer() {
    let world = World::new();
    let jobs = Jobs::new(world.session.clone(), 0);
    let id = world
        .start(&jobs, "echo 'ready (1)'; while read x; do echo noise; printf 'got %s' $x; done", false)
        .await
        .unwrap();
    let wait =
        async |pattern: &str, timeout| jobs.wait(id, Until::Pattern(pattern.into()), timeout).await.unwrap();
    assert_eq!(jobs.wait(id, Until::Output, LONG).await.unwrap().output.text, "ready (1)\n");
    assert!(wait("ready (1)", LONG).await.is_met);
    assert!(!wait("ready", Duration::from_millis(10)).await.is_met);
    jobs.write(id, "42\n", false).await.unwrap();
    assert_eq!(wait(r"^got \d+", LONG).await.output.text, "noise\ngot 42");
    jobs.write(id, "", true).await.unwrap();
    let last = wait("never (", LONG).await;
    assert_eq!((last.is_met, last.exit_code), (false, Some(0)));
}

#[tokio::test]
async fn a_script_hands_its_patches_over_and_gets_their_status() {
    let world = World::new();
    let mut invocation = world.invocation(
        "mkdir d; cd d; echo one | apply_patch; sh -c 'env apply_patch two' || echo failed; apply_patch three",
    );
    let programs = world.config.home.join("outputs/bin");
    install_apply_patch(&programs).unwrap();
    let mut channel = invocation.offer_apply_patch(&programs).unwrap();
    let serve = async move {
        for (text, succeeded) in [("one", true), ("two", false)] {
            let request = channel.next_request().await.unwrap().unwrap();
            assert!(request.text == text && request.folder.ends_with("work/d"), "{request:?}");
            channel.reply(succeeded, text).await.unwrap();
        }
    };
    let cancel = CancellationToken::new();
    let (result, ()) =
        tokio::join!(run(&world.session, invocation, LONG, world.options(), &cancel, |_| {}), serve);
    let result = result.unwrap();
    assert!(result.output.text.starts_with("one\ntwo\nfailed\napply_patch: not applied"), "{result:?}");
    assert_eq!(result.exit_code, 1);
}

async fn login_shell(world: &World, shells: &LoginShells, path: &str) -> (Env, Arc<LoginShell>) {
    let home = world.folder.path().to_str().unwrap();
    let shell = shell_path(&world.config.env);
    let client = Env::from_iter([("HOME", home), ("SHELL", &shell), ("PATH", path), ("BOTH", "client")]);
    let login = shells.capture(&client).wait().await;
    (login.environment(&client), login)
}

#[tokio::test]
async fn the_login_shell_adds_variables_and_functions_once() {
    let mut world = World::new();
    let profile = "echo Welcome; echo >> ~/runs; export PATH=/nvm:/usr/bin:/bin BOTH=login ONLY='a\nb'
        helper() { echo using $1; }; manager() { helper $2; }; ls() { echo mine; }; unused() { :; }";
    std::fs::write(world.folder.path().join(".profile"), profile).unwrap();
    let shells = LoginShells::default();
    login_shell(&world, &shells, "/direnv:/usr/bin:/snap/bin").await;
    let (env, login) = login_shell(&world, &shells, "/direnv:/usr/bin:/snap/bin").await;
    assert_eq!(std::fs::read_to_string(world.folder.path().join("runs")).unwrap(), "\n");
    let values = ["PATH", "BOTH", "ONLY"].map(|name| env.get(name).unwrap());
    assert_eq!(values, ["/direnv:/nvm:/usr/bin:/bin:/snap/bin", "client", "a\nb"]);

    world.config.env = env;
    let script = "manager use 22; ls; env | grep -c THREADKEEP_'DEFINE'; echo line $LINENO";
    let mut invocation = world.invocation(script);
    assert_eq!(login.functions_for(script).len(), 2);
    invocation.define(login.functions_for(script));
    let result =
        run(&world.session, invocation, LONG, world.options(), &CancellationToken::new(), |_| {}).await;
    assert_eq!(result.unwrap().output.text, "using 22\n0\nline 1\n");
}

#[tokio::test]
async fn a_login_shell_that_fails_or_hangs_leaves_the_clients_environment() {
    for profile in ["exit 1", "export PATH=/nvm:$PATH; sleep 600"] {
        let world = World::new();
        std::fs::write(world.folder.path().join(".profile"), profile).unwrap();
        let (env, _) = login_shell(&world, &LoginShells::default(), "/usr/bin:/bin").await;
        assert_eq!(env.get("PATH"), Some("/usr/bin:/bin"));
    }
}
