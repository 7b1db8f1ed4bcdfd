//! Random edits followed by a revert give back the same bytes and modes.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::World;

/// Only Linux takes any bytes as a name.
const NAMES: &[&[u8]] =
    &[b"a", b"a.b", b"c \n\"", if cfg!(target_os = "linux") { b"\xff\xfe" } else { b"d" }];

#[derive(Clone, Debug)]
enum Edit {
    Write(Vec<u8>),
    MakeDir,
    Link(PathBuf),
    Remove,
    Chmod(u32),
    MoveTo(PathBuf),
}

fn path() -> impl Strategy<Value = PathBuf> {
    vec(select(NAMES), 1..4).prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn edits() -> impl Strategy<Value = Vec<(PathBuf, Edit)>> {
    let edit = prop_oneof![
        8 => vec(select(&b"ab\n\r\0\xff"[..]), 0..12).prop_map(Edit::Write),
        1 => any::<u8>().prop_map(|byte| Edit::Write(vec![byte; 600_000])),
        2 => Just(Edit::MakeDir),
        2 => path().prop_map(Edit::Link),
        3 => Just(Edit::Remove),
        3 => (0..0o1000u32).prop_map(Edit::Chmod),
        3 => path().prop_map(Edit::MoveTo),
    ];
    vec((path(), edit), 0..12)
}

/// Makes folders of a path's ancestors, whatever was there.
fn make_way(work: &Path, path: &Path) -> PathBuf {
    let mut dir = work.to_owned();
    for name in path.parent().unwrap() {
        dir.push(name);
        if !dir.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            remove(&dir);
            fs::create_dir(&dir).unwrap();
        }
    }
    work.join(path)
}

fn remove(path: &Path) {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
}

fn perform(work: &Path, edits: &[(PathBuf, Edit)]) {
    for (path, edit) in edits {
        let path = make_way(work, path);
        let is_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        if matches!(edit, Edit::MakeDir | Edit::Link(_) | Edit::Remove)
            || matches!(edit, Edit::Write(_)) && !is_file
        {
            remove(&path);
        }
        match edit {
            Edit::Write(bytes) => fs::write(&path, bytes).unwrap(),
            Edit::MakeDir => fs::create_dir(&path).unwrap(),
            Edit::Link(target) => symlink(target, &path).unwrap(),
            Edit::Remove => {}
            // The owner keeps access, so that the test runs as any user.
            Edit::Chmod(mode) => {
                let owner = if is_file { 0o600 } else { 0o700 };
                fs::set_permissions(&path, Permissions::from_mode(mode | owner)).ok();
            }
            Edit::MoveTo(to) => drop(fs::rename(&path, make_way(work, to))),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_edits_and_a_revert_give_back_the_same_bytes_and_modes(
        start in edits(),
        turns in vec((edits(), any::<bool>()), 1..4),
        first_reverted in any::<prop::sample::Index>(),
    ) {
        let mut world = World::new("");
        perform(&world.work, &start);
        let (mut states, mut sets) = (Vec::new(), Vec::new());
        for (edits, crash) in &turns {
            states.push(world.state());
            let mut checkpoint = world.begin();
            let (early, late) = edits.split_at(edits.len() / 2);
            perform(&world.work, early);
            world.undo.changes(&checkpoint).unwrap();
            perform(&world.work, late);
            if *crash {
                let id = world.undo.persist(&checkpoint).unwrap();
                world.restart();
                checkpoint = world.undo.load(id, &world.scope, super::THREAD).unwrap();
            }
            sets.push(world.end(checkpoint));
        }
        let (last, first) = (world.state(), first_reverted.index(turns.len()));
        let revert = world.revert(&Vec::from_iter(&sets[first..]));
        prop_assert!(world.state() == states[first]);
        world.revert(&[&revert]);
        prop_assert!(world.state() == last);
    }
}
