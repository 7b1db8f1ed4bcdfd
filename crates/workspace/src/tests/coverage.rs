//! What a checkpoint holds, and what it leaves alone.

use threadkeep_sandbox::PolicySpec;

use super::{THREAD, WATCH_LIMITS, World, spec};
use crate::Scope;
use crate::checkpoint::{Limits, Reason};
use crate::git::Index;

#[test]
fn ignore_files_apply_as_in_git_and_stop_at_a_nested_repository() {
    let world = World::new(
        r"printf '\357\273\277*.log\r\nbuild/\r\n' > .gitignore; mkdir -p build sub nested/.git/info
          echo '!kept.log' > sub/.gitignore; echo local > nested/.git/info/exclude; echo x > old.log",
    );
    let set =
        world.turn("touch a.log build/out sub/kept.log sub/b.log nested/c.log nested/local; rm old.log");
    assert_eq!(world.changed(&set), ["nested/c.log", "sub/kept.log"]);
    assert_eq!(world.skipped(&set), [("old.log".into(), Reason::Ignored)]);
}

#[test]
fn what_git_tracks_is_covered_though_it_is_ignored_in_every_form_of_index() {
    let forms = [
        ("git init -q", "true"),
        ("git init -q", "git add -fN intended.log"),
        ("git init -q", "git update-index --index-version 4"),
        ("git init -q", "git update-index --split-index; git add -f intended.log"),
        ("git init -q --object-format=sha256", "true"),
        ("git init -q --object-format=sha256", "git update-index --index-version 4 --split-index"),
        ("git init -q --separate-git-dir ../elsewhere", "true"),
        ("git init -q ..", "true"),
    ];
    for (init, convert) in forms {
        // The name after a long one takes two bytes to say how much of it to drop.
        let world = World::new(&format!(
            r"{init}; printf '*.log\nbuild/\n' > .gitignore; mkdir -p build/deep build/other
              echo '!loose' > build/deep/.gitignore; touch intended.log build/a$(seq -s '' 99)
              echo old | tee kept.log kept.log.log build/deep/kept build/deep/loose build/other/loose >/dev/null
              git add -f kept.log build/a1* build/deep/kept; {convert}"
        ));
        let set = world.turn(
            "rm kept.log; echo new | tee kept.log.log build/deep/kept build/*/loose build/new >/dev/null",
        );
        assert_eq!(world.changed(&set), ["build/deep/kept", "kept.log"], "{init}; {convert}");
        world.revert(&[&set]);
        assert_eq!([world.read("kept.log"), world.read("build/deep/kept")], ["old\n", "old\n"]);
    }
}

#[test]
fn coverage_follows_the_index_and_survives_a_damaged_one() {
    let world = World::new("git init -q; echo '*.log' > .gitignore; touch a.log");
    let changed = |git: &str| {
        world.sh(git);
        world.changed(&world.turn("echo more >> a.log"))
    };
    assert!(changed("git add .gitignore").is_empty());
    assert_eq!(changed("git add -f a.log"), ["a.log"]);
    assert!(changed("git rm -qf --cached a.log; echo '*.log # again' >> .gitignore").is_empty());
    assert!(world.turn("git add -f a.log").is_empty(), "what comes into view is not new");
    assert!(changed("truncate -s 100 .git/index; echo >> .gitignore").is_empty());
}

#[test]
fn no_cut_or_changed_byte_of_an_index_makes_it_track_what_it_never_named() {
    for convert in ["true", "git update-index --index-version 4", "git update-index --split-index"] {
        let world = World::new(&format!("git init -q; mkdir d; touch a d/b d/bb; git add .; {convert}"));
        let read = |name: &str| std::fs::read(world.work.join(".git").join(name)).ok();
        let load = |index: &[u8]| {
            Index::load(usize::MAX, |name| {
                Some((if name == "index" { index.to_vec() } else { read(name)? }, 0))
            })
        };
        let whole = read("index").unwrap();
        let reaches = |index: Index, path: &[u8]| index.reaches(index.all(), path);
        assert!(reaches(load(&whole), b"d/bb"));
        for at in 0..whole.len() {
            let changed = [0, 0x7f, 0xff].map(|byte| [&whole[..at], &[byte], &whole[at + 1..]].concat());
            assert!(
                changed.iter().map(Vec::as_slice).chain([&whole[..at]]).all(|it| !reaches(load(it), b"e"))
            );
        }
    }
}

#[test]
fn the_indexes_of_a_workspace_share_one_limit() {
    // In version 4, 120 kB stand for `a.log` and 60 MB of other paths.
    let entry = |length: u16, rest: &[u8]| [&[0; 60][..], &length.to_be_bytes(), &[0], rest, &[0]].concat();
    let mut index = [&b"DIRC"[..], &4_u32.to_be_bytes(), &1000_u32.to_be_bytes()].concat();
    index.extend([entry(5, b"a.log"), entry(0xfff, &[b'x'; 60_000])].concat());
    index.extend([entry(0xfff, b"x").repeat(998), vec![0; 20]].concat());
    let world = World::new(
        "for n in 1 2 3 4 5 6; do mkdir -p $n/.git; echo '*.log' > $n/.gitignore; touch $n/a.log; done",
    );
    (1..=6).for_each(|n| std::fs::write(world.work.join(format!("{n}/.git/index")), &index).unwrap());
    let set = world.turn("echo new | tee */a.log >/dev/null");
    assert_eq!(world.changed(&set).len(), 4);
}

