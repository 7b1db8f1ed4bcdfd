//! What a patch does on the disk, when it fails and when it is killed too.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;

#[test]
fn a_plan_describes_its_changes_as_clients_expect() {
    let world = World::new(&[("gone", "bye\n"), ("old", "a\nb\n")]);
    let body = "*** Add File: d/new\n+hi\n*** Delete File: gone\n*** Update File: old\n*** Move to: d/e/moved\n-b\n+c";
    let plan = world.plan(body).unwrap();
    world.holds(&[("gone", "bye\n"), ("old", "a\nb\n")]);

    let moved = world.work.join("d/e/moved");
    let change =
        |name, kind, diff: &str| FileUpdateChange { path: world.work.join(name), kind, diff: diff.into() };
    let diff = format!("@@ -1,2 +1,2 @@\n a\n-b\n+c\n\n\nMoved to: {}", moved.display());
    let expected = [
        change("d/new", PatchChangeKind::Add, "hi\n"),
        change("gone", PatchChangeKind::Delete, "bye\n"),
        change("old", PatchChangeKind::Update { move_path: Some(moved) }, &diff),
    ];
    assert_eq!(plan.changes(&Default::default()), expected);
    assert_eq!(plan.paths(), ["d/e/moved", "d/new", "gone", "old"].map(|name| world.work.join(name)));
    assert_eq!(
        plan.apply(&world.policy, &[], None).unwrap(),
        "Success.\nA d/new\nD gone\nR old -> d/e/moved"
    );
    world.holds(&[("d", "/"), ("d/e", "/"), ("d/e/moved", "a\nc\n"), ("d/new", "hi\n")]);
}

#[test]
fn each_section_sees_the_ones_before_it() {
    let world = World::new(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n")]);
    let swap = "*** Update File: a\n*** Move to: t\n*** Update File: b\n*** Move to: a\n*** Update File: t\n*** Move to: b";
    let twice = "*** Update File: ./b\n-1\n+x\n*** Update File: b\n x\n+y";
    world.apply(&format!("{swap}\n{twice}\n*** Delete File: c\n*** Add File: c/d\n+4")).unwrap();
    world.holds(&[("a", "2\n"), ("b", "x\ny\n"), ("c", "/"), ("c/d", "4\n")]);
}

#[test]
fn mode_owner_and_links_are_kept() {
    let world = World::new(&[("real", "a longer line\n")]);
    let real = world.work.join("real");
    symlink("real", world.work.join("soft")).unwrap();
    fs::hard_link(&real, world.work.join("hard")).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&real, Some(1234), Some(1234)).unwrap();
    }
    fs::set_permissions(&real, Permissions::from_mode(0o4750)).unwrap();
    let identity = |path| fs::metadata(path).map(|m| (m.ino(), m.mode(), m.uid(), m.gid())).unwrap();
    let before = identity(real);

    world.apply("*** Update File: soft\n-a longer line\n+b").unwrap();
    world.holds(&[("hard", "b\n"), ("real", "b\n"), ("soft", "-> real")]);
    assert!(
        world
            .refusal("*** Update File: real\n+c\n*** End of File\n*** Update File: hard\n+d\n*** End of File")
            .contains("another name")
    );
    assert!(world.refusal("*** Update File: soft\n*** Move to: d/soft").contains("relative link"));

    let rewrite = "*** Delete File: real\n*** Add File: real\n+c";
    world
        .apply(&format!("{rewrite}\n*** Update File: real\n*** Move to: moved\n*** Delete File: soft"))
        .unwrap();
    world.holds(&[("hard", "c\n"), ("moved", "c\n")]);
    assert_eq!(identity(world.work.join("moved")), before);
}

