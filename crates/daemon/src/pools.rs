//! Threads for work that blocks. Each kind has its own share, so a flood of one leaves room for the others.
//!
//! Work must not wait for a lock inside a pool, where it would hold a thread and do nothing.

use threadkeep_sandbox::blocking;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Reads and folds threads' logs.
pub static LOGS: Pool = Pool::new(4);
/// Reads the store's indexes.
pub static QUERIES: Pool = Pool::new(2);
/// The short steps of turns: reading instructions, assessing calls, applying patches.
pub static TURNS: Pool = Pool::new(8);
/// Reads, scales and encodes images, and other large input of the model.
pub static ENCODING: Pool = Pool::new(2);
/// Work that grows with a workspace: diffs and reverts. Scans run on each workspace's own thread.
pub static WORKSPACES: Pool = Pool::new(4);
/// Makes, compares and removes worktrees, for which git runs.
pub static WORKTREES: Pool = Pool::new(4);
/// Files that clients read for themselves.
pub static CLIENT_FILES: Pool = Pool::new(2);
/// Serializes responses that can hold a whole thread.
pub static RESPONSES: Pool = Pool::new(2);

/// What libraries may use besides, for files and host names.
const LIBRARY_THREADS: usize = 16;

/// How many blocking threads the runtime needs so that no pool waits for another.
pub fn total_threads() -> usize {
    let pools = [&LOGS, &QUERIES, &TURNS, &ENCODING, &WORKSPACES, &WORKTREES, &CLIENT_FILES, &RESPONSES];
    pools.iter().map(|pool| pool.size).sum::<usize>() + LIBRARY_THREADS
}

/// A number of the runtime's blocking threads, handed out in the order of asking.
pub struct Pool {
    size: usize,
    free: Semaphore,
}

/// The right to one thread of a pool.
pub struct Slot(Option<SemaphorePermit<'static>>);

impl Pool {
    const fn new(size: usize) -> Self {
        Self { size, free: Semaphore::const_new(size) }
    }

    pub async fn slot(&'static self) -> Slot {
        // The semaphore is never closed.
        Slot(self.free.acquire().await.ok())
    }

    /// Work that is dropped while it waits for a thread never runs.
    pub async fn run<T: Send + 'static>(&'static self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.slot().await.run(work).await
    }
}

impl Slot {
    /// A panic in `work` becomes the caller's.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let Self(permit) = self;
        blocking(move || {
            // The thread stays taken even if the caller stops waiting.
            let _permit = permit;
            work()
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_pool_holds_up_its_own_kind_alone() {
        static FULL: Pool = Pool::new(1);
        let taken = FULL.slot().await;
        let mut waiting = std::pin::pin!(FULL.run(|| 1));
        assert!(futures_util::poll!(&mut waiting).is_pending());
        assert_eq!(TURNS.run(|| 2).await, 2);
        drop(taken);
        assert_eq!(waiting.await, 1);
    }
}