#[test]
fn a_worktree_has_the_exclusions_of_its_repository() {
    let world = World::new(
        "git init -q ../main; cd ../main; echo local > .git/info/exclude
         git -c user.name=n -c user.email=e commit -q --allow-empty -m first; git worktree add -q ../work",
    );
    assert_eq!(world.changed(&world.turn("touch local file")), ["file"]);
}

#[test]
fn the_repository_around_a_workspace_applies_unless_it_ignores_all_of_it() {
    for (rule, expected) in [("*.log", &["file"][..]), ("*", &["a.log", "file"])] {
        let world = World::new(&format!("git init -q ..; echo '{rule}' > ../.gitignore"));
        assert_eq!(world.changed(&world.turn("touch a.log file")), expected);
    }
}

#[test]
fn editing_an_ignore_file_makes_no_file_new_and_none_deleted() {
    let world = World::new(
        "printf '.env\ncache\n' > .gitignore; mkdir cache src; echo x | tee .env cache/a src/a src/b >/dev/null",
    );
    let before = world.state();
    let set = world.turn("echo src > .gitignore; echo changed > src/a");
    assert_eq!(world.changed(&set), [".gitignore", "src/a"]);
    assert!(world.changed(&world.turn("touch src/c; rm src/c; chmod 600 src/b; chmod 644 src/b")).is_empty());
    world.revert(&[&set]);
    assert_eq!(world.state(), before);
}

#[test]
fn hidden_and_protected_paths_are_neither_read_nor_restored_even_with_full_access() {
    let mut world = World::new(
        "mkdir -p .git sub/.git secrets ../.ssh; echo secret | tee .git/a sub/.git/a secrets/a ../.ssh/key >/dev/null
         ln -s ../.ssh/key link; ln -s ../.ssh folder; echo old > later",
    );
    let hiding = |names: &[&str]| {
        Scope::new(PolicySpec {
            hide: names.iter().map(|name| world.work.join(name)).collect(),
            ..spec(&world.work)
        })
    };
    let (first, second) = (hiding(&["secrets"]), hiding(&["secrets", "later"]));
    world.scope = first;
    let turn = world.new_turn(THREAD);
    world.patch(&turn, &["link", "folder/key", ".git/a"], "echo leak | tee .git/a link >/dev/null");
    world.command(&turn, "echo leak | tee sub/.git/a secrets/a >/dev/null; echo new > later");
    let set = world.finish(&turn);
    assert_eq!(world.changed(&set), ["later"]);
    assert!(!world.has_stored("secret\n") && !world.has_stored("leak\n"));

    world.scope = second;
    world.revert(&[&set]);
    assert_eq!(world.read("later"), "new\n");
    assert!(world.skipped(&set).contains(&("later".into(), Reason::Protected)));
}

#[test]
fn the_home_is_no_workspace() {
    let mut world = World::new("echo private > file");
    world.scope = Scope::new(PolicySpec { user_home: Some(world.work.clone()), ..spec(&world.work) });
    assert!(world.turn("echo changed > file").is_empty() && !world.has_stored("private\n"));
}

#[test]
fn a_patchs_paths_are_covered_even_if_ignored_or_outside() {
    let world =
        World::new("printf '.env*\nout\n' > .gitignore; echo old | tee .env ../outside file >/dev/null");
    let (before, turn) = (world.state(), world.new_turn(THREAD));
    let paths = [".env", ".env.new", "../outside", "out/deep/new"];
    world.patch(
        &turn,
        &paths,
        "mkdir -p out/deep; echo new | tee .env .env.new ../outside out/deep/new >/dev/null",
    );
    let set = world.finish(&turn);
    assert_eq!(world.changed(&set)[1..], [".env", ".env.new", "out", "out/deep", "out/deep/new"]);
    assert!(
        !world.has_stored("") && world.store.sizes().unwrap().workspaces == 0,
        "a patch needs no baseline"
    );
    world.revert(&[&set]);
    assert_eq!((world.state(), world.read("../outside")), (before, "old\n".into()));
}

#[test]
fn large_and_special_files_are_named_only_when_they_change() {
    let limits = Limits { file_bytes: 100, ..Limits::default() };
    let world = World::with(limits, usize::MAX, "seq 99 > big; seq 99 > idle; echo x > grows; mkfifo pipe");
    let set = world.turn("echo more >> big; seq 99 > grows; seq 99 > new; touch small");
    assert_eq!(world.skipped(&set), ["big", "grows", "new"].map(|name| (name.into(), Reason::TooLarge)));
    world.revert(&[&set]);
    assert!(world.read("small") == "absent" && world.read("new") != "absent");
}