#[test]
fn nothing_is_overwritten_and_only_ordinary_files_are_touched() {
    let world = World::new(&[("a", "1\n"), ("b", "2\n"), ("d/f", "")]);
    symlink("nowhere", world.work.join("dangling")).unwrap();
    symlink("loop", world.work.join("loop")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(world.work.join("pipe")).status().unwrap().success());
    for (body, message) in [
        ("*** Add File: a\n+x", "already exists"),
        ("*** Add File: dangling\n+x", "already exists"),
        ("*** Update File: a\n*** Move to: b", "already exists"),
        ("*** Delete File: a\n*** Add File: b/child\n+x", "not a folder"),
        ("*** Delete File: d", "is a folder"),
        ("*** Delete File: missing", "no file at"),
        ("*** Update File: pipe\n+x\n*** End of File", "not a regular file"),
        ("*** Update File: loop\n+x\n*** End of File", "symbolic links"),
        ("*** Add File: ~/f\n+x", "absolute path"),
        ("*** Update File: a\n-1\n+1", "changes nothing"),
        (&format!("*** Add File: big\n+{}", "x".repeat(5 << 20)), "over 4 MiB"),
    ] {
        let error = world.refusal(body);
        assert!(error.contains(message), "{error}");
    }
    fs::File::create(world.work.join("huge")).unwrap().set_len(1 << 32).unwrap();
    assert!(
        world
            .plan("*** Update File: huge\n+x\n*** End of File")
            .unwrap_err()
            .to_string()
            .contains("over 32 MiB")
    );
}

#[test]
fn a_failed_write_takes_back_the_ones_before_it() {
    let world = World::new(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n")]);
    fs::hard_link(world.work.join("a"), world.work.join("hard")).unwrap();
    let body = "*** Update File: a\n+more\n*** End of File\n*** Delete File: b\n\
                *** Update File: c\n*** Move to: d/e/c\n\
                *** Add File: new\n+x\n*** Add File: late\n+x";
    let plan = world.plan(body).unwrap();
    fs::write(world.work.join("late"), "the user's\n").unwrap();
    assert!(plan.apply(&world.policy, &[], None).unwrap_err().to_string().starts_with("late: File exists"));
    world.holds(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n"), ("hard", "1\n"), ("late", "the user's\n")]);
}

/// A journal whose writer dies after so many steps, and loses what it has not flushed, as in a power cut. A step
/// is the moment before or after a record.
struct DyingJournal {
    file: fs::File,
    unflushed: Vec<u8>,
    steps: usize,
}

impl DyingJournal {
    fn step(&mut self) {
        // Unlike a panic, this prints nothing.
        self.steps = self.steps.checked_sub(1).unwrap_or_else(|| std::panic::resume_unwind(Box::new(())));
    }
}

impl Write for DyingJournal {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.step();
        self.unflushed.write(record)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&std::mem::take(&mut self.unflushed))?;
        self.step();
        Ok(())
    }
}

/// Returns the journal, unless the patch ended before `steps` did.
fn killed(world: &World, body: &str, steps: usize) -> Option<PathBuf> {
    let (plan, path) = (world.plan(body).unwrap(), world.home.join("journal"));
    let mut journal = DyingJournal { file: fs::File::create(&path).unwrap(), unflushed: Vec::new(), steps };
    let apply = std::panic::AssertUnwindSafe(|| plan.transact(&mut journal).unwrap());
    std::panic::catch_unwind(apply).is_err().then_some(path)
}

