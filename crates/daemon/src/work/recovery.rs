//! Notes in the home on work under way in a workspace, by which the next daemon tidies up after a kill.
//!
//! The log says what was begun. These say how far it got, and each goes when its work ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use threadkeep_protocol::Home;
use threadkeep_tools::patch;

use super::{files, guard};
use crate::blocking;
use crate::daemon::Daemon;
use crate::thread::open;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A turn's work ends within this long of its last entry or heartbeat, since commands die with the daemon.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Note {
    /// Empty. Its time is that of a running call's last heartbeat.
    Alive,
    /// The guard that is up.
    Guard,
    /// The journal of a patch.
    Patch,
    /// The number of the entry of a revert that is changing files.
    Revert,
}

impl Note {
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
    blocking(move || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create(path)?;
        file.write_all(&bytes)?;
        file.set_modified(SystemTime::now())
    })
    .await
}

/// Keeps a [`Note::Alive`] fresh while `work` runs. Work that takes under a second writes nothing.
pub(super) async fn with_heartbeat<T>(note: PathBuf, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(done) = tokio::time::timeout(HEARTBEAT, &mut work).await {
            return done;
        }
        // Without it, a crash only leaves more to the user.
        let _ = write(note.clone(), Vec::new()).await;
    }
}

/// The latest that a turn which a crash cut off can have changed a file.
pub(super) fn time_of_death(note: &Path, last_entry: SystemTime) -> SystemTime {
    let heartbeat = fs::metadata(note).and_then(|note| note.modified());
    heartbeat.map_or(last_entry, |heartbeat| heartbeat.max(last_entry)) + SLACK
}

/// Acts on the notes of a daemon that died.
pub async fn recover(daemon: &Arc<Daemon>) {
    // Listed at once, before this daemon writes any.
    let notes: Vec<_> = fs::read_dir(folder(&daemon.home)).into_iter().flatten().flatten().collect();
    for path in notes.iter().map(fs::DirEntry::path) {
        let id = path.file_stem().unwrap_or_default().to_string_lossy();
        let is = |note: Note| path == note.path(&daemon.home, &id);
        // Opening a thread ends its turn, which deals with the other notes.
        match open(daemon, &id).await {
            Ok(thread) if is(Note::Guard) => thread.bench.guard.lift_if_inherited().await,
            Ok(mut thread) if is(Note::Revert) => files::finish_revert(daemon, &mut thread, &path).await,
            Ok(thread) if thread.state().active.is_some() => {}
            // The log has lost the turn. If the thread remains, its lock keeps the next one from starting.
            _thread => {
                if is(Note::Guard) {
                    guard::restore_unowned(&path).await;
                } else if is(Note::Patch) {
                    let journal = path.clone();
                    blocking(move || patch::recover(&journal)).await.inspect(|it| tracing::warn!("{it}"));
                }
                let _ = fs::remove_file(&path);
            }
        }
    }
}
