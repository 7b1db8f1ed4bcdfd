//! Random edits by two threads and a user, after which a revert gives back exactly one thread's.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{OTHER, THREAD, WATCH_LIMITS, World, block_on};
use crate::checkpoint::Limits;
use crate::{RunningCommand, TurnChanges};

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

/// The three who edit one workspace.
const FIRST: usize = 0;
const SECOND: usize = 1;
const USER: usize = 2;
const FILES: usize = 6;
const LINES_EACH: usize = 3;

/// Something that one of them does. Each has a folder of their own, and their own lines in shared files.
#[derive(Clone, Debug)]
enum Action {
    Edits(Vec<(PathBuf, Edit)>),
    EditLine(usize, u16),
}

#[derive(Clone, Debug)]
enum Step {
    User(Action),
    /// While it runs, the other thread may apply a patch.
    Command {
        thread: usize,
        action: Action,
        beside: Option<(usize, u16)>,
    },
    Patch {
        thread: usize,
        file: usize,
        text: u16,
    },
    EndTurn(usize),
    Restart,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let line = || (0..FILES, any::<u16>());
    let action = || {
        prop_oneof![
            edits().prop_map(Action::Edits),
            line().prop_map(|(file, text)| Action::EditLine(file, text))
        ]
    };
    let step = prop_oneof![
        4 => action().prop_map(Step::User),
        6 => (0..USER, action(), prop::option::of(line())).prop_map(|(thread, action, beside)| Step::Command { thread, action, beside }),
        3 => (0..USER, line()).prop_map(|(thread, (file, text))| Step::Patch { thread, file, text }),
        2 => (0..USER).prop_map(Step::EndTurn),
        1 => Just(Step::Restart),
    ];
    vec(step, 1..16)
}

fn shared_file(work: &Path, file: usize) -> PathBuf {
    work.join(format!("shared/{}/{file}", file % 2))
}

fn act(work: &Path, who: usize, action: &Action) {
    match action {
        Action::Edits(edits) => perform(&work.join(who.to_string()), edits),
        Action::EditLine(file, text) => {
            let path = shared_file(work, *file);
            let mut lines: Vec<_> = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
            lines[who * LINES_EACH + usize::from(*text) % LINES_EACH] = format!("{who} wrote {text}");
            fs::write(path, lines.join("\n") + "\n").unwrap();
        }
    }
}

/// A workspace with the shared files, and `start` in each one's own folder.
fn shared_world(max_watches: usize, start: &[(PathBuf, Edit)]) -> World {
    let lines = 3 * LINES_EACH;
    let files =
        format!("for n in $(seq 0 {}); do seq -f \"$n %g\" {lines} > shared/$((n % 2))/$n; done", FILES - 1);
    let world =
        World::with(Limits::default(), max_watches, &format!("mkdir -p 0 1 2 shared/0 shared/1; {files}"));
    (0..=USER).for_each(|who| act(&world.work, who, &Action::Edits(start.to_vec())));
    world
}

/// The state outside `.git`, by paths from the root.
fn files(world: &World) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let state = world
        .state()
        .into_iter()
        .map(|(path, found)| (path.strip_prefix(&world.work).unwrap().to_owned(), found));
    state.filter(|(path, _)| !path.starts_with(".git")).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_edits_and_a_revert_give_back_the_same_bytes_and_modes(
        max_watches in select(&WATCH_LIMITS[..]),
        start in edits(),
        turns in vec((edits(), any::<bool>()), 1..4),
        first_reverted in any::<prop::sample::Index>(),
    ) {
        let mut world = World::with(Limits::default(), max_watches, "");
        perform(&world.work, &start);
        let (mut states, mut sets) = (Vec::new(), Vec::new());
        for (edits, crashes) in &turns {
            states.push(world.state());
            let mut turn = world.new_turn(THREAD);
            let (early, late) = edits.split_at(edits.len() / 2);
            let command = world.begin(&turn);
            perform(&world.work, early);
            block_on(world.workspaces.check(std::slice::from_ref(&world.work)));
            perform(&world.work, late);
            if *crashes {
                world.crash(command);
                turn = world.resume(&turn);
            } else {
                block_on(command.end());
            }
            sets.push(world.finish(&turn));
        }
        let (last, first) = (world.state(), first_reverted.index(turns.len()));
        let revert = world.revert(&Vec::from_iter(&sets[first..]));
        prop_assert!(world.state() == states[first]);
        world.revert(&[&revert]);
        prop_assert!(world.state() == last);
    }

    /// The reference is a second workspace, in which the first thread never does anything.
    #[test]
    fn undo_gives_back_exactly_one_threads_changes(start in edits(), steps in steps()) {
        for max_watches in WATCH_LIMITS {
            let (mut world, reference) = (shared_world(max_watches, &start), shared_world(0, &start));
            super::next_tick();
            world.sh("git init -q --template=; git add -A; git commit -qm first; git repack -qad");
            let act_in_both = |world: &World, who: usize, action: &Action| {
                act(&world.work, who, action);
                if who != FIRST {
                    act(&reference.work, who, action);
                }
            };
            let patch = |world: &World, turn: &TurnChanges, who: usize, (file, text): (usize, u16)| {
                let apply = async { act_in_both(world, who, &Action::EditLine(file, text)) };
                block_on(world.workspaces.patching(turn, &world.scope, &[shared_file(&world.work, file)], apply));
            };
            let (mut turns, mut sets) = ([THREAD, OTHER].map(|thread| world.new_turn(thread)), [Vec::new(), Vec::new()]);
            for step in &steps {
                match step {
                    Step::User(action) => act_in_both(&world, USER, action),
                    Step::Patch { thread, file, text } => patch(&world, &turns[*thread], *thread, (*file, *text)),
                    Step::Command { thread, action, beside } => {
                        let (command, other): (RunningCommand, _) = (world.begin(&turns[*thread]), SECOND - thread);
                        act_in_both(&world, *thread, action);
                        beside.iter().for_each(|line| patch(&world, &turns[other], other, *line));
                        act_in_both(&world, *thread, action);
                        block_on(command.end());
                    }
                    Step::EndTurn(thread) => {
                        sets[*thread].push(world.finish(&turns[*thread]));
                        turns[*thread] = world.new_turn([THREAD, OTHER][*thread]);
                    }
                    Step::Restart => {
                        world.restart();
                        turns = turns.map(|turn| world.resume(&turn));
                    }
                }
            }
            sets[FIRST].push(world.finish(&turns[FIRST]));
            let edited = files(&world);
            let plan = world.plan(&Vec::from_iter(&sets[FIRST]));
            prop_assert_eq!((&plan.conflicts[..], &plan.skipped[..]), (&[][..], &[][..]), "{} watches", max_watches);
            let revert = world.apply(plan);
            prop_assert!(files(&world) == files(&reference), "{} watches", max_watches);
            world.revert(&[&revert]);
            prop_assert!(files(&world) == edited, "{} watches", max_watches);
        }
    }
}
