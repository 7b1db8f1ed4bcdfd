//! One bound on all that clients make the daemon hold: messages being read or served, and messages unread.
//!
//! Past it, nothing large is taken in or made. Whoever has sat on a large buffer is then dropped, so a
//! stalled client cannot keep the others out.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result};

const MAX_BYTES: usize = 256 << 20;
/// A buffer up to this size is always allowed, so ordinary requests are served during a shortage.
pub const SMALL_BYTES: usize = 256 << 10;
/// No working client takes this long to send or read a message.
const HOARDING_TIME: Duration = Duration::from_secs(5);
const ROOM_TIMEOUT: Duration = Duration::from_secs(15);

static USED: AtomicUsize = AtomicUsize::new(0);
static SHORTAGE: Notify = Notify::const_new();

/// Whether something large may be added. If not, hoarders are told to let go.
fn has_room() -> bool {
    let has_room = USED.load(Ordering::Relaxed) < MAX_BYTES;
    if !has_room {
        SHORTAGE.notify_waiters();
    }
    has_room
}

/// Waits until something large may be added.
pub async fn room() -> Result<()> {
    let began = Instant::now();
    while !has_room() {
        if began.elapsed() > ROOM_TIMEOUT {
            return Err(shortage());
        }
        // A buffer becomes a hoard by time passing, for which there is no event.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

pub fn shortage() -> Error {
    let limit = MAX_BYTES >> 20;
    Error::overloaded(format!("the daemon holds {limit} MiB of clients' messages already; retry shortly"))
}

/// The bytes of one buffer, counted against the bound until this is dropped.
#[derive(Default)]
pub struct Reservation(Mutex<Held>);

#[derive(Default)]
struct Held {
    bytes: usize,
    large_since: Option<Instant>,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    pub fn may_grow(&self) -> bool {
        self.bytes() <= SMALL_BYTES || has_room()
    }

    /// Records the buffer's size, which may already be past the bound.
    pub fn set(&self, bytes: usize) {
        let mut held = self.0.lock();
        USED.fetch_add(bytes, Ordering::Relaxed);
        USED.fetch_sub(held.bytes, Ordering::Relaxed);
        held.bytes = bytes;
        if bytes <= SMALL_BYTES {
            held.large_since = None;
        } else {
            held.large_since.get_or_insert_with(Instant::now);
        }
    }

    /// Moves the bytes to a new reservation, for a buffer that changes hands.
    pub fn take(&self) -> Self {
        Self(Mutex::new(std::mem::take(&mut self.0.lock())))
    }

    /// Returns when others are short of memory and this buffer has been large for too long.
    pub async fn hoarded(&self) {
        loop {
            SHORTAGE.notified().await;
            if self.0.lock().large_since.is_some_and(|since| since.elapsed() > HOARDING_TIME) {
                return tracing::warn!(bytes = self.bytes(), "dropping a client that has stalled");
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
