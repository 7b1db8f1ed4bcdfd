use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use threadkeep_sandbox::{Mode, PolicySpec};

use super::*;

/// A workspace `work` in a home that has a key in `.ssh`.
pub(super) struct World {
    _dir: tempfile::TempDir,
    pub home: PathBuf,
    pub work: PathBuf,
    pub policy: Policy,
}

impl World {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().canonicalize().unwrap();
        let work = home.join("work");
        fs::create_dir(&work).unwrap();
        for (name, text) in [("../.ssh/key", "SECRET\n"), ("../outside", "old\n")].iter().chain(files) {
            fs::create_dir_all(work.join(name).parent().unwrap()).unwrap();
            fs::write(work.join(name), text).unwrap();
        }
        let policy = Policy::new(Self::spec(&home));
        Self { _dir: dir, home, work, policy }
    }

    fn spec(home: &Path) -> PolicySpec {
        let (cwd, agent_home) = (home.join("work"), home.join(".threadkeep"));
        PolicySpec { cwd, agent_home, user_home: Some(home.to_owned()), ..Default::default() }
    }

    pub fn plan(&self, body: &str) -> Result<Plan, PatchError> {
        plan(&format!("*** Begin Patch\n{body}\n*** End Patch"), &self.work, &self.policy)
    }

    pub fn apply(&self, body: &str) -> Result<String, PatchError> {
        self.plan(body)?.apply(&self.policy, &[], None)
    }

    /// The error of a patch that must fail and leave everything as it was.
    #[track_caller]
    fn refusal(&self, body: &str) -> String {
        let before = tree(&self.home);
        let error = self.apply(body).unwrap_err().to_string();
        assert_eq!(tree(&self.home), before);
        error
    }

    #[track_caller]
    fn holds(&self, files: &[(&str, &str)]) {
        let expected = files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
        assert_eq!(tree(&self.work), expected);
    }
}

/// Every name below `root`, with a file's text, `/` for a folder or `-> target` for a link.
pub(super) fn tree(root: &Path) -> BTreeMap<String, String> {
    let entries = ignore::WalkBuilder::new(root).standard_filters(false).build().skip(1).map(Result::unwrap);
    let describe = |entry: ignore::DirEntry| {
        let content = match fs::read_link(entry.path()) {
            Ok(target) => format!("-> {}", target.display()),
            Err(_) if entry.path().is_file() => {
                String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into()
            }
            Err(_) => "/".to_owned(),
        };
        (entry.path().strip_prefix(root).unwrap().display().to_string(), content)
    };
    entries.map(describe).collect()
}

/// Applies hunks to bytes, without a disk.
pub(super) fn edited(before: &[u8], hunks: &str) -> Result<Vec<u8>, PatchError> {
    let text = format!("*** Begin Patch\n*** Update File: f\n{hunks}\n*** End Patch");
    let parse::Action::Update { hunks, .. } = &parse::parse(&text)?[0].action else { unreachable!() };
    edit::edit("f", before, hunks, &Budget::default(), &mut Vec::new())
}

#[track_caller]
fn check(before: impl AsRef<[u8]>, hunks: &str, after: impl AsRef<[u8]>) {
    let result = edited(before.as_ref(), hunks).unwrap();
    assert_eq!(result.escape_ascii().to_string(), after.as_ref().escape_ascii().to_string());
}

