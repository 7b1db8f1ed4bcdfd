//! What an owner knows and does. Whenever a call begins or ends, it brings its tree up to date and gives
//! the differences to the calls that were running. What changes while none runs is nobody's.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use threadkeep_store::StoreError;

use super::Counters;
use super::attribution::{Attribution, first_reports};
use crate::calls::CallId;
use crate::checkpoint::{Limits, Origin, Reason, Skipped, TurnChanges};
use crate::disk;
use crate::git::{GitContext, Head};
use crate::guard::{Check, Writer};
use crate::marker::RecoveryMarker;
use crate::scope::Root;
use crate::tree::{Copies, Entry, Manifest, Tree};
use crate::workspaces::Context;

/// After a sync that took longer, the user may have changed something meanwhile, which is not the call's.
const QUICK_SYNC: Duration = Duration::from_millis(20);
/// Where a scan is costly, a file search uses a list of names that is up to this old.
const SEARCH_STALENESS: Duration = Duration::from_secs(3);
/// For a folder that is only searched, which may be the user's whole home.
const MAX_SEARCH_NAMES: usize = 1_000_000;
/// Each round of the guard may open folders that a command had locked, and find more in them.
const MAX_GUARD_ROUNDS: usize = 16;

/// The state of an owner's thread.
pub(crate) struct Workspace {
    pub(super) root: Root,
    pub(super) key: String,
    pub(super) context: Arc<Context>,
    counters: Arc<Counters>,
    /// Absent until it is first needed.
    pub(super) tree: Option<Tree>,
    scanned_at: Option<Instant>,
    /// Absent until a thread that keeps checkpoints runs a command.
    pub(super) copies: Option<Copies>,
    pub(super) manifest: Option<Manifest>,
    pub(super) listeners: Vec<Listener>,
    pub(super) calls_marker: RecoveryMarker,
    /// Only while the calls of a daemon that died are being accounted for.
    pub(super) died_ns: Option<i64>,
    familiar: HashSet<PathBuf>,
}

/// A running call whose changes go into a turn.
pub(super) struct Listener {
    pub call: CallId,
    pub turn: TurnChanges,
    pub began_ns: i64,
    pub heads: Vec<Head>,
    /// Its call has returned, and it goes on in the background.
    pub is_job: bool,
    /// How many questions it waits for.
    pub questions: i32,
}

impl Listener {
    /// Whether the user is as likely as the call to be changing files.
    pub fn is_in_background(&self) -> bool {
        self.is_job || self.questions > 0
    }
}

/// A call that is about to start.
pub(crate) struct NewCall {
    pub id: CallId,
    pub turn: Option<TurnChanges>,
    /// Present if it is confined and may write.
    pub writer: Option<Writer>,
}

/// What a sync does besides bringing the tree up to date and attributing the differences.
#[derive(Default)]
pub(super) struct SyncOptions<'a> {
    pub checks_guard: bool,
    /// Is guarded from this sync on.
    pub new_writer: Option<&'a Writer>,
    /// Copies what a command might change, unless this returns true meanwhile.
    pub baseline: Option<&'a dyn Fn() -> bool>,
}

impl Workspace {
    pub(super) fn new(root: Root, context: Arc<Context>, counters: Arc<Counters>) -> Self {
        let key = root.key();
        Self {
            manifest: context.file(&key, "tree").map(Manifest::new),
            calls_marker: RecoveryMarker::new(context.file(&key, "calls")),
            root,
            key,
            context,
            counters,
            tree: None,
            scanned_at: None,
            copies: None,
            listeners: Vec::new(),
            died_ns: None,
            familiar: HashSet::new(),
        }
    }

    /// Sets up the tree that threads need. Returns how much of a manifest it was loaded from.
    pub(super) fn track(&mut self) -> u64 {
        if self.tree.as_ref().is_some_and(Tree::enters_left_out) {
            return 0;
        }
        // One that was made for searches gives its watches back first.
        self.tree = None;
        let mut tree = self.new_tree(self.context.checkpoints.limits, true);
        let (root, length) = self.manifest.as_ref().and_then(Manifest::load).unzip();
        if let Some(root) = root {
            tree.start_from(root);
        }
        self.tree = Some(tree);
        length.unwrap_or(0)
    }

    fn new_tree(&self, limits: Limits, enters_left_out: bool) -> Tree {
        let git = GitContext::new(self.root.clone(), self.context.options.user_home.clone());
        Tree::new(git, limits, self.context.options.max_watches, enters_left_out)
    }

    /// Learns the names in the workspace ahead of a turn's first command. It copies nothing.
    pub fn prepare(&mut self) {
        self.track();
        self.sync(SyncOptions::default());
    }

    /// A sync point at which the guard acts too.
    pub fn check(&mut self) {
        self.sync(SyncOptions { checks_guard: true, ..SyncOptions::default() });
    }

