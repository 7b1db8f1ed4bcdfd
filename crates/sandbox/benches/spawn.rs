//! What the sandbox adds to `bash -c true`: `cargo bench -p threadkeep-sandbox`.

use std::io;
use std::time::{Duration, Instant};

use threadkeep_sandbox::{Command, Confinement, Policy, PolicySpec, Session, Streams, level};

const ROUNDS: usize = 300;

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (work, home) = (folder.path().join("work"), folder.path().join("home"));
    for name in [".ssh", ".threadkeep/outputs"] {
        std::fs::create_dir_all(home.join(name))?;
    }
    std::process::Command::new("git").args(["init", "-q"]).arg(&work).status()?;
    let spec = PolicySpec {
        cwd: work.clone(),
        temp_dirs: vec!["/tmp".into()],
        agent_home: home.join(".threadkeep"),
        user_home: Some(home),
        ..PolicySpec::default()
    };
    let began = Instant::now();
    println!("level {}, found in {:.2?}", level(), began.elapsed());

    let policy = Policy::new(spec.clone());
    let confined = Confinement::Policy(policy.clone());
    let session = Session::new();
    let run = async |session: &Session, confinement: &Confinement| {
        let argv = ["/bin/bash", "-c", "true"].map(Into::into).into();
        let streams = Streams::Merged { stdin: false };
        let command =
            Command { argv, cwd: work.clone(), env: [("SHELL".into(), "/bin/bash".into())].into(), streams };
        assert_eq!(session.spawn(command, confinement).await?.wait().await.code, 0);
        io::Result::Ok(())
    };
    let mut bare = std::process::Command::new("/bin/bash");
    bare.args(["-c", "true"]).env_clear().env("SHELL", "/bin/bash");

    // The cases take turns, so that a busy moment costs them all alike.
    let names = ["bare", "unconfined", "confined", "confined, a thread's first", "building a policy"];
    let mut times: [Vec<Duration>; 5] = Default::default();
    for _ in 0..ROUNDS {
        for (case, times) in times.iter_mut().enumerate() {
            // The kernel cleans up after the previous case.
            std::thread::sleep(Duration::from_millis(2));
            let began = Instant::now();
            match case {
                0 => drop(bare.output()?),
                1 => run(&session, &Confinement::Escalated).await?,
                2 => run(&session, &confined).await?,
                3 => run(&Session::new(), &confined).await?,
                _ => drop(Policy::new(spec.clone())),
            }
            times.push(began.elapsed());
        }
    }
    for (name, mut times) in names.into_iter().zip(times) {
        times.sort();
        println!("{name:28} median {:>9.2?}   fastest {:>9.2?}", times[ROUNDS / 2], times[0]);
    }

    threadkeep_sandbox::raise_file_limit()?;
    let began = Instant::now();
    let mut starts = tokio::task::JoinSet::new();
    for _ in 0..1000 {
        let (argv, streams) = (vec!["cat".into()], Streams::Merged { stdin: true });
        let command = Command { argv, cwd: work.clone(), env: Default::default(), streams };
        let confined = confined.clone();
        starts.spawn(async move { Session::new().spawn(command, &confined).await });
    }
    let children = starts.join_all().await.into_iter().collect::<io::Result<Vec<_>>>()?;
    println!("1,000 sessions running after {:.2?}", began.elapsed());
    for mut child in children {
        child.stdin = None;
        assert_eq!(child.wait().await.code, 0);
    }
    Ok(())
}
