//! Files whose old side is in git's packs, and files that only seem to be.

use super::{World, next_tick};

/// Commits and packs what `files` makes, in a way that git trusts the times of all of it.
fn packed(init: &str, files: &str) -> World {
    let world = World::new(&format!("{init}; {files}"));
    next_tick();
    world.sh("git add -A 2>/dev/null; git commit -qm first; git repack -qad");
    world
}

#[test]
fn what_git_has_is_stored_only_once_it_changes() {
    let forms = [
        "git init -q",
        "git init -q --object-format=sha256",
        "git init -q; git config index.version 4",
        "git init -q; echo '* text=auto' > .gitattributes",
        "git init -q ..; echo '/store.db*' > ../.gitignore",
    ];
    for init in forms {
        let world = packed(init, "mkdir dir; echo idle > dir/idle; echo old > dir/file; echo staged > dirty");
        world.sh("echo modified > dirty; echo untracked > untracked");
        let set = world.turn("echo new > dir/file");
        let stored = ["idle\n", "old\n", "modified\n", "untracked\n"].map(|text| world.has_stored(text));
        assert_eq!(stored, [false, true, true, true], "{init}");
        world.revert(&[&set]);
        assert_eq!(world.read("dir/file"), "old\n");
    }
}

#[test]
fn a_file_that_differs_from_its_blob_comes_back_byte_for_byte() {
    let settings = [
        "echo '* text=auto' > .gitattributes",
        "echo 'file eol=crlf' > dir/.gitattributes",
        "git config core.autocrlf input",
        "git config filter.swap.clean 'tr a-m n-z'; echo 'file filter=swap' > .git/info/attributes",
        "git config filter.swap.clean 'tr a-m n-z'; printf '[attr]secret filter=swap\ndir/* secret\n' > .gitattributes",
        "echo 'file ident' > .gitattributes",
    ];
    for setting in settings {
        let world = packed(
            &format!("git init -q; mkdir dir; {setting}"),
            r"printf 'a\r\nb\n$Id: x $\r\n' > dir/file",
        );
        world.revert(&[&world.turn("rm dir/file")]);
        assert_eq!(world.read("dir/file"), "a\r\nb\n$Id: x $\r\n", "{setting}");
    }
}

#[test]
fn files_come_back_though_the_command_deleted_the_repository_with_them() {
    for scripts in [["true", "rm -rf .git file"], ["rm -rf .git", "rm file"]] {
        let world = packed("git init -q", "echo old > file");
        let [_, set] = scripts.map(|script| world.turn(script));
        world.revert(&[&set]);
        assert_eq!(world.read("file"), "old\n");
    }
}

#[test]
fn a_pack_that_was_cut_short_costs_only_the_undo() {
    let world = packed("git init -q", "seq 9999 > file");
    let set = world.turn("chmod u+w .git/objects/pack/*; truncate -s 0 .git/objects/pack/*; rm file");
    assert_eq!(world.skipped(&set), [("file".into(), crate::checkpoint::Reason::NotKept)]);
}

#[test]
fn a_checkout_between_turns_is_followed_without_copying() {
    let world = packed("git init -qb main", "echo main > file");
    world.sh(
        "git switch -qc other; echo other > file; git commit -qam other; git repack -qad; git switch -q main",
    );
    world.turn("true");
    world.sh("git switch -q other; touch -t 200101010000 file");
    next_tick();
    world.sh("git update-index -q --really-refresh");
    world.turn("true");
    assert!(!world.has_stored("other\n"));
    world.revert(&[&world.turn("echo new > file")]);
    assert_eq!(world.read("file"), "other\n");
}
