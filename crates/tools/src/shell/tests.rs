//! Real commands, confined wherever this machine can.

use std::time::Duration;

use tempfile::TempDir;
use threadkeep_config::Config;
use threadkeep_protocol::SandboxMode;
use threadkeep_sandbox::{Level, level};
use tokio_util::sync::CancellationToken;

use super::*;

const LONG: Duration = Duration::from_secs(120);

struct Bench {
    folder: TempDir,
    config: Config,
    session: Session,
}

impl Bench {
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
        Invocation { argv: script_argv(script, &env), cwd, env, confinement: Confinement::Policy(policy) }
    }

    fn spill(&self) -> PathBuf {
        self.config.home.join("outputs/thread/call")
    }

    fn limit(&self) -> OutputLimit {
        OutputLimit { budget: 1000, spill: Some(self.spill()) }
    }

    /// The outcome, and what was streamed.
    async fn run(&self, script: &str) -> (Outcome, String) {
        let (invocation, cancel, mut streamed) =
            (self.invocation(script), CancellationToken::new(), String::new());
        let outcome =
            run(&self.session, &invocation, LONG, self.limit(), &cancel, |text| streamed.push_str(text));
        (outcome.await.unwrap(), streamed)
    }

    async fn start(&self, jobs: &Jobs, script: &str, terminal: bool) -> Result<JobId, JobError> {
        jobs.start(&self.invocation(script), terminal, self.limit(), "item".into(), script.into()).await
    }
}

#[tokio::test]
async fn a_small_output_comes_whole_and_leaves_no_file() {
    let bench = Bench::new();
    let (outcome, streamed) = bench.run("cat; echo $PAGER; echo two >&2; exit 3").await;
    assert_eq!((outcome.exit_code, &*outcome.output, &*streamed), (3, "cat\ntwo\n", "cat\ntwo\n"));
    assert!(!outcome.denied && !outcome.ended_leftovers && !bench.spill().exists());
}

#[tokio::test]
async fn a_split_character_is_joined_and_other_bytes_are_replaced() {
    let bench = Bench::new();
    let invocation = bench
        .invocation(r"printf '\xff ok \xe2\x82'; until [ -e seen ]; do sleep 0.01; done; printf '\xac\xe2'");
    let seen = |_: &str| std::fs::write(invocation.cwd.join("seen"), "").unwrap();
    let outcome =
        run(&bench.session, &invocation, LONG, bench.limit(), &CancellationToken::new(), seen).await.unwrap();
    assert_eq!((&*outcome.output, outcome.total_bytes), ("\u{fffd} ok €\u{fffd}", 9));
}

#[tokio::test]
async fn what_is_left_out_can_be_read_from_inside_the_sandbox() {
    let bench = Bench::new();
    let (outcome, streamed) = bench.run("seq 10000").await;
    let note = format!(
        "[The middle of 48894 bytes of output is left out. All of it is in {}]",
        bench.spill().display()
    );
    assert!(outcome.output.starts_with("1\n2\n") && outcome.output.ends_with("9999\n10000\n"));
    assert!(outcome.output.contains(&note), "{}", outcome.output);
    assert_eq!(std::fs::read_to_string(bench.spill()).unwrap(), streamed);
    assert_eq!(bench.run(&format!("sed -n 5000p {:?}", bench.spill())).await.0.output, "5000\n");
}

#[tokio::test]
async fn a_flood_is_bounded_everywhere() {
    let bench = Bench::new();
    let (outcome, streamed) = bench.run("echo FIRST; yes line | head -c 40000000; echo LAST >&2").await;
    assert!(outcome.output.starts_with("FIRST\n") && outcome.output.ends_with("LAST\n"));
    assert!(outcome.output.len() < 1300 && outcome.output.contains("The first 32 MiB"));
    assert!(streamed.len() < (1 << 20) + 100 && streamed.ends_with("not streamed.]\n"));
    assert_eq!((outcome.total_bytes, bench.spill().metadata().unwrap().len()), (40_000_011, 32 << 20));
}

#[tokio::test]
async fn output_that_cannot_be_saved_still_has_its_ends() {
    let bench = Bench::new();
    std::fs::write(&bench.config.home, "").unwrap();
    let output = bench.run("seq 10000").await.0.output;
    assert!(output.contains("could not be saved") && output.ends_with("10000\n"), "{output}");
}

