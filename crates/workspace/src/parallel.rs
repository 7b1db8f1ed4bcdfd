//! Shares a scan or a search among a few threads, which are started only once the work proves large.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicIsize, Ordering};

use parking_lot::Mutex;

const MAX_THREADS: usize = 8;
/// A scan recurses once for each level of folders.
pub(crate) const STACK_BYTES: usize = 8 << 20;

/// The cores that one piece of work may still take.
pub(crate) struct SpareCores(AtomicIsize);

impl SpareCores {
    pub fn new() -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));
        Self(AtomicIsize::new(*CORES as isize - 1))
    }

    fn take(&self) -> bool {
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |spare| (spare > 0).then(|| spare - 1))
            .is_ok()
    }

    fn add(&self, cores: isize) {
        self.0.fetch_add(cores, Ordering::Relaxed);
    }

    /// Calls `work` on each item, with `own` on this thread and with a new output on each helper. Before an
    /// item that `is_large`, a spare core is put to work on the rest. Returns the helpers' outputs.
    pub fn for_each<I: ExactSizeIterator + Send, O: Default + Send>(
        &self,
        items: I,
        own: &mut O,
        is_large: impl Fn(&I::Item) -> bool,
        work: impl Fn(I::Item, &mut O) + Sync,
    ) -> Vec<O> {
        let items = Mutex::new(items);
        let next = || items.lock().next();
        let help = || {
            let mut output = O::default();
            while let Some(item) = next() {
                work(item, &mut output);
            }
            self.add(1);
            output
        };
        std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            while let Some(item) = next() {
                while is_large(&item) && items.lock().len() > helpers.len() && self.take() {
                    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, help) {
                        Ok(helper) => helpers.push(helper),
                        Err(_) => break,
                    }
                }
                work(item, own);
            }
            if helpers.is_empty() {
                return Vec::new();
            }
            // While this thread waits, a helper that is deep in a large item can use its core.
            self.add(1);
            let join = |helper: std::thread::ScopedJoinHandle<O>| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            let outputs = helpers.into_iter().map(join).collect();
            self.add(-1);
            outputs
        })
    }
}
