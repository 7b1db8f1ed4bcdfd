//! Starting and ending commands, confined or not. A descendant that survives says so on the pipe.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal};
use threadkeep_sandbox::{Command, Confinement, LEVEL_VARIABLES, Session, Streams, raise_file_limit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::world::{World, finish, plain, read_until, role};

const STUBBORN: &str = r#"trap '' TERM
    (setsid bash -c '(sleep 60; echo survived) & echo ready; wait' &)
    sleep 60; echo survived"#;

#[tokio::test]
async fn stopping_or_dropping_a_child_leaves_no_descendant() {
    let w = World::new();
    for confinement in w.confinements() {
        let mut child = w.session.spawn(w.command(STUBBORN), &confinement).await.unwrap();
        read_until(&mut child, "ready\n").await;
        child.stop();
        assert_eq!(finish(child).await, (137, String::new()));

        let mut child = w.session.spawn(w.command(STUBBORN), &confinement).await.unwrap();
        read_until(&mut child, "ready\n").await;
        let mut output = child.stdout.take().unwrap();
        drop(child);
        assert_eq!(output.read(&mut [0; 16]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_command_can_inherit_one_more_descriptor() {
    let w = World::new();
    for confinement in w.confinements() {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let command = w.command(&format!("echo hello >&{}", theirs.as_raw_fd()));
        let child = w.session.spawn_inheriting(command, &confinement, Some(theirs.into())).await.unwrap();
        assert_eq!(finish(child).await, (0, String::new()));
        assert_eq!(std::io::read_to_string(ours).unwrap(), "hello\n");
    }
}

#[tokio::test]
async fn what_a_command_leaves_running_is_ended() {
    let w = World::new();
    for confinement in w.confinements() {
        let command = w.command("setsid bash -c 'sleep 60; echo survived' & exit 3");
        let mut child = w.session.spawn(command, &confinement).await.unwrap();
        assert!(child.wait().await.ended_leftovers);
        let (code, output) = finish(child).await;
        assert!(code == 3 && !output.contains("survived"), "{code} {output}");
    }
}

#[tokio::test]
async fn killing_the_daemon_leaves_no_descendant() {
    if role().is_some() {
        let w = World::new();
        let mut children = Vec::new();
        for confinement in w.confinements() {
            let command = Command { streams: Streams::Inherited, ..w.command(STUBBORN) };
            children.push(w.session.spawn(command, &confinement).await.unwrap());
        }
        return assert_eq!(children[0].wait().await.code, 0, "this process is killed first");
    }
    let w = World::new();
    let mut daemon = plain(&w.this_test("daemon"));
    daemon.envs(std::env::vars().filter(|(name, _)| LEVEL_VARIABLES.contains(&name.as_str())));
    let mut daemon = daemon.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(daemon.stdout.take().unwrap());
    let ready = (&mut output).lines().filter(|line| line.as_ref().unwrap().ends_with("ready"));
    assert_eq!(ready.take(w.confinements().len()).count(), w.confinements().len());
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    let mut rest = String::new();
    output.read_to_string(&mut rest).unwrap();
    assert!(!rest.contains("survived"));
}

#[tokio::test]
async fn killing_the_supervisor_ends_the_commands_group() {
    let w = World::new();
    let command = w.command("(sleep 60; echo survived) & echo $PPID; wait");
    let mut child = w.session.spawn(command, &Confinement::Escalated).await.unwrap();
    let supervisor = read_until(&mut child, "\n").await.trim().parse().unwrap();
    rustix::process::kill_process(Pid::from_raw(supervisor).unwrap(), Signal::KILL).unwrap();
    assert_eq!(finish(child).await, (137, String::new()));
}

#[tokio::test]
async fn streams_are_merged_apart_or_a_terminal() {
    let w = World::new();
    for confinement in w.confinements() {
        let spawn = async |script, streams| {
            w.session.spawn(Command { streams, ..w.command(script) }, &confinement).await.unwrap()
        };
        let child = spawn("echo 1; echo 2 >&2; cat; yes | head -n 1", Streams::Merged { stdin: false }).await;
        assert_eq!(finish(child).await, (0, "1\n2\ny\n".into()));

        let mut child = spawn("cat; echo 2 >&2", Streams::Apart { stdin: true }).await;
        child.stdin.take().unwrap().write_all(b"in").await.unwrap();
        assert_eq!(child.stderr.as_mut().unwrap().read_u8().await.unwrap(), b'2');
        assert_eq!(finish(child).await, (0, "in".into()));

        let script = "stty size < /dev/tty > /dev/stdout; exec cat";
        let mut child = spawn(script, Streams::Terminal { rows: 7, columns: 90 }).await;
        assert_eq!(read_until(&mut child, "\n").await, "7 90\r\n");
        child.stdin.as_mut().unwrap().write_all(b"x\n").await.unwrap();
        read_until(&mut child, "x\r\nx\r\n").await;
        child.stdin.as_mut().unwrap().write_all(b"\x03").await.unwrap();
        assert_eq!(finish(child).await.0, 130);
    }
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why() {
    let w = World::new();
    for confinement in w.confinements() {
        let check = async |command, expected: &str| {
            let error = w.session.spawn(command, &confinement).await.err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        };
        check(Command { argv: vec!["./absent".into()], ..w.command("") }, "cannot run ./absent: No such")
            .await;
        check(Command { argv: vec![], ..w.command("") }, "empty").await;
        check(Command { cwd: w.path("absent"), ..w.command("") }, "cannot enter").await;
        check(w.command("a\0b"), "NUL").await;
        check(w.command(&"#".repeat(8 << 20)), "in a file").await;
    }
}

#[tokio::test]
async fn many_sessions_run_at_once_and_commands_keep_the_original_file_limit() {
    const SESSIONS: usize = 60;
    let w = World::new();
    if role().is_none() {
        let mut daemon = plain(&w.this_test("daemon"));
        daemon.envs(std::env::vars().filter(|(name, _)| LEVEL_VARIABLES.contains(&name.as_str())));
        let output = daemon.output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let limit = Rlimit { current: Some(64), ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, limit).unwrap();
    raise_file_limit().unwrap();
    let confinement = w.confinements().pop().unwrap();
    let mut starts = tokio::task::JoinSet::new();
    for _ in 0..SESSIONS {
        let command = Command { streams: Streams::Merged { stdin: true }, ..w.command("read; ulimit -n") };
        let confinement = confinement.clone();
        starts.spawn(async move { Session::new().spawn(command, &confinement).await.unwrap() });
    }
    for mut child in starts.join_all().await {
        child.stdin = None;
        assert_eq!(finish(child).await, (0, "64\n".into()));
    }
}
