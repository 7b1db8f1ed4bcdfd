use super::{THREAD, World};
use crate::checkpoint::{CheckpointError, ConflictKind};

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
        let conflicts: Vec<_> = plan.conflicts.iter().map(|it| (world.name(&it.path), it.kind)).collect();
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
    let set = world.turn(
        r#"printf 'a\nc\n' > edited; rm gone swapped; chmod +x script; ln -s edited swapped; echo y > 'a "b'
           mkdir dir; echo new > 'dir/é x'; touch empty"#,
    );
    let (diff, after) = (world.undo.diff(&set).unwrap(), world.state());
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
    let set =
        world.turn(r"printf '\0' > a; seq 99999 > b; for n in 1 2 3 4 5 6 7 8 9; do seq 30000 > c$n; done");
    let diff = world.undo.diff(&set).unwrap();
    assert!(
        diff.contains("Binary files /dev/null and b/a differ\n")
            && diff.contains("Files /dev/null and b/b differ\n")
    );
    assert!(diff.len() < 1_400_000 && diff.ends_with("… and 3 more files\n"));
    assert!(serde_json::to_string(&set).unwrap().len() < 100);
}