#[track_caller]
fn check_refused(before: impl AsRef<[u8]>, hunks: &str, message: &str) {
    let error = edited(before.as_ref(), hunks).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn line_ends_are_kept() {
    check("a\r\nb\r\nc\r\n", " a\n-b\n+B\n+B2\n c", "a\r\nB\r\nB2\r\nc\r\n");
    check("a\nb\r\nc\nd\r\n", "-b\n-c\n+B\n+C\n d\n+e", "a\nB\r\nC\nd\r\ne\r\n");
    check("a\rb\r", " a\n+x", "a\rx\rb\r");
    check("a\r\nb\r\n", "-a\r\n+A\r", "A\r\nb\r\n");
}

#[test]
fn a_missing_final_newline_stays_missing_unless_the_patch_speaks_of_it() {
    check("a\nb", "-a\n+A", "A\nb");
    check("a\r\nb", " b\n+c", "a\r\nb\r\nc");
    check("a\nb", "-b", "a");
    check("", "+a", "a\n");
    check("a", "-a\n\\ No newline at end of file\n+a", "a\n");
    check("a\n", "-a\n+a\n\\ No newline at end of file", "a");
}

#[test]
fn marks_and_encodings_are_kept() {
    check("\u{feff}x=1\n", "-x=1\n+x=2", "\u{feff}x=2\n");
    check("\u{feff}x=1\n", "-\u{feff}x=1\n+\u{feff}x=2", "\u{feff}x=2\n");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        check(utf16("\u{feff}é\r\nx\r\n"), " é\n-x\n+🦀", utf16("\u{feff}é\r\n🦀\r\n"));
    }
    check_refused(b"\xff\xfex\0\0\xd8", "-x", "not valid UTF-16");
}

#[test]
fn an_unknown_encoding_is_never_mixed_with_utf8() {
    check(b"caf\xe9\nx=1\n", " caf\u{fffd}\n-x=1\n+x=2", b"caf\xe9\nx=2\n");
    check(b"caf\xe9 = 1\n", "-café = 1\n+café = 2", b"caf\xe9 = 2\n");
    check(b"caf\xe9 = 1\n", "-caf\u{fffd} = 1\n+caf\u{fffd} = 2", b"caf\xe9 = 2\n");
    check_refused(b"caf\xe9\n", "+naïve", "not UTF-8");
    check_refused(b"\xe9 \xe8\n", "-\u{fffd} \u{fffd}\n+\u{fffd}", "not UTF-8");
}

#[test]
fn headers_narrow_the_search() {
    let file = "class A:\n  def f():\n    pass\nclass B:\n  def f():\n    pass\n";
    let second = "class A:\n  def f():\n    pass\nclass B:\n  def f():\n    go\n";
    check(file, "@@ class B:\n@@   def f():\n-    pass\n+    go", second);
    check(file, "@@ class B\n-    pass\n+    go", second);
    check(file, "@@ class B:\n class B:\n   def f():\n-    pass\n+    go", second);
    check(file, "@@\n class B:\n@@\n-    pass\n+    go", second);
    check(file, "@@ -6,1 +6,1 @@\n-    pass\n+    go", second);
    check(file, "-    pass\n+    go\n*** End of File", second);
    check("f\na\nb\n", "@@ f\n-a\n+A\n@@ f\n-b\n+B", "f\nA\nB\n");
    check_refused("f\na\ng\nb\n", "@@ g\n-a", "below its `@@` header (line 3)");
    check_refused(file, "@@ class C:\n-    pass", "header that is not in the file");
    check_refused("a\nb\n", "-a\n*** End of File", "the end of the file");
}

#[test]
fn a_hunk_that_only_adds_goes_below_its_header_or_last() {
    check("a\nb\n", "@@ a\n+x", "a\nx\nb\n");
    check("a\nb\n", "@@\n+x\n@@\n+y", "a\nb\nx\ny\n");
}

#[test]
fn misquoted_context_is_forgiven_and_left_as_it_was() {
    check("a  \n\tb\n", " a\n-    b\n+    c", "a  \n\tc\n");
    check("“a” –  b\nx\n", " \"a\" - b\n-x\n+y", "“a” –  b\ny\n");
    check("    x\n", "-x\n+    y", "    y\n");
    check("  x\nx\n", "-x\n+y", "  x\ny\n");
    check("a\n\nb\n", " a\n\n-b\n+c\n", "a\n\nc\n");
    check("a\n", "-a\n+b\n ", "b\n");
    check_refused("  x\n\tx\n", "-x\n+y", "could mean line 1 or line 2");
}

#[test]
fn hunks_may_be_out_of_order_or_share_context_but_not_collide() {
    check("a\nb\nc\n", "@@\n-c\n+C\n@@\n-a\n+A", "A\nb\nC\n");
    check("a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C", "A\nb\nC\n");
    check("x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", "1\n2\n");
    check_refused("a\nb\n", "@@\n-a\n-b\n@@\n-b\n+B", "hunk 2 changes the same lines as hunk 1");
    check_refused("a\n", "@@\n a\n+x\n@@\n a\n+x", "hunk 2 starts on the same line");
    check_refused("a\na\nb\n", "@@\n-b\n@@\n-a", "could mean line 1 or line 2");
}

