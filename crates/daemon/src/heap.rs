//! Keeps what glibc holds of the heap close to what is in use. Other allocators need no help.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Threads that leave memory together share one pass over the heap.
const TRIM_DELAY: Duration = Duration::from_secs(2);

/// glibc gives each thread a heap of its own. Ours seldom run at once, and would each hold on to their peak.
pub fn share_one() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code)]
    // SAFETY: it takes two integers, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the system in a moment. By itself, glibc returns only those at the heap's end.
pub fn trim_soon() {
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    if IS_DUE.swap(true, Ordering::Relaxed) {
        return;
    }
    tokio::spawn(async {
        tokio::time::sleep(TRIM_DELAY).await;
        IS_DUE.store(false, Ordering::Relaxed);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[expect(unsafe_code)]
        // SAFETY: it takes an integer, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0);
        }
    });
}
