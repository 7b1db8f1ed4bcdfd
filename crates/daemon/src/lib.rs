//! The Threadkeep daemon: connections, method handlers, and the threads that they share.
//!
//! [`connection`] turns a client's bytes into calls of [`methods`]. Those feed a [`thread`]'s machine,
//! whose effects are carried out by [`work`].

mod connection;
mod daemon;
mod error;
mod front;
mod lifecycle;
mod logging;
mod methods;
mod thread;
mod wishes;
mod work;

pub use lifecycle::{Options, StartError, run};

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends one request. What it had locked stays usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` off the runtime's threads. Its panic becomes the caller's.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// A number that this process has not used before.
fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}
