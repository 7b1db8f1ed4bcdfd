//! What a revert does, and when it refuses.

use super::{THREAD, World, next_tick};
use crate::checkpoint::{CheckpointError, ConflictKind, Limits, Reason, Selection};

#[test]
fn a_revert_restores_every_kind_of_change_and_can_be_taken_back() {
    let mut world = World::new(
        r"printf 'a\r\nb\0' > binary; echo x > script; echo x > gone; ln -s gone link; echo x > was-file
          mkdir -p was-dir/deep empty locked; echo x > was-dir/deep/file; chmod 750 was-dir
          echo x > locked/file; chmod 555 locked",
    );
    let before = world.state();
    let set = world.turn(
        "echo new > binary; chmod 755 script; rm gone; ln -sf script link; rmdir empty
         rm was-file; mkdir was-file; echo x > was-file/inner; rm -r was-dir; ln -s locked was-dir
         mkdir -p made/deep; touch made/deep/file; chmod 500 made/deep; echo y > locked/file",
    );
    let after = world.state();
    world.restart();
    assert!(world.plan(&[&set]).conflicts.is_empty() && world.state() == after, "a plan changes nothing");
    let revert = world.revert(&[&set]);
    assert_eq!(world.state(), before);
    world.revert(&[&revert]);
    assert_eq!(world.state(), after);
    world.sh("chmod -R u+w .");
}

#[test]
fn the_users_edits_between_and_after_turns_are_kept() {
    let world =
        World::new(r"printf '1\n2\n3\n4\n\377\n' > file; echo x > script; mkdir old; echo x > old/file");
    let first = world.turn(r"printf 'T\n2\n3\n4\n\377\n' > file; chmod +x script; mkdir made; rm old/file");
    world.sh(r"printf 'T\nU\n3\n4\n\377\n' > file; echo mine > script; echo mine > made/mine; rmdir old");
    let second = world.turn(r"printf 'T\nU\nT\n4\n\377\n' > file");
    world.sh(r"printf 'T\nU\nT\nU\n\377\n' > file; chmod 600 file");
    let edited = world.state();
    let revert = world.revert(&[&first, &second]);
    let state = world.state();
    assert_eq!(state[&world.work.join("file")], (0o100600, b"1\nU\n3\nU\n\xff\n".into()));
    assert_eq!(state[&world.work.join("script")], (0o100644, b"mine\n".into()));
    assert_eq!([world.read("made/mine"), world.read("old/file")], ["mine\n", "x\n"]);
    world.revert(&[&revert]);
    assert_eq!(world.state(), edited);
}

#[test]
fn a_conflict_is_named_and_nothing_is_changed() {
    let cases = [
        (r"printf 'a\nT\n' > file", r"printf 'a\nU\n' > file", "file", ConflictKind::SameLines(2)),
        ("echo T > file", "rm file", "file", ConflictKind::Deleted),
        ("rm file", "echo U > file", "file", ConflictKind::Changed),
        ("echo T > new", "echo U >> new", "new", ConflictKind::Changed),
        (r"printf 'T\nb\n\0' > file", r"printf 'T\nb\n\0U' > file", "file", ConflictKind::Changed),
        ("rm file; mkdir file", "touch file/mine", "file", ConflictKind::Occupied),
        ("rm dir/file", "rmdir dir; mkdir ../outside; ln -s ../outside dir", "dir", ConflictKind::NotAFolder),
    ];
    for (turn, user, name, kind) in cases {
        let world = World::new(r"printf 'a\nb\n' > file; echo x > other; mkdir dir; echo x > dir/file");
        let set = world.turn(&format!("echo y > other; {turn}"));
        world.sh(user);
        let (plan, state) = (world.plan(&[&set]), world.state());
        let conflicts: Vec<_> =
            plan.conflicts.iter().map(|it| (world.name(&it.path), it.kind.clone())).collect();
        assert_eq!(conflicts, [(name.into(), kind)], "{turn}, then {user}");
        assert!(world.undo.stage(plan, THREAD).unwrap_err().to_string().contains(name));
        assert_eq!(world.state(), state);
    }
}

