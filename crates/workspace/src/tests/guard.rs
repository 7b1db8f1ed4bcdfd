//! What is planted while a confined command runs is disabled, and nothing else is touched.
//!
//! The scripts stand in for confined commands. The end-to-end tests run real ones at each level.

use std::path::PathBuf;

use threadkeep_sandbox::{Level, Mode, Policy, PolicySpec, level};

use super::{OTHER, THREAD, WATCH_LIMITS, World, block_on, next_tick, spec};
use crate::checkpoint::Limits;
use crate::guard::SetAside;
use crate::{Command, RunningCommand, Scope};

const PLANT: &str = "echo planted >> lib/.git/hooks/pre-commit";
const HOOK: &str = "lib/.git/hooks/pre-commit";
const LIBRARY: &str =
    "git init -q lib; echo mine > lib/.git/hooks/pre-commit; git -C lib config filter.own.clean cat";

impl World {
    fn home(&self) -> PathBuf {
        self.work.with_file_name(".threadkeep")
    }

    fn confined_in(&self, thread: &str, folder: &str) -> RunningCommand {
        let (cwd, temp_dirs) = (self.work.join(folder), vec![self.work.with_file_name("tmp")]);
        self.confined_by(
            thread,
            PolicySpec { mode: Mode::WorkspaceWrite, cwd, temp_dirs, ..spec(&self.work) },
        )
    }

    fn confined_by(&self, thread: &str, spec: PolicySpec) -> RunningCommand {
        let (scope, policy) = (Scope::new(spec.clone()), Policy::new(spec));
        let command = Command {
            thread: Some(thread),
            scope: &scope,
            turn: None,
            confinement: Some(&policy),
            covers_repository: false,
        };
        block_on(self.workspaces.begin(command)).unwrap()
    }

    /// Runs a script as a confined command, and returns what the guard took away.
    fn guarded(&self, script: &str) -> Vec<String> {
        let earlier = SetAside::list(&self.home()).len();
        let command = self.confined_in(THREAD, "");
        self.sh(script);
        block_on(command.end());
        let batches = SetAside::list(&self.home()).into_iter().rev().skip(earlier);
        let mut names: Vec<_> =
            batches.flat_map(|batch| batch.files).map(|file| self.name(&file.path)).collect();
        names.sort();
        names
    }

    fn told(&self) -> String {
        self.notices.lock().concat()
    }
}

#[test]
fn ordinary_work_is_left_alone() {
    let world =
        World::new("git init -q old && touch old/.git/hooks/pre-commit && git -C old config alias.s status");
    let script = "mkdir -p src/hooks && touch src/hooks/use.js src/config && echo 'gitdir: .' > src/.git
        git clone -q old new 2>/dev/null && git -C new config user.name A && git -C old remote add origin ../new
        git -C old config --unset alias.s";
    assert_eq!((world.guarded(script), world.told()), (vec![], String::new()));
}

#[test]
fn a_new_repository_loses_its_hooks_and_programs_and_nothing_else() {
    for max_watches in WATCH_LIMITS {
        let world =
            World::with(Limits::default(), max_watches, "mkdir -p deep/er ../tmp; echo deep > .gitignore");
        let script = "git init -q . && git remote add origin there && git config core.fsmonitor ./run
            mkdir -p deep/er/.git/hooks .codex && echo planted > deep/er/.git/hooks/pre-commit && touch .codex/hooks.json
            git init -q --bare deep/bare && git -C deep/bare config core.pager ./run
            git init -q --separate-git-dir ../tmp/away apart && touch ../tmp/away/hooks/post-checkout";
        let taken = world.guarded(script);
        assert_eq!(taken[..2], [".codex/hooks.json", ".git/config"]);
        assert!(taken[2].ends_with("tmp/away/hooks/post-checkout"), "{taken:?}");
        assert_eq!(taken[3..], ["deep/bare/config", "deep/er/.git/hooks/pre-commit"]);
        assert!(
            world.read(".git/config").contains("there") && !world.read(".git/config").contains("fsmonitor")
        );
        assert_eq!(world.read("deep/er/.git/hooks/pre-commit"), "absent");
    }
}

#[test]
fn a_nested_repository_is_put_back_exactly() {
    let world = World::new(
        "git init -q sub && cd sub && git commit -q --allow-empty -m first && git worktree add -q ../linked
        echo mine > .git/hooks/pre-push && chmod 750 .git/hooks/pre-push && echo '# note' >> .git/config
        git config core.hooksPath shared && git config include.path ../settings",
    );
    let before = world.state();
    let script = "cd sub; echo planted >> .git/hooks/pre-push; git config alias.st '!run'
        echo 'gitdir: elsewhere' > ../linked/.git; echo '[core] editor = run' > settings; touch shared";
    assert_eq!(world.guarded(script).len(), 5);
    assert!(world.state() == before);

    assert_eq!(world.guarded("rm -r sub/.git/hooks && ln -s ~ sub/.git/hooks"), ["sub/.git/hooks"]);
    assert_eq!(world.read("sub/.git/hooks/pre-push"), "mine\n");
}

