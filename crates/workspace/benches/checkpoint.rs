//! A checkpoint against `git status` in one tree: `cargo bench -p threadkeep-workspace --bench checkpoint`.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use threadkeep_sandbox::PolicySpec;
use threadkeep_store::{Append, Store};
use threadkeep_workspace::checkpoint::{ChangeSet, Checkpoints, Limits, Selection};
use threadkeep_workspace::{FileSearch, Options, Scope, TurnChanges, Workspaces};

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
    ["init -q", "add -A", "commit -qm files", "repack -qad", "status"]
        .iter()
        .try_for_each(|words| git(&work, words))?;

    let store = Store::open(home.join("store.db"))?;
    let first = Append { thread: THREAD.into(), entries: vec![Vec::new()], ..Append::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(store.append(first))?;
    let spec = PolicySpec {
        cwd: work.clone(),
        user_home: Some(home.into()),
        agent_home: home.join(".threadkeep"),
        ..PolicySpec::default()
    };
    let (scope, checkpoints) = (Scope::new(spec.clone()), Checkpoints::new(store.clone(), Limits::default()));
    let start = |max_watches| {
        let options = Options::new(Some(home.join("workspaces")), Arc::new(drop));
        Workspaces::new(checkpoints.clone(), Options { max_watches, ..options })
    };
    let turn = |workspaces: &Workspaces, work: &dyn Fn() -> std::io::Result<()>| -> Result<ChangeSet> {
        let turn = TurnChanges::new(checkpoints.clone(), THREAD, &spec.cwd);
        let command = threadkeep_workspace::Command {
            thread: Some(THREAD),
            scope: &scope,
            turn: Some(&turn),
            confinement: None,
            covers_repository: false,
        };
        let running = runtime.block_on(workspaces.begin(command))?;
        work()?;
        runtime.block_on(running.end());
        Ok(runtime.block_on(workspaces.finish_turn(&turn))?.changes)
    };
    let edit = |run: usize| (0..5).try_for_each(|n| fs::write(path(n * files / 5), run.to_string()));

    let workspaces = start(usize::MAX);
    measure("git status", 15, |_| git(&work, "status --porcelain"))?;
    measure("first command", 1, |_| turn(&workspaces, &|| Ok(())))?;
    measure("later command", 15, |_| turn(&workspaces, &|| Ok(())))?;
    measure("later command that edits 5 files", 15, |run| turn(&workspaces, &|| edit(run)))?;
    measure("file search", 15, |_| {
        Ok(runtime.block_on(
            workspaces.search_files(FileSearch { query: "file_1".into(), roots: vec![work.clone()] }),
        )?)
    })?;
    drop(workspaces);
    measure("first command after a restart", 5, |_| turn(&start(usize::MAX), &|| Ok(())))?;
    let workspaces = start(0);
    measure("later command with no watches", 15, |_| turn(&workspaces, &|| Ok(())))?;
    let changes = [turn(&workspaces, &|| fs::remove_dir_all(work.join("package_0")))?];
    measure(&format!("revert the deletion of {} files", files.min(500)), 1, |_| {
        let plan = checkpoints.plan_revert(&changes, &scope, &Selection::default())?;
        Ok(checkpoints.apply(checkpoints.stage(plan, THREAD)?)?)
    })?;
    Ok(())
}