#[test]
fn a_patch_that_is_killed_at_any_step_ends_up_whole_or_absent() {
    let body = "*** Update File: a\n+more\n*** End of File\n*** Delete File: b\n*** Add File: b/new\n+x\n\
                *** Update File: c\n*** Move to: d/e/c\n+more\n*** End of File\n*** Update File: a\n*** Move to: c";
    let mut outcomes = Vec::new();
    for steps in 0.. {
        let world = World::new(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n")]);
        fs::hard_link(world.work.join("a"), world.work.join("hard")).unwrap();
        let before = tree(&world.work);
        let Some(journal) = killed(&world, body, steps) else { break };
        let taken_back = recover(&journal);
        assert!(!journal.exists() && taken_back.is_none_or(|it| it.left.is_empty()), "{steps}");
        outcomes.push(tree(&world.work) != before);
        if outcomes[steps] {
            let folders = [("b", "/"), ("d", "/"), ("d/e", "/")];
            let files = [("b/new", "x\n"), ("c", "1\nmore\n"), ("hard", "1\nmore\n"), ("d/e/c", "3\nmore\n")];
            world.holds(&[&folders[..], &files].concat());
            assert_eq!(fs::metadata(world.work.join("c")).unwrap().nlink(), 2);
        }
    }
    assert!(
        outcomes.len() > 20 && outcomes.is_sorted() && outcomes.ends_with(&[false, true]),
        "{outcomes:?}"
    );
}

#[test]
fn what_the_user_edited_after_a_killed_patch_stays() {
    let body = "*** Update File: a\n+more\n*** End of File\n*** Update File: b\n+more\n*** End of File";
    // Four operations, and then the commit.
    for (steps, b) in [(8, "2\n"), (9, "2\nmore\n")] {
        let world = World::new(&[("a", "1\n"), ("b", "2\n")]);
        let journal = killed(&world, body, steps).unwrap();
        fs::write(world.work.join("a"), "the user's\n").unwrap();
        assert_eq!(recover(&journal).map(|it| it.left), (steps == 8).then(|| vec![world.work.join("a")]));
        world.holds(&[("a", "the user's\n"), ("b", b)]);
    }
}

#[test]
fn an_edit_through_a_hard_link_after_a_killed_patch_stays() {
    // The second is what a kill leaves once the inode has been written.
    for (written, links) in [("the user's\n", 1), ("1\nmore\n", 2)] {
        let world = World::new(&[("a", "1\n")]);
        fs::hard_link(world.work.join("a"), world.work.join("hard")).unwrap();
        let journal = killed(&world, "*** Update File: a\n+more\n*** End of File", 5).unwrap();
        fs::write(world.work.join("hard"), written).unwrap();
        assert!(recover(&journal).is_none());
        world.holds(&[("a", "1\nmore\n"), ("hard", written)]);
        assert_eq!(fs::metadata(world.work.join("a")).unwrap().nlink(), links);
    }
}

#[test]
fn a_file_that_changed_since_the_plan_is_left_alone() {
    let world = World::new(&[("a", "1\n")]);
    let plan = world.plan("*** Delete File: a").unwrap();
    fs::write(world.work.join("a"), "2\n").unwrap();
    assert!(plan.apply(&world.policy, &[], None).unwrap_err().to_string().contains("changed just now"));
    world.holds(&[("a", "2\n")]);
}

#[test]
fn a_write_beyond_the_policy_needs_approval_of_its_real_path() {
    let world = World::new(&[]);
    symlink("../outside", world.work.join("link")).unwrap();
    symlink("..", world.work.join("up")).unwrap();
    for path in ["../new", "up/new", "missing/../../new", ".git/hooks/pre-push"] {
        let body = format!("*** Add File: {path}\n+x");
        assert!(world.plan(&body).unwrap().denied().is_some(), "{path}");
        assert!(world.refusal(&body).contains("refused"));
    }
    let read_only = Policy::new(PolicySpec { mode: Mode::ReadOnly, ..World::spec(&world.home) });
    assert!(world.plan("*** Add File: f").unwrap().apply(&read_only, &[], None).is_err());

    let plan = world.plan("*** Update File: link\n-old\n+new").unwrap();
    assert_eq!(plan.paths(), [world.home.join("outside")]);
    assert!(plan.apply(&world.policy, &[world.work.join("link")], None).is_err());
    plan.apply(&world.policy, &plan.paths(), None).unwrap();
    assert_eq!(fs::read_to_string(world.home.join("outside")).unwrap(), "new\n");
}

#[test]
fn a_folder_swapped_for_a_link_after_the_check_is_not_followed() {
    let world = World::new(&[("d/outside", "old\n")]);
    let plans = [
        "*** Add File: d/new\n+x",
        "*** Update File: d/outside\n+x\n*** End of File",
        "*** Delete File: d/outside",
    ]
    .map(|body| world.plan(body).unwrap());
    fs::remove_dir_all(world.work.join("d")).unwrap();
    symlink("..", world.work.join("d")).unwrap();
    let before = tree(&world.home);
    assert!(plans.iter().all(|plan| plan.apply(&world.policy, &[], None).is_err()));
    assert_eq!(tree(&world.home), before);
}

#[test]
fn a_hidden_file_reaches_neither_a_diff_nor_an_error() {
    let world = World::new(&[]);
    symlink("../.ssh/key", world.work.join("link")).unwrap();
    for body in [
        "*** Update File: link\n-guess",
        "*** Delete File: ../.ssh/key",
        "*** Update File: ../.ssh/key\n*** Move to: loot",
        "*** Add File: ../.ssh/key\n+x",
    ] {
        assert!(matches!(world.plan(body), Err(PatchError::Denied(Denied::Hidden(_)))), "{body}");
    }
    assert_eq!(world.plan("*** Delete File: link").unwrap().changes(&Default::default())[0].diff, "");
}
