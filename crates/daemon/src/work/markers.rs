//! Markers in the home on work under way in a workspace, by which the next daemon tidies up after a kill.
//!
//! The log says what was begun. These say how far it got, and each goes when its work ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use threadkeep_protocol::Home;

use crate::pools;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A turn's work ends within this long of its last entry or heartbeat, since commands die with the daemon.
const SLACK: Duration = Duration::from_secs(2);

/// The kinds of file in the home's `unfinished/`. A thread has at most one of each.
#[derive(Clone, Copy)]
pub enum RecoveryMarker {
    /// Empty. Its time is that of a running call's last heartbeat.
    Alive,
    /// The guard that is up.
    Guard,
    /// The journal of a patch.
    Patch,
    /// The number of the entry of a revert that is changing files.
    Revert,
}

impl RecoveryMarker {
    pub fn path(self, home: &Home, thread: &str) -> PathBuf {
        let kind = match self {
            Self::Alive => "alive",
            Self::Guard => "guard",
            Self::Patch => "patch",
            Self::Revert => "revert",
        };
        folder(home).join(format!("{thread}.{kind}"))
    }
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("unfinished")
}

pub async fn write(path: PathBuf, bytes: Vec<u8>) -> io::Result<()> {
    pools::TURNS
        .run(move || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = File::create(path)?;
            file.write_all(&bytes)?;
            file.set_modified(SystemTime::now())
        })
        .await
}

/// Keeps a [`RecoveryMarker::Alive`] fresh while `work` runs. Work that takes under a second writes nothing.
pub(super) async fn with_heartbeat<T>(marker: PathBuf, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(done) = tokio::time::timeout(HEARTBEAT, &mut work).await {
            return done;
        }
        // Without it, a crash only leaves more to the user.
        let _ = write(marker.clone(), Vec::new()).await;
    }
}

/// The latest that a turn which a crash cut off can have changed a file.
pub(super) fn time_of_death(marker: &Path, last_entry: SystemTime) -> SystemTime {
    let heartbeat = fs::metadata(marker).and_then(|marker| marker.modified());
    heartbeat.map_or(last_entry, |heartbeat| heartbeat.max(last_entry)) + SLACK
}

pub fn list(home: &Home) -> Vec<PathBuf> {
    fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|file| file.path()).collect()
}