    /// Takes the baseline for a call, and starts to attribute changes to it and to guard against it.
    pub fn begin(&mut self, call: NewCall, is_cancelled: &dyn Fn() -> bool) {
        if is_cancelled() || (call.turn.is_none() && call.writer.is_none() && !self.is_busy()) {
            return;
        }
        self.track();
        let turn = call.turn.filter(|turn| self.use_copies(turn));
        let baseline = turn.is_some().then_some(is_cancelled);
        let started = Instant::now();
        self.sync(SyncOptions { checks_guard: true, new_writer: call.writer.as_ref(), baseline });
        self.context.guard.renew_lease(&self.key);
        if started.elapsed() > QUICK_SYNC && !self.tree.as_ref().is_some_and(Tree::has_polled) {
            self.sync(SyncOptions { baseline, ..SyncOptions::default() });
        }
        let (Some(turn), Some(tree)) = (turn, &self.tree) else { return };
        let unseen = tree.landmarks().unseen;
        let lacks_copies =
            tree.root().and_then(|root| root.folder.as_ref()).is_some_and(|it| it.summary.has_uncopied);
        if lacks_copies && !is_cancelled() {
            turn.note_lack_of_space();
        }
        if !unseen.is_empty() {
            turn.record(&self.root.path, |record| {
                unseen.iter().for_each(|path| record.skip_and_warn(Skipped::new(path, Reason::OverLimit)));
                Ok(())
            });
        }
        self.listeners.push(Listener {
            call: call.id,
            turn,
            began_ns: disk::now_ns(),
            heads: tree.heads(),
            is_job: false,
            questions: 0,
        });
        self.write_calls_marker();
    }

    pub fn protected_repositories(&self) -> Vec<PathBuf> {
        self.context.guard.protected_repositories(&self.key)
    }

    /// Takes the baseline alone, so that a later [`Self::begin`] is quick.
    pub fn take_baseline(&mut self, turn: &TurnChanges, is_cancelled: &dyn Fn() -> bool) {
        self.track();
        if self.use_copies(turn) {
            self.sync(SyncOptions { baseline: Some(is_cancelled), ..SyncOptions::default() });
        }
    }

    /// From now on the call's changes are only those of a background job.
    pub fn send_to_background(&mut self, call: CallId) {
        self.check();
        self.context.guard.send_to_background(&self.key, call);
        self.listeners
            .iter_mut()
            .filter(|listener| listener.call == call)
            .for_each(|listener| listener.is_job = true);
        self.write_calls_marker();
    }

    pub fn count_questions(&mut self, call: CallId, more: i32) {
        self.check();
        for listener in self.listeners.iter_mut().filter(|listener| listener.call == call) {
            listener.questions += more;
        }
        self.write_calls_marker();
    }

    pub fn end(&mut self, call: CallId) {
        if self.listeners.iter().any(|listener| listener.call == call)
            || self.context.guard.is_armed(&self.key)
        {
            self.check();
        }
        self.listeners.retain(|listener| listener.call != call);
        self.context.guard.disarm(&self.key, call);
        self.write_calls_marker();
    }

    /// The tree for a file search.
    pub fn searchable(&mut self) -> Option<&Tree> {
        if self.tree.is_none() {
            let limits = Limits { tree_entries: MAX_SEARCH_NAMES, ..self.context.checkpoints.limits };
            self.tree = Some(self.new_tree(limits, false));
        }
        let is_recent = self.scanned_at.is_some_and(|at| at.elapsed() < SEARCH_STALENESS);
        if !(is_recent && self.tree.as_ref().is_some_and(Tree::has_polled)) {
            self.sync(SyncOptions::default());
        }
        self.tree.as_ref()
    }

    /// Makes the turn's thread a user of the workspace's copies. If that fails, the turn says so.
    pub(super) fn use_copies(&mut self, turn: &TurnChanges) -> bool {
        let (store, Some(tree)) = (&self.context.checkpoints.store, &mut self.tree) else { return false };
        let mut open = || -> Result<(), StoreError> {
            let workspace = store.use_workspace(&self.key, turn.thread())?;
            if self.copies.as_ref().is_none_or(|copies| copies.workspace != workspace) {
                self.copies = Some(Copies::open(store.clone(), workspace, tree)?);
                self.manifest.iter_mut().for_each(|manifest| manifest.length = 0);
                store.keep_ballast();
            }
            Ok(())
        };
        open().map_err(|error| turn.record(&self.root.path, |_| Err(error.into()))).is_ok()
    }