#[tokio::test]
async fn a_cancellation_keeps_the_output_and_a_timeout_ends_the_command() {
    let (bench, cancel) = (Bench::new(), CancellationToken::new());
    let invocation = bench.invocation("trap '' TERM; echo so far; sleep 600");
    let outcome =
        run(&bench.session, &invocation, LONG, bench.limit(), &cancel, |_| cancel.cancel()).await.unwrap();
    assert_eq!((outcome.cancelled, outcome.timed_out, &*outcome.output), (true, false, "so far\n"));

    let (cancel, short) = (CancellationToken::new(), Duration::from_millis(1));
    let outcome = run(&bench.session, &invocation, short, bench.limit(), &cancel, |_| {}).await.unwrap();
    assert!(outcome.timed_out && !outcome.cancelled && outcome.exit_code > 128);
}

#[tokio::test]
async fn a_child_that_keeps_the_pipe_does_not_hold_the_call() {
    let (outcome, _) = Bench::new().run("sleep 600 & echo hi").await;
    assert_eq!((outcome.exit_code, outcome.timed_out, &*outcome.output), (0, false, "hi\n"));
}

#[tokio::test]
async fn a_denial_is_recognized() {
    let bench = Bench::new();
    assert_eq!(bench.run("touch ../outside").await.0.denied, level() > Level::None);
    assert!(!bench.run("echo Permission denied").await.0.denied);
}

#[tokio::test]
async fn a_job_answers_its_input_and_ends_with_it() {
    let bench = Bench::new();
    let jobs = Jobs::new(bench.session.clone(), 0);
    for (terminal, expected) in [(false, "got a\n"), (true, "tty\ngot a\n")] {
        let script = "[ -t 0 ] && stty -echo && echo tty || echo; while read x; do echo got $x; done; exit 4";
        let id = bench.start(&jobs, script, terminal).await.unwrap();
        let mut output = jobs.wait(id, Until::Output, LONG).await.unwrap().output;
        assert_eq!(jobs.wait(id, Until::Exit, Duration::ZERO).await.unwrap().exit_code, None);
        jobs.write(id, "a\n", true).await.unwrap();
        let last = jobs.wait(id, Until::Exit, LONG).await.unwrap();
        output += &last.output;
        assert_eq!((output.trim_start(), last.exit_code), (expected, Some(4)));
        assert!(matches!(jobs.write(id, "b", false).await, Err(JobError::InputClosed(_))));
    }
}

#[tokio::test]
async fn jobs_are_listed_limited_and_stopped() {
    let bench = Bench::new();
    let jobs = Jobs::new(bench.session.clone(), 100);
    for id in 101..=116 {
        assert_eq!(bench.start(&jobs, "cat", false).await.unwrap(), id);
    }
    assert!(matches!(bench.start(&jobs, "cat", false).await, Err(JobError::TooMany)));
    jobs.stop(101).await.unwrap();
    assert_eq!(jobs.wait(101, Until::Output, LONG).await.unwrap().exit_code, Some(143));
    assert_eq!((jobs.list().len(), jobs.list()[0].id), (15, 102));
    assert!(matches!(jobs.stop(7).await, Err(JobError::Unknown(7))));
    jobs.stop_all().await;
    assert!(jobs.list().is_empty());
}

#[tokio::test]
async fn dropping_the_jobs_ends_them() {
    let bench = Bench::new();
    let jobs = Jobs::new(bench.session.clone(), 0);
    bench.run("mkfifo pipe").await;
    let pipe = bench.folder.path().join("work/pipe");
    let held = tokio::task::spawn_blocking(|| std::fs::read_to_string(pipe).unwrap());
    let id = bench.start(&jobs, "exec 3> pipe; echo open; sleep 60; echo survived >&3", false).await.unwrap();
    jobs.wait(id, Until::Output, LONG).await.unwrap();
    drop(jobs);
    assert_eq!(held.await.unwrap(), "");
}

#[test]
fn a_credential_store_is_hidden_where_a_variable_moved_it() {
    let mut bench = Bench::new();
    let root = bench.folder.path().canonicalize().unwrap();
    bench.config.env = Env::from_iter([("GNUPGHOME", root.join("keys")), ("CARGO_HOME", root.join("cargo"))]);
    let policy = policy_for(&bench.config, &bench.config.sandbox_policy(SandboxMode::ReadOnly), &root);
    let readable =
        ["keys/a", "cargo/credentials.toml", "cargo/bin"].map(|it| policy.check_read(&root.join(it)).is_ok());
    assert_eq!(readable, [false, false, true]);
}