#[test]
fn what_changes_after_the_plan_stops_the_whole_revert() {
    let meddling = [
        "echo mine > z",
        "mv dir ../outside; ln -s ../outside dir",
        // Found only when the folder is removed, by which time other files have to be put back.
        "touch made/mine",
    ];
    for meddle in meddling {
        let world = World::new("mkdir dir; echo old > dir/file; echo old > z");
        let set = world.turn("echo new > dir/file; echo new > z; mkdir made x; touch made/a x/b y");
        let staged = world.undo.stage(world.plan(&[&set]), THREAD).unwrap();
        world.sh(meddle);
        let state = world.state();
        assert!(matches!(world.undo.apply(staged), Err(CheckpointError::NotApplied(_))), "{meddle}");
        assert_eq!((world.state(), world.read("dir/file")), (state, "new\n".into()), "{meddle}");
    }
}

#[test]
fn a_revert_that_was_cut_short_is_finished_around_the_users_edits() {
    let mut world = World::new("mkdir gone; echo old | tee done waiting mine swapped gone/file >/dev/null");
    let mut expected = world.state();
    let set =
        world.turn("echo new | tee done waiting mine made >/dev/null; rm -r gone swapped; mkdir swapped");
    let staged = world.undo.stage(world.plan(&[&set]), THREAD).unwrap();
    world.sh("rmdir swapped; echo old > done; mkdir -m 700 gone; echo edit > mine");
    world.restart();
    let mine = world.work.join("mine");
    expected.get_mut(&mine).unwrap().1 = b"edit\n".into();
    assert_eq!(world.undo.finish_revert(staged.changes, &world.scope).unwrap(), [mine]);
    assert_eq!(world.state(), expected);
}

#[test]
fn a_folder_that_was_filled_or_removed_does_not_keep_a_revert_from_being_finished() {
    let world = World::new("mkdir -p removed/deep; echo old | tee file removed/deep/file >/dev/null");
    let set = world.turn("mkdir -p made/deep; echo new | tee file made/file >/dev/null; rm -r removed/deep");
    let staged = world.undo.stage(world.plan(&[&set]), THREAD).unwrap();
    world.sh("echo mine > made/deep/mine; rmdir removed");
    let left = ["made", "made/deep", "removed/deep", "removed/deep/file"].map(|path| world.work.join(path));
    assert_eq!(world.undo.finish_revert(staged.changes, &world.scope).unwrap(), left);
    assert_eq!([world.read("file"), world.read("made/deep/mine")], ["old\n", "mine\n"]);
    assert!(!world.work.join("made/file").exists());
}

