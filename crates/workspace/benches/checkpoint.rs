//! A checkpoint against `git status` in one tree: `cargo bench -p threadkeep-workspace --bench checkpoint`.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use threadkeep_sandbox::PolicySpec;
use threadkeep_store::{Append, Store};
use threadkeep_workspace::checkpoint::{Checkpoints, Limits, Scope};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const THREAD: &str = "thread";

fn main() -> Result {
    for files in [5, 50_000] {
        println!("A repository of {files} files of 2 kB");
        run(&tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.path().canonicalize()?, files)?;
    }
    Ok(())
}

/// Prints the median.
fn measure<T>(what: &str, runs: usize, mut work: impl FnMut(usize) -> Result<T>) -> Result {
    let mut times = Vec::new();
    for run in 0..runs {
        let start = Instant::now();
        work(run)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("  {what:44}{:10.3} ms", times[runs / 2].as_secs_f64() * 1000.0);
    Ok(())
}

fn git(work: &Path, words: &str) -> Result {
    let settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"];
    let output = Command::new("git").args(settings).args(words.split(' ')).current_dir(work).output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

fn run(home: &Path, files: usize) -> Result {
    let work = home.join("work");
    let path = |n: usize| work.join(format!("package_{}/module_{}/file_{n}.rs", n / 500, n / 20));
    for n in 0..files {
        fs::create_dir_all(path(n).with_file_name(""))?;
        fs::write(
            path(n),
            (0..50).map(|line| format!("    let value_{line} = compute({n}, &state);\n")).collect::<String>(),
        )?;
    }
    fs::write(work.join(".gitignore"), "/target\n*.log\nnode_modules/\n.env*\n")?;
    // Git reads again every file that is as new as its index.
    std::thread::sleep(Duration::from_millis(1100));
    ["init -q", "add -A", "commit -qm files", "status"].iter().try_for_each(|words| git(&work, words))?;

    let store = Store::open(home.join("store.db"))?;
    let first = Append { thread: THREAD.into(), entries: vec![Vec::new()], ..Append::default() };
    tokio::runtime::Builder::new_current_thread().build()?.block_on(store.append(first))?;
    let spec = PolicySpec {
        cwd: work.clone(),
        user_home: Some(home.into()),
        agent_home: home.join(".threadkeep"),
        ..PolicySpec::default()
    };
    let (scope, checkpoints) = (Scope::new(spec.clone()), Checkpoints::new(store.clone(), Limits::default()));
    let edit = |run: usize| (0..5).try_for_each(|n| fs::write(path(n * files / 5), run.to_string()));

    measure("a thread's scope", 15, |_| Ok(Scope::new(spec.clone())))?;
    measure("first checkpoint", 1, |_| Ok(checkpoints.take(&scope, THREAD)?))?;
    measure("git status", 15, |_| git(&work, "status --porcelain"))?;
    measure("later checkpoint", 15, |_| Ok(checkpoints.take(&scope, THREAD)?))?;
    measure("later checkpoint, 5 files edited", 15, |run| {
        Ok(edit(run).map(|()| checkpoints.take(&scope, THREAD))??)
    })?;
    measure("first checkpoint after a restart", 5, |_| {
        checkpoints.forget(THREAD);
        Ok(checkpoints.take(&scope, THREAD)?)
    })?;
    let checkpoint = checkpoints.take(&scope, THREAD)?;
    fs::remove_dir_all(work.join("package_0"))?;
    let changes = [checkpoints.changes(&checkpoint)?];
    measure(&format!("revert the deletion of {} files", files.min(500)), 1, |_| {
        Ok(checkpoints.apply(checkpoints.stage(checkpoints.plan_revert(&changes, &scope)?, THREAD)?)?)
    })?;
    println!("  {:44}{:10.3} MB", "stored", store.sizes()?.file_bytes as f64 / 1e6);
    Ok(())
}