#[test]
fn a_miss_names_the_file_the_hunk_and_the_nearest_lines() {
    let file: String = (1..=100).map(|number| format!("value_{number} = {}\n", number * 7)).collect();
    let hunks = "@@\n-value_1 = 7\n@@\n value_49 = 343\n-value_50 = 0";
    check_refused(&file, hunks, "f: hunk 2 does not match the file. It expects `value_50 = 0` at line 50.");
    check_refused(&file, hunks, "\n    50| value_50 = 350\n");
    check_refused(&file, "-value_83 = 582", "\n    83| value_83 = 581\n");
    check_refused("", "-x", "The file is empty.");
}

#[test]
fn the_model_hears_when_a_hunk_fits_twice() {
    let world = World::new(&[("f", "x\ny\nx\n")]);
    let summary = world.apply("*** Update File: f\n-x\n+z").unwrap();
    assert_eq!(summary, "Success.\nM f\nf: hunk 1 went to line 1; it also fits line 3.");
}

#[test]
fn work_is_linear_on_real_files_and_bounded_on_others() {
    let file: String = (0..50_000).map(|number| format!("f{number}() {{\n}}\n")).collect();
    let hunks: String =
        (1..50_000).step_by(10).map(|number| format!("@@\n }}\n-f{number}()  {{\n+g\n")).collect();
    let after = String::from_utf8(edited(file.as_bytes(), &hunks).unwrap()).unwrap();
    assert_eq!(after.matches("g\n").count(), 5_000);

    let block = format!("{}y\n", "x\n".repeat(999));
    check_refused(block.repeat(100), &"-x\n".repeat(1000), "too much text");
}

#[test]
fn the_envelope_is_forgiven_only_what_has_one_meaning() {
    let add = [parse::Section { path: "f", action: parse::Action::Add("a\n\nb\n".to_owned()) }];
    for text in [
        "\n  *** Begin Patch\n*** Add File: f\n+a\n\n+b\n\n *** End Patch \n",
        "```diff\n*** begin patch ***\n***Add file:f\n@@\n+a\n+\n+b\n*** End Patch\n*** End Patch\n```",
        "<<'EOF'\r\n*** Begin Patch\r\n*** Add File: f\r\n+a\r\n+\r\n+b\r\n*** End Patch\r\nEOF",
    ] {
        assert_eq!(parse::parse(text).unwrap(), add, "{text}");
    }
    for (text, expected) in [
        ("", 1),
        ("--- a/f\n+++ b/f", 1),
        ("*** Begin Patch\n*** Add File: f\n+cut", 3),
        ("*** Begin Patch\n*** Rename File: f\n*** End Patch", 2),
        ("*** Begin Patch\n*** Add File: f\n+a\nb\n*** End Patch", 4),
        ("*** Begin Patch\n*** Update File: f\n@@\nbare\n*** End Patch", 4),
        ("*** Begin Patch\n*** Update File: f\n*** End Patch", 2),
        ("*** Begin Patch\n*** Delete File: f\n-one line\n*** End Patch", 3),
    ] {
        assert!(
            matches!(parse::parse(text), Err(PatchError::Syntax { line, .. }) if line == expected),
            "{text}"
        );
    }
    check("*** End Patch\nx\n", " *** End Patch\n-x\n+*** Add File: y", "*** End Patch\n*** Add File: y\n");
}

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
    assert_eq!(plan.changes(), expected);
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
    assert!(world.refusal("*** Update File: real\n+c\n*** Update File: hard\n+d").contains("another name"));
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
        ("*** Update File: pipe\n+x", "not a regular file"),
        ("*** Update File: loop\n+x", "symbolic links"),
        ("*** Add File: ~/f\n+x", "absolute path"),
        ("*** Update File: a\n-1\n+1", "changes nothing"),
        (&format!("*** Add File: big\n+{}", "x".repeat(5 << 20)), "over 4 MiB"),
    ] {
        let error = world.refusal(body);
        assert!(error.contains(message), "{error}");
    }
    fs::File::create(world.work.join("huge")).unwrap().set_len(1 << 32).unwrap();
    assert!(world.plan("*** Update File: huge\n+x").unwrap_err().to_string().contains("over 32 MiB"));
}