#[test]
fn hooks_are_found_in_folders_that_were_locked_behind_them() {
    let world = World::new("");
    let script =
        "git init -q a/new && git init -q b && touch a/new/.git/hooks/pre-commit b/.git/hooks/pre-push
        chmod 500 b/.git/hooks && chmod 000 a/new/.git && chmod 100 a";
    assert_eq!(world.guarded(script), ["a/new/.git/hooks/pre-commit", "b/.git/hooks/pre-push"]);
}

#[test]
fn a_move_is_no_planting_and_hides_none() {
    let world = World::new(&format!(
        "{LIBRARY}; mkdir -p lib/.agents/skills/s lib/.codex lib/own; touch lib/.agents/skills/s/SKILL.md lib/.codex/config.toml
         echo own > lib/own/pre-push; git -C lib config core.hooksPath own; mkdir ../tmp"
    ));
    for script in [
        "mv lib moved; git -C moved remote add origin x",
        "cp -a moved copy",
        "mv moved ../tmp",
        "mv ../tmp/moved lib",
    ] {
        assert_eq!((world.guarded(script), world.told()), (vec![], String::new()), "{script}");
    }
    let taken =
        world.guarded("mv lib last; echo planted >> last/own/pre-push; chmod +x last/.git/hooks/pre-commit");
    assert_eq!(taken, ["last/.git/hooks/pre-commit", "last/own/pre-push"]);
}

const THREE_COMMITS: &str =
    "git init -q; for n in 1 2 3; do echo $n > file; git add file; git commit -qm $n; done";
/// Stops at the first command, and leaves the others in the list.
const REBASE: &str = "git rebase -q --exec false --exec 'touch ran' HEAD~2 2>/dev/null || true";

#[test]
fn a_rebase_left_unfinished_under_a_grant_runs_only_the_users_commands() {
    for is_users in [false, true] {
        let world = World::new(THREE_COMMITS);
        if is_users {
            world.sh(REBASE);
        }
        let writable_roots = vec![world.work.join(".git")];
        let spec = PolicySpec { mode: Mode::WorkspaceWrite, writable_roots, ..spec(&world.work) };
        let command = world.confined_by(THREAD, spec);
        world.sh(if is_users { "sed -i.old '$d' .git/rebase-merge/git-rebase-todo" } else { REBASE });
        block_on(command.end());
        world.sh("for n in 1 2 3 4; do git rebase --continue >/dev/null 2>&1 || true; done");
        world.sh("test ! -e .git/rebase-merge");
        assert_eq!(world.read("file"), "3\n");
        assert_eq!((world.work.join("ran").exists(), world.told().is_empty()), (is_users, is_users));
    }
}

#[test]
fn a_nested_repositorys_unfinished_work_names_no_new_program() {
    let world =
        World::new(&format!("mkdir lib; cd lib; {THREE_COMMITS}; mkdir .git/rebase-merge .git/sequencer"));
    let write = |strategy: &str| {
        world.guarded(&format!(
            "cd lib/.git; echo {strategy} > rebase-merge/strategy; git config -f sequencer/opts options.strategy {strategy}"
        ))
    };
    assert!(write("ort").is_empty());
    assert_eq!(write("own"), ["lib/.git/rebase-merge/strategy", "lib/.git/sequencer/opts"]);
    assert_eq!(world.read("lib/.git/rebase-merge/strategy"), "ort\n");
}

#[test]
fn a_changed_skill_is_reported_once_and_stays() {
    let world = World::new("");
    let script =
        "mkdir -p .agents/skills/a sub/.codex/skills; touch .agents/skills/a/SKILL.md sub/.codex/skills/b.md";
    assert!(world.guarded(script).is_empty() && world.guarded("true").is_empty());
    assert_eq!([world.told().matches("SKILL.md").count(), world.told().matches("b.md").count()], [1, 1]);
    assert_eq!(world.read(".agents/skills/a/SKILL.md"), "");
}