#[test]
fn the_diff_is_one_that_git_applies() {
    let files =
        r#"printf 'a\nb' > edited; echo x > gone; echo x > script; echo x > swapped; echo x > 'a "b'"#;
    let world = World::new(files);
    let turn = world.new_turn(THREAD);
    world.command(
        &turn,
        r#"printf 'a\nc\n' > edited; rm gone swapped; chmod +x script; ln -s edited swapped; echo y > 'a "b'
           mkdir dir; echo new > 'dir/é x'; touch empty"#,
    );
    let (set, after) = (world.finish(&turn), world.state());
    let diff = turn.update().unwrap().diff.unwrap();
    assert!(
        diff.contains(
            "--- a/edited\n+++ b/edited\n@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+c\n"
        )
    );
    assert!(world.plan(&[&set]).diff.contains("-c\n+b\n"));
    world.revert(&[&set]);
    std::fs::write(world.dir.path().join("patch"), diff).unwrap();
    world.sh(r#"GIT_CEILING_DIRECTORIES="$(dirname "$PWD")" git apply ../patch"#);
    assert_eq!(world.state(), after);
}

#[test]
fn a_diff_is_bounded_and_names_what_it_leaves_out() {
    let world = World::new("");
    let turn = world.new_turn(THREAD);
    world.command(
        &turn,
        r"printf '\0' > a; seq 99999 > b; for n in 1 2 3 4 5 6 7 8 9; do seq 30000 > c$n; done",
    );
    let (set, diff) = (world.finish(&turn), turn.update().unwrap().diff.unwrap());
    assert!(
        diff.contains("Binary files /dev/null and b/a differ\n")
            && diff.contains("Files /dev/null and b/b differ\n")
    );
    assert!(diff.len() < 1_400_000 && diff.ends_with("… and 3 more files\n"));
    assert!(serde_json::to_string(&set).unwrap().len() < 100);
}

#[test]
fn a_list_of_paths_takes_back_one_file_or_leaves_one_out() {
    let world = World::new("mkdir -m 700 old; echo old | tee a b old/c old/d >/dev/null");
    let set = world.turn("echo new | tee a b >/dev/null; rm -r old");
    world.sh("echo mine > b");
    let only = |paths: &[&str]| Selection {
        only: Some(paths.iter().map(Into::into).collect()),
        ..Selection::default()
    };
    world.apply(world.plan_of(&[&set], &only(&["old/c"])));
    assert_eq!(["a", "old/c", "old/d"].map(|name| world.read(name)), ["new\n", "old\n", "absent"]);
    assert_eq!(world.state()[&world.work.join("old")].0, 0o40700);

    assert_eq!(world.conflicts(&set).len(), 1);
    world.apply(
        world.plan_of(&[&set], &Selection { except: vec![world.work.join("b")], ..Selection::default() }),
    );
    assert_eq!(["a", "b", "old/d"].map(|name| world.read(name)), ["old\n", "mine\n", "old\n"]);
    let mistyped = world.undo.plan_revert(&[set], &world.scope, &only(&["ol"]));
    assert!(matches!(mistyped, Err(CheckpointError::NotChanged(_))));
}

#[test]
fn what_may_be_the_only_copy_is_a_conflict() {
    let cases: [(&[&str], &str); 17] = [
        (&["mv data data-2026"], "data-2026/list"),
        (&["mv data/list ."], "list"),
        (&["mv data/list file"], "file"),
        (&["cp data/list copy", "rm data/list"], "copy"),
        (&["mv data/list .; sed s/only/edited/ list > edited; rm list"], "edited"),
        (&["tar czf data.tgz data; rm -r data; mkdir data"], "data.tgz"),
        (&["mv ../outside ."], "outside"),
        (&["gzip big"], "big.gz"),
        (&["gzip -c big > big.gz", "echo more >> big; echo new > bigger"], "big.gz"),
        (&["mkdir old; cp data/list old; echo other > data/list"], "old/list"),
        (&["cp data/list saved; echo other > data/list; echo unrelated > notes"], "saved"),
        (&["cp data/list file; echo other > data/list"], "file"),
        (&["cp data/list saved", "echo other > data/list", "echo more >> data/list"], "saved"),
        (&["tar czf snapshot data; echo other > data/list"], "snapshot"),
        (&[r"printf 'BEGIN;\nINSERT INTO t VALUES(1);\n' > dump; echo migrated > data/list"], "dump"),
        (&["tar czf data.tgz data", "rm -r data"], "data.tgz"),
        (&["gzip big", "mv big.gz moved.gz"], "moved.gz"),
    ];
    for (commands, name) in cases {
        let files = "echo /data/ > .gitignore; mkdir data; echo only > data/list; echo far > ../outside; echo x > file";
        let limits = Limits { file_bytes: 1000, ..Limits::default() };
        let world = World::with(limits, usize::MAX, &format!("{files}; yes | head -999 > big"));
        next_tick();
        let turn = world.new_turn(THREAD);
        commands.iter().for_each(|command| world.command(&turn, command));
        let set = world.finish(&turn);
        assert_eq!(
            Vec::from_iter(world.conflicts(&set).into_iter().map(|(name, _)| name)),
            [name],
            "{commands:?}"
        );
        world.apply(world.plan_of(&[&set], &Selection { force: true, ..Selection::default() }));
    }
}

#[test]
fn files_that_are_safe_elsewhere_are_no_conflict() {
    let world = World::new(
        "echo build > .gitignore; mkdir cache; echo '*' > cache/.gitignore; echo a > a; echo b > b",
    );
    next_tick();
    let (before, turn) = (world.state(), world.new_turn(THREAD));
    world.command(&turn, "mv a moved; echo more >> moved; cp -p b copy; mkdir build; echo new > new");
    world.command(&turn, "rm -r build; mv new newer");
    world.revert(&[&world.finish(&turn)]);
    assert_eq!(world.state(), before);
}

#[test]
fn a_build_or_a_run_of_tests_makes_no_new_file_a_backup() {
    for script in ["echo ran >> log/test.log", "rm -r dist", "rm test-results/trace", "rm tmp/server.pid"] {
        let world = World::new(
            r"printf 'log/\ndist/\ntest-results/\ntmp/\n' > .gitignore; mkdir log dist test-results tmp
              echo old | tee log/test.log dist/a test-results/trace tmp/server.pid >/dev/null",
        );
        next_tick();
        let set = world.turn(&format!("head -c 9 /dev/zero > snapshot.png; {script}"));
        assert_eq!(world.conflicts(&set), [], "{script}");
    }
}

#[test]
fn a_renamed_folder_goes_back_with_its_repository_and_its_ignored_files() {
    let world = World::new(
        "git init -q api; cd api; printf '.env\nbuild\n' > .gitignore; mkdir -p build .agents; echo x | tee .env build/a .agents/b c >/dev/null",
    );
    next_tick();
    let before = world.state();
    let sets = [world.turn("mv api service"), world.turn("mkdir all; mv service all")];
    let after = world.state();
    assert_eq!(world.plan(&[&sets[0], &sets[1]]).skipped, []);
    let revert = world.revert(&[&sets[0], &sets[1]]);
    assert_eq!(world.state(), before);
    world.revert(&[&revert]);
    assert_eq!(world.state(), after);
}

#[test]
fn a_deleted_repositorys_files_come_back_and_its_history_is_named() {
    let world = World::new("git init -q api; echo x > api/main.py");
    let set = world.turn("rm -rf api");
    assert_eq!(world.skipped(&set), [("api/.git".into(), Reason::Repository)]);
    world.revert(&[&set]);
    assert_eq!(world.read("api/main.py"), "x\n");
}

#[test]
fn a_head_that_has_moved_is_a_conflict() {
    let cases = [
        ("", "git switch -qc other", true),
        ("", "git commit -qam more", true),
        ("; git switch -q --detach", "", true),
        ("", "git pack-refs --all; git branch other; git add .", false),
        ("", "git switch -qc other; git switch -q main", false),
    ];
    for (in_the_turn, later, is_conflict) in cases {
        let world = World::new("git init -qb main; echo old > file; git add .; git commit -qm first");
        let set = world.turn(&format!("echo new > file{in_the_turn}"));
        world.sh(later);
        let conflicts = world.conflicts(&set);
        assert_eq!(matches!(conflicts[..], [(_, ConflictKind::HeadMoved { .. })]), is_conflict, "{later}");
        world.apply(world.plan_of(&[&set], &Selection { force: is_conflict, ..Selection::default() }));
        assert_eq!(world.read("file"), "old\n");
    }
}

#[test]
fn a_commit_is_seen_on_a_branch_that_is_another_name_for_one() {
    let world = World::new(
        "git init -qb main; echo old > file; git add .; git commit -qm first
         git symbolic-ref refs/heads/master refs/heads/main; git symbolic-ref HEAD refs/heads/master",
    );
    let set = world.turn("echo new > file");
    assert_eq!(world.conflicts(&set), []);
    world.sh("git commit -qam more");
    assert!(matches!(world.conflicts(&set)[..], [(_, ConflictKind::HeadMoved { .. })]));
}
