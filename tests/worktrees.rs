//! Threads in git worktrees of their own, and merging their work back.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{World, eventually};
use crate::scene::{Scene, assert_has, cli, list, make_pipe, printed, text};

const LINES: &str = "1\n2\n3\n4\n5\n";

/// Runs a script as the user, in the project, and returns what it printed.
fn sh(world: &World, script: &str) -> String {
    let mut sh = std::process::Command::new("sh");
    let git = "git() { command git -c user.name=u -c user.email=u@example.invalid \"$@\"; }";
    sh.args(["-ec", &format!("{git}; {script}")]).current_dir(&world.work).env("HOME", &world.user);
    let output = sh.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A project with one commit, which has `a`, `dir/b` and `run`, and ignores `.env` and `build/`.
fn project() -> World {
    let world = World::new();
    world.write("a", LINES);
    sh(
        &world,
        "mkdir dir; echo b > dir/b; echo x > run; printf '.env\\nbuild/\\n' > .gitignore; git add .; git commit -qm first",
    );
    world
}

fn apart(world: World) -> Scene {
    Scene::start(world, json!({"worktree": true}))
}

fn path_of(scene: &mut Scene) -> PathBuf {
    text(&scene.call("thread/read", json!({}))["thread"]["worktree"]["path"]).into()
}

fn merge(scene: &mut Scene) -> Value {
    scene.call("thread/worktree/merge", json!({}))
}

/// The names in one of a result's lists.
fn names(result: &Value, key: &str) -> Vec<String> {
    let name = |entry: &Value| text(&entry["path"]).rsplit("/work/").next().unwrap().to_owned();
    list(&result[key]).iter().map(name).collect()
}

#[test]
fn a_worktree_starts_as_the_project_is_and_only_the_threads_changes_come_back() {
    let world = project();
    let top = "worktree.include = ['.env']\nworktree.setup = 'cp .env made-by-setup'";
    world.configure(&format!("{top}\nsandbox_paths.hide = ['{}/private']", world.work.display()), "");
    sh(
        &world,
        "echo 6 >> a; echo s > staged; git add staged; git mv dir/b moved; ln -s a link; echo K > .env; mkdir build; touch build/o private",
    );
    let status = sh(&world, "git status --short");
    let mut scene = apart(world);
    let worktree = path_of(&mut scene);
    let mut found: Vec<_> =
        fs::read_dir(&worktree).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    found.sort();
    assert_eq!(found, [".env", ".git", ".gitignore", "a", "link", "made-by-setup", "moved", "run", "staged"]);
    assert_eq!(fs::read_to_string(worktree.join("link")).unwrap(), format!("{LINES}6\n"));

    scene.shell("sed -i s/2/two/ a; rm staged; chmod +x run; mkdir -p new/deep build; echo n > new/deep/n; touch build/x");
    assert_eq!(sh(&scene.world, "git status --short"), status);
    sh(&scene.world, "sed -i s/5/five/ a; rm link");
    let preview = scene.call("thread/worktree/merge", json!({"dryRun": true}));
    assert_eq!(names(&preview, "files"), ["a", "new", "new/deep", "new/deep/n", "run", "staged"]);
    assert_has(text(&preview["diff"]), &["--- a/a", "-2\n+two"]);
    assert!(!scene.has("new"));

    assert_eq!(merge(&mut scene)["files"], preview["files"]);
    assert_eq!(scene.world.read("a"), "1\ntwo\n3\n4\nfive\n6\n");
    assert!(scene.world.work.join("run").metadata().unwrap().permissions().mode() & 0o100 != 0);
    assert!(scene.has("new/deep/n") && !scene.has("staged") && !scene.has("link") && !scene.has("build/x"));
}

#[test]
fn a_conflict_changes_nothing_and_a_later_merge_brings_only_what_is_new() {
    let mut scene = apart(project());
    scene.shell("sed -i s/2/two/ a; touch new");
    scene.world.write("a", LINES.replace('2', "mine"));
    assert_eq!(names(&merge(&mut scene), "conflicts"), ["a"]);
    assert!(scene.world.read("a").contains("mine") && !scene.has("new"));

    scene.world.write("a", LINES);
    merge(&mut scene);
    fs::remove_file(scene.world.work.join("new")).unwrap();
    scene.shell("sed -i s/two/zwei/ a");
    assert_eq!(names(&merge(&mut scene), "files"), ["a"]);
    assert_eq!(scene.world.read("a"), LINES.replace('2', "zwei"));
    assert_each_extends_the_last(&scene.world.model.requests());
    assert_eq!(scene.prefix_breaks(), Vec::<String>::new());
}

#[test]
fn a_merge_is_taken_back_after_a_restart_and_the_work_is_then_unmerged_again() {
    let mut scene = apart(project());
    scene.shell("sed -i s/2/two/ a; rm -r dir run; echo file > dir; mkdir run; touch run/inner");
    assert_has(printed(&scene.world, &["merge"]), &["+two", "Merged."]);
    assert!(scene.world.read("dir") == "file\n" && scene.has("run/inner"));
    scene.crash();
    assert_has(printed(&scene.world, &["undo", "--yes"]), &["Takes back the merge", "Undone."]);
    assert_eq!(sh(&scene.world, "git status --short"), "");
    assert!(!cli(&scene.world, &["merge", "--undo"]).0);
    assert_eq!(list(&scene.call("thread/read", json!({"includeTurns": true}))["thread"]["turns"]).len(), 1);
    assert_has(scene.request("thread/delete", json!({})).to_string(), &["has not been merged"]);
    merge(&mut scene);
    assert!(scene.world.read("a").contains("two"));
}

#[test]
fn taking_a_merge_back_does_not_delete_the_last_copy_of_its_work() {
    let mut scene = apart(project());
    scene.shell("echo work > new");
    merge(&mut scene);
    for method in ["thread/archive", "thread/unarchive"] {
        scene.call(method, json!({}));
        assert_has(cli(&scene.world, &["merge", "--undo", &scene.thread]).1, &["the last copy"]);
    }
    assert!(scene.has("new"));
    printed(&scene.world, &["merge", "--undo", "--force", &scene.thread]);
    assert!(!scene.has("new"));
}

#[test]
fn a_file_keeps_the_line_ends_that_it_has_in_the_project() {
    let world = project();
    world.write("a", LINES.replace('\n', "\r\n"));
    sh(&world, "git config core.autocrlf input; git add a");
    let mut scene = apart(world);
    scene.shell("sed -i s/2/two/ a");
    merge(&mut scene);
    assert_eq!(scene.world.read("a"), "1\r\ntwo\r\n3\r\n4\r\n5\r\n");
}

#[test]
fn what_a_merge_cannot_carry_is_named_and_keeps_the_worktree() {
    let world = project();
    world.configure("checkpoints.max_file_bytes = 100", "");
    world.write("idle", [0; 200]);
    let mut scene = apart(world);
    scene.shell("seq 100 > large; git init -q inner");
    let worktree = path_of(&mut scene);
    assert_eq!(names(&merge(&mut scene), "conflicts"), ["large"]);
    fs::copy(worktree.join("large"), scene.world.work.join("large")).unwrap();
    let merged = merge(&mut scene);
    assert!(names(&merged, "conflicts").is_empty() && names(&merged, "skipped") == ["inner"]);
    scene.call("thread/archive", json!({}));
    scene.wait_for_warning("keeps its worktree");
    assert!(worktree.join("inner/.git").exists());
}

/// Adds the submodule `module`, which has a file.
fn add_submodule(world: &World) {
    sh(world, "git init -q module; (cd module; touch file; git add .; git commit -qm first)");
    sh(world, "git add module; git commit -qm second");
}

#[test]
fn the_user_and_the_model_are_told_which_repositories_a_worktree_lacks() {
    let world = project();
    add_submodule(&world);
    sh(&world, "git init -q dir/nested");
    let mut scene = apart(world);
    scene.wait_for_warning(r#""dir/nested", "module""#);
    scene.say("go");
    assert_has(scene.world.model.last_request().all_text(), &["worktree lacks", "dir/nested", "module"]);
    let worktree = path_of(&mut scene);
    scene.call("thread/archive", json!({}));
    assert!(!worktree.exists() && scene.has("module/file"));
}

#[test]
fn work_that_a_merge_leaves_out_is_named_each_time_and_keeps_the_worktree() {
    let cases = [
        ("echo new > .env", ".env"),
        ("git init -q build", "build"),
        ("mkdir -p results/1; echo work > results/1/table", "results"),
        ("echo work > private", "private"),
        ("touch module/new", "module"),
        ("rmdir module; echo work > module", "module"),
    ];
    for (script, name) in cases {
        let world = project();
        add_submodule(&world);
        world.write(".env", "old");
        sh(&world, "echo results/ >> .gitignore");
        let hide = format!("sandbox_paths.hide = ['{}/private']", world.work.display());
        world.configure(&format!("worktree.include = ['.env']\n{hide}"), "");
        let mut scene = apart(world);
        let worktree = path_of(&mut scene);
        scene.shell(&format!("{script}; touch merged"));
        for _ in 0..2 {
            assert_eq!(names(&merge(&mut scene), "skipped"), [name], "{script}");
        }
        scene.call("thread/archive", json!({}));
        assert!(scene.has("merged") && worktree.join(name).exists(), "{script}");
    }
}

#[test]
fn a_commit_that_a_checkout_has_left_keeps_the_worktree_until_a_ref_holds_it() {
    let cases = [
        ("git switch -qd HEAD~", true),
        ("git switch -qd HEAD~; git branch kept HEAD@{1}", false),
        ("git switch -qd HEAD~; git switch -qd HEAD@{1}; git commit -q --amend -m other", false),
        ("git reset -q --hard HEAD~", false),
    ];
    for (script, is_kept) in cases {
        let mut scene = apart(project());
        let worktree = path_of(&mut scene);
        let commit = "echo work > new; git add new; git commit -qm work";
        sh(&scene.world, &format!("cd '{}'; {commit}; {script}", worktree.display()));
        let skipped = merge(&mut scene)["skipped"].to_string();
        assert_eq!(skipped.contains("no branch holds"), is_kept, "{script}");
        scene.call("thread/archive", json!({}));
        assert_eq!(worktree.exists(), is_kept, "{script}");
    }
}

#[test]
fn a_builds_folder_and_ignored_files_that_hold_no_work_go_with_the_worktree() {
    let world = project();
    sh(&world, "echo data/ >> .gitignore");
    world.configure("worktree.setup = 'echo made > .env; mkdir data; touch data/seed'", "");
    let mut scene = apart(world);
    let worktree = path_of(&mut scene);
    scene.shell("mkdir build data/cache; touch build/output data/cache/x; echo copied > dir/.env");
    assert_eq!(names(&merge(&mut scene), "skipped"), ["dir/.env"]);
    scene.world.write("dir/.env", "copied\n");
    scene.call("thread/archive", json!({}));
    assert!(!worktree.exists());
}

#[test]
fn a_worktree_goes_with_its_last_thread_and_never_with_unmerged_work() {
    let mut scene = apart(project());
    let worktree = path_of(&mut scene);
    scene.shell("touch work");
    let (succeeded, output) = cli(&scene.world, &["threads", "delete", "--yes", &scene.thread]);
    assert!(!succeeded && output.contains("--discard-worktree") && worktree.join("work").exists());

    merge(&mut scene);
    scene.call("thread/archive", json!({}));
    assert!(!worktree.exists() && sh(&scene.world, "git worktree list").lines().count() == 1);
    scene.call("thread/unarchive", json!({}));
    assert_has(scene.shell("ls; touch more"), &["work"]);

    let fork = scene.call("thread/fork", json!({}))["thread"]["id"].take();
    scene.call("thread/delete", json!({}));
    assert!(worktree.join("more").exists());
    scene.editor.call("thread/delete", json!({"threadId": fork, "discardWorktree": true}));
    assert!(!worktree.parent().unwrap().exists() && !scene.has("more"));
    assert_eq!(fs::read_dir(scene.world.home.path().join("worktrees")).unwrap().count(), 0);
}

#[test]
fn it_is_listed_and_trusted_under_its_project_and_stays_in_its_worktree() {
    let world = project();
    let (work, dir) = (world.work.clone(), world.work.join("dir"));
    world.configure("", &format!("[projects.'{}']\ntrust_level = 'untrusted'", work.display()));
    let mut scene = Scene::start(world, json!({"worktree": true, "cwd": dir}));
    let worktree = path_of(&mut scene);
    assert_eq!(scene.call("thread/resume", json!({"cwd": dir}))["approvalPolicy"], "untrusted");
    scene.world.model.script([Step::shell("touch made")]);
    scene.turn_with(json!({"cwd": dir, "runtimeWorkspaceRoots": [work], "approvalPolicy": "never"}));
    assert!(worktree.join("dir/made").exists() && !scene.has("dir/made"));
    scene.shell(&format!("touch {}/escaped", work.display()));
    assert!(!scene.has("escaped"));

    scene.crash();
    let listed = scene.editor.call("thread/list", json!({"cwd": dir}))["data"][0].take();
    assert_eq!(
        (&listed["cwd"], &listed["worktree"]["project"]),
        (&json!(worktree.join("dir")), &json!(work))
    );
}

#[test]
fn a_thread_with_no_turn_is_listed_if_it_holds_a_worktree() {
    let mut scene = apart(project());
    assert_eq!(scene.editor.call("thread/list", json!({}))["data"][0]["id"], scene.thread);
}

#[test]
#[cfg(target_os = "linux")]
fn the_owner_of_a_worktree_ends_with_it() {
    let mut scene = apart(project());
    scene.shell("echo 6 >> a");
    let tasks = format!("/proc/{}/task", scene.editor.call("daemon/status", json!({}))["pid"]);
    let has_owner = || {
        let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        fs::read_dir(&tasks).unwrap().flatten().any(|task| name(task) == "workspace\n")
    };
    assert!(has_owner());
    scene.call("thread/delete", json!({"discardWorktree": true}));
    eventually("the owner has ended", || !has_owner());
}

#[test]
fn git_runs_no_hook_and_no_script_of_the_working_tree() {
    let world = project();
    let ran = world.user.join("ran");
    world.write("script", format!("#!/bin/sh\ntouch {}\ncat\n", ran.display()));
    sh(&world, "chmod +x script; cp script .git/hooks/post-checkout; git config core.fsmonitor ./script");
    sh(
        &world,
        "git config filter.own.clean ./script; echo '* filter=own' > .gitattributes; touch -d 2001-01-01 a",
    );
    let mut scene = apart(world);
    scene.shell("sed -i s/2/9/ a");
    merge(&mut scene);
    assert!(scene.world.read("a").contains('9') && !ran.exists());
}

#[test]
fn a_worktree_that_cannot_be_made_says_why_and_leaves_nothing() {
    let world = World::new();
    let mut editor = world.editor();
    editor.assert_refused("thread/start", json!({"worktree": true}), "has no commit yet");
    fs::create_dir(world.user.join(".git")).unwrap();
    editor.assert_refused(
        "thread/start",
        json!({"worktree": true, "cwd": world.user}),
        "needs a git repository",
    );
    editor.assert_refused("thread/start", json!({"worktree": true, "ephemeral": true}), "ephemeral");
    sh(&world, "git commit -qm first --allow-empty");
    world.configure("worktree.setup = 'touch ~/outside || echo CONFINED; exit 3'", "");
    editor.assert_refused("thread/start", json!({"worktree": true}), "CONFINED");
    assert_eq!(fs::read_dir(world.user.join(".local/share/threadkeep/worktrees")).unwrap().count(), 0);
    assert_eq!(sh(&world, "git worktree list").lines().count(), 1);
    assert_eq!(editor.call("thread/list", json!({}))["data"], json!([]));
}

/// How many there are of worktrees, of their bases, and of git's records of them.
fn traces(world: &World) -> [usize; 3] {
    let places =
        [world.user.join(".local/share/threadkeep"), world.home.path().to_owned(), world.work.join(".git")];
    places.map(|place| fs::read_dir(place.join("worktrees")).map_or(0, Iterator::count))
}

#[test]
fn a_worktree_that_a_kill_left_half_made_goes_once_its_git_has_ended() {
    let world = project();
    let gate = world.user.join("gate");
    make_pipe(&gate);
    let filter = format!("git config filter.slow.smudge 'cat {}; cat'", gate.display());
    sh(&world, &format!("mkdir -p .git/info; echo 'a filter=slow' > .git/info/attributes; {filter}"));
    let mut editor = world.editor();
    editor.send(json!({"id": "start", "method": "thread/start", "params": {"worktree": true}}));
    // This returns when the checkout has reached the filter, which then waits until it is closed.
    let gate = fs::File::options().write(true).open(gate).unwrap();
    world.crash();
    let _editor = world.editor();
    assert_eq!(traces(&world), [1; 3]);
    drop(gate);
    eventually("the worktree is gone", || traces(&world) == [0; 3]);
}

#[test]
fn a_worktree_that_a_crash_left_half_removed_is_never_taken_for_work() {
    // A power cut leaves git's record empty or full of zeros, and git then fails on it.
    for zeros in [0, 60] {
        let mut scene = apart(project());
        let worktree = path_of(&mut scene);
        scene.world.crash();
        let (work, unfinished) = (scene.world.work.clone(), scene.world.home.path().join("unfinished"));
        let marker = json!({"path": worktree, "origin": work, "project": work, "started_in": work});
        fs::write(unfinished.join(format!("{}.worktree", scene.thread)), marker.to_string()).unwrap();
        fs::remove_file(worktree.join("a")).unwrap();
        sh(
            &scene.world,
            &format!("for file in .git/worktrees/work/*dir; do head -c {zeros} /dev/zero > $file; done"),
        );
        scene.resume(&[]);
        assert_eq!(traces(&scene.world), [0; 3]);
        scene.shell("touch new");
        assert_eq!(names(&merge(&mut scene), "files"), ["new"]);
    }
}

#[test]
fn exec_works_apart_when_asked_to() {
    let world = project();
    world.model.script([Step::shell("touch made")]);
    assert_has(printed(&world, &["exec", "--worktree", "go"]), &["threadkeep merge"]);
    assert!(!world.work.join("made").exists());
    assert_has(cli(&world, &["exec", "resume", "--last", "--worktree", "go"]).1, &["for a new thread"]);
    printed(&world, &["merge"]);
    assert!(world.work.join("made").exists());
}

#[test]
fn a_turn_that_starts_beside_another_is_offered_a_worktree_once() {
    let mut scene = Scene::start(project(), json!({}));
    let gate = Gate::new();
    scene.begin([Step::reply([Part::wait(&gate)])]);
    scene.world.model.wait_for(1);
    let mut other = scene.world.editor();
    for params in [json!({"worktree": true}), json!({"sandbox": "read-only"}), json!({})] {
        assert!(other.params("warning").is_empty());
        let thread = other.thread(params);
        other.turn(&thread, "one");
        other.turn(&thread, "two");
    }
    let [warning] = other.params("warning")[..] else { panic!("{:?}", other.params("warning")) };
    assert_has(text(&warning["message"]), &[&scene.thread, "--worktree"]);
    gate.open();
}