#[test]
fn a_failed_write_takes_back_the_ones_before_it() {
    let world = World::new(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n")]);
    fs::hard_link(world.work.join("a"), world.work.join("hard")).unwrap();
    let body = "*** Update File: a\n+more\n*** Delete File: b\n*** Update File: c\n*** Move to: d/e/c\n\
                *** Add File: new\n+x\n*** Add File: late\n+x";
    let plan = world.plan(body).unwrap();
    fs::write(world.work.join("late"), "the user's\n").unwrap();
    assert!(plan.apply(&world.policy, &[], None).unwrap_err().to_string().starts_with("late: File exists"));
    world.holds(&[("a", "1\n"), ("b", "2\n"), ("c", "3\n"), ("hard", "1\n"), ("late", "the user's\n")]);
}

/// A journal whose writer dies after so many steps. A step is the moment before or after a record.
struct Mortal(File, usize);

impl Write for Mortal {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        for half in [record, &[]] {
            // Unlike a panic, this prints nothing.
            self.1 = self.1.checked_sub(1).unwrap_or_else(|| std::panic::resume_unwind(Box::new(())));
            self.0.write_all(half)?;
        }
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the journal, unless the patch ended before `steps` did.
fn killed(world: &World, body: &str, steps: usize) -> Option<PathBuf> {
    let (plan, path) = (world.plan(body).unwrap(), world.home.join("journal"));
    let mut journal = Mortal(File::create(&path).unwrap(), steps);
    let apply = std::panic::AssertUnwindSafe(|| plan.transact(&mut journal).unwrap());
    std::panic::catch_unwind(apply).is_err().then_some(path)
}

#[test]
fn a_patch_that_is_killed_at_any_step_ends_up_whole_or_absent() {
    let body = "*** Update File: a\n+more\n*** Delete File: b\n*** Add File: b/new\n+x\n\
                *** Update File: c\n*** Move to: d/e/c\n+more\n*** Update File: a\n*** Move to: c";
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
    let body = "*** Update File: a\n+more\n*** Update File: b\n+more";
    // Four acts, and then the commit.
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
        let journal = killed(&world, "*** Update File: a\n+more", 5).unwrap();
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
    let plans = ["*** Add File: d/new\n+x", "*** Update File: d/outside\n+x", "*** Delete File: d/outside"]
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
    assert_eq!(world.plan("*** Delete File: link").unwrap().changes()[0].diff, "");
}

#[test]
fn only_a_script_that_is_nothing_but_a_patch_is_one() {
    let patch = |dir: Option<&str>, text: &str| Some((dir.map(PathBuf::from), text.to_owned()));
    assert_eq!(from_script("apply_patch <<'EOF'\n$a `b`\nEOF\n"), patch(None, "$a `b`\n"));
    assert_eq!(from_script("\ncd 'a b' &&\napply_patch<<END\n$x\nEND"), patch(Some("a b"), "$x\n"));
    assert_eq!(from_script("apply_patch <<- \"E\"\n\tx\n\tE"), patch(None, "x\n"));
    assert_eq!(from_script("cd d&&apply_patch 'it'\\''s\nx'"), patch(Some("d"), "it's\nx"));
    assert_eq!(from_script("applypatch \"a\\\"\\n\\$\"\n"), patch(None, "a\"\\n$"));
    for script in [
        "apply_patch",
        "echo apply_patch 'x'",
        "apply_patch 'x'; ls",
        "apply_patch 'x'\nls",
        "apply_patch 'x",
        "apply_patch \"$(cat p)\"",
        "apply_patch <<'E' && ls\nx\nE",
        "apply_patch <<'E'\nx\nE\nls",
        "apply_patch <<E\n\\$x\nE",
        "apply_patch <<< 'x'\n",
        "cd $HOME && apply_patch 'x'",
        "cd ~/a && apply_patch 'x'",
        "cd a; apply_patch 'x'",
    ] {
        assert_eq!(from_script(script), None, "{script}");
    }
}