#[test]
fn what_was_set_aside_is_put_back_by_one_call_and_then_stays() {
    let world = World::new(LIBRARY);
    let job = world.confined_in(OTHER, "");
    let script = format!(
        "{PLANT}; chmod 755 {HOOK}; truncate -s 100M lib/.git/hooks/huge; ln -s x lib/.git/hooks/link"
    );
    assert_eq!(world.guarded(&script).len(), 3);
    let batch = SetAside::list(&world.home()).remove(0);
    assert!(world.told().contains(&format!("threadkeep guard restore {}", batch.id)));

    world.sh(&format!("mv {HOOK} ../kept"));
    assert!(
        block_on(world.workspaces.put_back(&world.home(), batch.clone())).is_err(),
        "it has changed since"
    );
    world.sh(&format!("mv ../kept {HOOK}"));
    block_on(world.workspaces.put_back(&world.home(), batch)).unwrap();
    block_on(job.end());
    let hooks = world.work.join("lib/.git/hooks");
    assert!(hooks.join("link").is_symlink() && std::fs::remove_file(hooks.join("huge")).is_ok());
    assert_eq!(world.state()[&world.work.join(HOOK)], (0o100755, b"mine\nplanted\n".into()));
    assert!(SetAside::list(&world.home()).is_empty());
}

#[test]
fn no_guard_writes_back_what_another_has_disabled() {
    for (first_in, second_in) in [("", ""), ("", "deps"), ("deps", "")] {
        let world = World::new(&format!("mkdir deps; cd deps; {LIBRARY}"));
        let first = world.confined_in(THREAD, first_in);
        world.sh(&format!("cd deps; {PLANT}"));
        let second = world.confined_in(OTHER, second_in);
        world.sh(&format!("cd deps; {PLANT}"));
        for command in [first, second] {
            block_on(command.end());
            assert_eq!(world.read(&format!("deps/{HOOK}")), "mine\n");
        }
    }
}

#[test]
fn what_changed_while_no_confined_command_could_write_it_is_the_users() {
    let world = World::new(&format!("git init -q; {LIBRARY}"));
    world.guarded("true");
    world.sh("echo between > lib/.git/hooks/pre-push");
    let job = world.confined_in(OTHER, "");
    world.patch(&world.new_turn(THREAD), &[HOOK], &format!("echo approved > {HOOK}"));
    world.sh("mkdir .codex; touch .git/hooks/pre-commit .codex/config.toml; git add .codex");
    block_on(job.end());
    assert_eq!([world.read(HOOK), world.read("lib/.git/hooks/pre-push")], ["approved\n", "between\n"]);
    // Under a mount, only the user can have written the top repository's hooks or its index.
    let expected = if level() == Level::Namespaces { "" } else { "absent" };
    assert_eq!([world.read(".git/hooks/pre-commit"), world.read(".codex/config.toml")], [expected; 2]);
}

#[test]
fn after_a_crash_only_what_was_written_before_it_is_disabled() {
    let mut world =
        World::new(&format!("{LIBRARY}; git init -q ../older; echo older > ../older/.git/hooks/pre-push"));
    next_tick();
    let command = world.confined_in(THREAD, "");
    world.sh(PLANT);
    world.crash(command);
    world.sh("echo later > lib/.git/hooks/pre-push; mv ../older .; mkdir .agents; touch .agents/notes");
    block_on(world.workspaces.recover());
    let hooks = [HOOK, "lib/.git/hooks/pre-push", "older/.git/hooks/pre-push"];
    assert_eq!(hooks.map(|hook| world.read(hook)), ["mine\n", "later\n", "older\n"]);
    assert!(world.told().contains(HOOK) && !world.told().contains("notes"));
}

#[test]
fn a_nested_repository_is_protected_only_if_it_may_have_commits_of_its_own() {
    let cases = [
        ("git checkout -qB main HEAD~; git branch -m renamed; git fetch -q origin main:fetched", false),
        ("git reset -q --hard HEAD~; git rebase -q origin/main", false),
        ("git init -q ../target/tmp/a; git -C ../target/tmp/a commit -q --allow-empty -m fixture", false),
        (
            "git worktree add -q ../../w; git -C ../../w commit -q --allow-empty -m mine; git worktree remove ../../w",
            true,
        ),
        (
            "git -C ../../upstream commit -q --allow-empty -m mine; git -C ../../upstream push -q $PWD main:sent",
            true,
        ),
    ];
    for (script, is_protected) in cases {
        let world = World::new(
            "git init -qb main ../upstream; for n in 1 2; do git -C ../upstream commit -q --allow-empty -m $n; done
             git clone -q ../upstream lib",
        );
        world.guarded("true");
        next_tick();
        world.sh(&format!("cd lib; {script}"));
        let command = world.confined_in(THREAD, "");
        let expected = Vec::from_iter(is_protected.then(|| world.work.join("lib/.git")));
        assert_eq!(command.protected, expected, "{script}");
    }
}