    pub(super) fn sync(&mut self, options: SyncOptions) {
        self.listeners.retain(|listener| listener.turn.is_open());
        let is_recording = !self.listeners.is_empty();
        let Some(tree) = &mut self.tree else { return };
        self.counters.names_seen.store(0, Ordering::Relaxed);
        let mut found = tree.scan(is_recording, &self.counters.names_seen);
        // The guard goes first, so that what it disables is in no turn's changes.
        if options.checks_guard {
            for _ in 0..MAX_GUARD_ROUNDS {
                let is_claimed = |path: &Path| self.context.calls.lock().is_claimed(path);
                let check = Check {
                    tree,
                    new_writer: options.new_writer,
                    is_claimed: &is_claimed,
                    died_ns: self.died_ns,
                };
                let touched = self.context.guard.check(&self.key, &check);
                if touched.is_empty() {
                    break;
                }
                touched.iter().for_each(|path| tree.distrust(path));
                found.extend(tree.scan(is_recording, &self.counters.names_seen));
            }
        }
        self.scanned_at = Some(Instant::now());
        self.manifest.iter_mut().for_each(|manifest| manifest.note(found.iter().map(|(path, _)| path)));
        if !is_recording && options.baseline.is_none() {
            return self.write_calls_marker();
        }
        let Some(copies) = &mut self.copies else { return self.write_calls_marker() };

        let is_cancelled = || !is_recording && options.baseline.is_some_and(|is_cancelled| is_cancelled());
        let copied = copies.complete(tree, &self.counters.copying, &is_cancelled);
        self.manifest.iter_mut().for_each(|manifest| manifest.note(copied.iter()));
        if is_recording && !found.is_empty() {
            self.attribute(&first_reports(found));
        }
        // The turns have their records by now, so a crash before this line only repeats them.
        self.save();
    }

    fn attribute(&mut self, differences: &BTreeMap<PathBuf, Option<Entry>>) {
        let Some(tree) = &self.tree else { return };
        let calls = self.context.calls.lock().clone();
        // A turn gets each change once, through its oldest command or else its oldest job.
        let mut listeners: Vec<&Listener> = self.listeners.iter().collect();
        listeners.sort_by_key(|listener| listener.is_in_background());
        for (at, listener) in listeners.iter().enumerate() {
            let turn = &listener.turn;
            if listeners[..at].iter().any(|earlier| earlier.turn.is_same(turn)) {
                continue;
            }
            let has_rival = listeners
                .iter()
                .any(|other| !other.is_in_background() && other.turn.thread() != turn.thread());
            let origin = |path: &Path| {
                let is_contested = has_rival || calls.has_other_command(turn.thread(), path);
                match (listener.is_in_background(), is_contested) {
                    _ if calls.is_claimed(path) => None,
                    (true, true) if listener.is_job => None,
                    (true, _) => Some(Origin::Job),
                    (false, true) => Some(Origin::Shared),
                    (false, false) => Some(Origin::Command),
                }
            };
            let attribution = Attribution {
                tree,
                differences,
                origin: &origin,
                began_ns: listener.began_ns,
                died_ns: self.died_ns,
                max_file_bytes: self.context.checkpoints.limits.file_bytes,
                familiar: &mut self.familiar,
            };
            turn.record(&self.root.path, |call| {
                call.share_with(calls.other_threads(turn.thread(), &self.root.path));
                attribution.record(call).map(|()| call.note_heads(&listener.heads))
            });
        }
    }

    fn save(&mut self) {
        let (Some(tree), Some(copies)) = (&self.tree, &mut self.copies) else { return };
        let store = &self.context.checkpoints.store;
        if let Some(manifest) = &mut self.manifest
            && manifest.save(tree, store.room())
            // The last thread may have been deleted meanwhile, and its manifest with it.
            && !store.has_workspace(&self.key).unwrap_or(true)
        {
            manifest.remove();
        }
        copies.free_outdated(tree);
        self.write_calls_marker();
    }

    /// Whether a command is running, or a confined job.
    pub(super) fn is_busy(&self) -> bool {
        !self.listeners.is_empty() || self.context.guard.is_armed(&self.key)
    }

    pub(super) fn beat(&mut self) {
        self.listeners.retain(|listener| listener.turn.is_open());
        self.write_calls_marker();
        self.context.guard.beat(&self.key);
    }

    pub(super) fn rest(&mut self) {
        self.tree.iter().for_each(Tree::put_indexes_away);
        self.context.guard.end_lease(&self.key);
    }

    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.tree.as_ref()?.events()
    }

    pub(super) fn take_events(&mut self) {
        self.tree.iter_mut().for_each(Tree::take_events);
    }

    /// After a panic, nothing that is known of the files can be trusted.
    pub(super) fn start_over(&mut self) {
        for listener in std::mem::take(&mut self.listeners) {
            listener.turn.record(&self.root.path, |call| {
                call.skip_and_warn(Skipped::new(&self.root.path, Reason::NotKept));
                Ok(())
            });
        }
        self.copies = None;
        self.manifest.iter_mut().for_each(Manifest::remove);
        self.tree = None;
        self.track();
        self.write_calls_marker();
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.context.guard.forget(&self.key);
    }
}