#[test]
fn a_huge_folder_is_named_and_does_not_crowd_out_the_rest() {
    let limits = Limits { tree_entries: 40, tree_bytes: 1000, ..Limits::default() };
    let world = World::with(
        limits,
        usize::MAX,
        "mkdir huge src; seq 999 > heavy; echo old > src/a; cd huge; touch $(seq 50)",
    );
    let set = world.turn("echo new > src/a; rm huge/1; echo more >> heavy");
    assert_eq!(world.changed(&set), ["src/a"]);
    assert_eq!(world.skipped(&set), ["heavy", "huge"].map(|name| (name.into(), Reason::OverLimit)));
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_is_seen() {
    for max_watches in WATCH_LIMITS {
        let world = World::with(Limits::default(), max_watches, "");
        let path = world.work.join("file");
        let write = |n: u32| {
            std::fs::write(&path, format!("{n:04}")).unwrap();
            std::fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        };
        for n in 0..30 {
            write(2 * n);
            let turn = world.new_turn(THREAD);
            let command = world.begin(&turn);
            write(2 * n + 1);
            super::block_on(command.end());
            assert!(turn.update().unwrap().diff.unwrap().contains(&format!("-{:04}", 2 * n)));
        }
    }
}

#[test]
fn an_edit_that_no_checkpoint_covers_is_warned_of_and_a_builds_own_files_are_not() {
    let limits = Limits { file_bytes: 100, ..Limits::default() };
    let world =
        World::with(limits, usize::MAX, "printf '.env\n*.d\n' > .gitignore; echo x > .env; seq 99 > big");
    let warnings = |script: &str| {
        let turn = world.new_turn(THREAD);
        world.command(&turn, script);
        turn.update().unwrap().warnings.concat()
    };
    assert_eq!([warnings("echo 1 > a.d"), warnings("echo 22 > a.d"), warnings("rm a.d")], ["", "", ""]);
    assert!(warnings("echo y >> .env").contains(".env") && warnings("echo >> big").contains("too large"));
}

#[test]
fn a_change_inside_an_ignored_folder_is_named_unless_a_tool_makes_that_folder() {
    for max_watches in WATCH_LIMITS {
        let world = World::with(
            Limits::default(),
            max_watches,
            r"printf 'data/\ntarget/\n' > .gitignore; mkdir -p data/raw data/old data/__pycache__ target
              echo x | tee data/a data/b data/idle data/raw/c data/old/d data/__pycache__/e target/f >/dev/null",
        );
        let turn = world.new_turn(THREAD);
        world.command(&turn, "rm -r data/a data/old; echo yy > data/b; echo y >> data/raw/c; touch data/new");
        world.command(&turn, "rm data/new data/__pycache__/e target/f");
        let warnings = turn.update().unwrap().warnings.concat();
        assert!(warnings.contains("data/a") && !warnings.contains("data/new"), "{warnings}");
        let named = ["data/a", "data/b", "data/old", "data/raw/c"];
        assert_eq!(world.skipped(&world.finish(&turn)), named.map(|name| (name.into(), Reason::Ignored)));
    }
}

#[test]
fn a_tools_own_files_cause_no_warning_and_no_conflict() {
    let world = World::new(
        r"printf '*.o\n*.pyc\ntarget/*\n/dist/\n.env\ndata/\n' > .gitignore
          mkdir -p .mypy_cache/3.11 __pycache__ target/debug dist cache/data; echo '*' > .mypy_cache/.gitignore
          echo old | tee a.o __pycache__/a.pyc .mypy_cache/3.11/a target/debug/a cache/.env cache/data/a >/dev/null",
    );
    let turn = world.new_turn(THREAD);
    world.command(&turn, "echo source > new; echo built | tee .mypy_cache/3.11/a target/debug/a >/dev/null");
    world.command(&turn, "rm -r a.o __pycache__ .mypy_cache");
    assert_eq!(turn.update().unwrap().warnings.concat(), "");
    world.command(&turn, "rmdir dist; echo mine | tee cache/.env cache/data/a >/dev/null");
    let set = world.finish(&turn);
    let named = ["cache/.env", "cache/data/a", "dist"];
    assert_eq!(world.skipped(&set), named.map(|name| (name.into(), Reason::Ignored)));
    assert_eq!(world.conflicts(&set), []);
}

#[test]
fn outside_the_sandbox_a_command_is_covered_in_all_of_its_repository() {
    for folder in ["src", "ignored/deep"] {
        let mut world = World::new(&format!(
            "git init -q; echo ignored > .gitignore; mkdir -p {folder}; echo top > above; echo a > {folder}/a; echo b > {folder}/b"
        ));
        world.scope = Scope::new(PolicySpec { cwd: world.work.join(folder), ..spec(&world.work) });
        let before = world.state();
        let set = world.turn(&format!("echo more | tee -a above {folder}/a >/dev/null; mv {folder}/b moved"));
        assert_eq!(world.changed(&set).len(), 4, "{folder}");
        assert_eq!(world.skipped(&set), []);
        world.revert(&[&set]);
        assert_eq!(world.state(), before);
        let searched = world.workspaces.owner_for_search(world.work.clone()).unwrap();
        assert_eq!(searched.root.hidden_inside().count(), 0, "a search from the top sees every folder");
    }
}
