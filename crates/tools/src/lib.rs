//! What the model can do: commands, patches and images.

pub mod image;
pub mod patch;
pub mod shell;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// This crate's locks guard maps, handles and values that are replaced whole, so a panic leaves them sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
