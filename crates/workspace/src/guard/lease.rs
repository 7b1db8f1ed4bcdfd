//! What lets the guard act after a power cut, which may take its marker and keep what a command planted.
//!
//! A sync for each command would slow every step. So one synced copy of the guard's state stands for all the
//! commands of the next minute, unless a guarded file or what they may write changes first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use rustix::time::ClockId;
use threadkeep_sandbox::{durable, real};

use super::{ArmedGuard, Writer};
use crate::disk;

const LENGTH_NS: i64 = 60_000_000_000;
/// A lease is renewed this long before its end, which leaves several heartbeats to do that.
const RENEWAL_NS: i64 = 5_000_000_000;

impl ArmedGuard {
    pub(super) fn new_lease(&self) -> Self {
        Self { leased_until_ns: Some(disk::now_ns() + LENGTH_NS), ..self.clone() }
    }

    /// Whether this lease would still find all that the commands of `armed` may plant.
    pub(super) fn stands_for(&self, armed: &Self) -> bool {
        let is_known = |writer: &Writer| {
            self.writers.iter().any(|known| known.rules == writer.rules && known.linked == writer.linked)
        };
        let leased_files = self.files.iter().map(|(path, file)| (path, &file.contents));
        self.leased_until_ns.is_some_and(|end| disk::now_ns() < end - RENEWAL_NS)
            && armed.writers.iter().all(is_known)
            && leased_files.eq(armed.files.iter().map(|(path, file)| (path, &file.contents)))
    }

    /// The lease at `path`, if the machine has restarted since it was written. Otherwise no marker has been lost.
    pub fn leased_before_restart(path: &Path) -> Option<Self> {
        let written = path.metadata().and_then(|metadata| metadata.modified()).ok()?;
        if disk::to_ns(written) >= boot_ns() {
            return None;
        }
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}

/// Returns once the new lease is on the disk. Until then, the old one is.
pub(super) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    // The folder may be new as well.
    durable::sync(real(path).ancestors().skip(1).take(2));
    Ok(())
}

fn boot_ns() -> i64 {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    let up = rustix::time::clock_gettime(clock);
    disk::now_ns() - disk::nanoseconds(up.tv_sec, up.tv_nsec)
}
