//! Small files that say what was under way, so that the daemon which follows a crash can finish it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// Commands die with the daemon, so they end within this long of its last sign of life.
pub(crate) const SLACK: Duration = Duration::from_secs(2);

/// A file that exists while some work is under way. Its time is that of the last heartbeat.
pub(crate) struct RecoveryMarker {
    /// Absent where nothing outlives this process.
    path: Option<PathBuf>,
    written: Option<Vec<u8>>,
}

impl RecoveryMarker {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, written: None }
    }

    /// What a daemon that died left at `path`, and the latest that its commands can have changed a file.
    pub fn read<T: DeserializeOwned>(path: &Path) -> Option<(T, i64)> {
        let died = path.metadata().and_then(|metadata| metadata.modified()).ok()? + SLACK;
        Some((serde_json::from_slice(&fs::read(path).ok()?).ok()?, disk::to_ns(died)))
    }

    /// Writes the marker, or with `None` removes it. A failure only costs the recovery, so it is logged.
    pub fn set(&mut self, state: Option<&impl Serialize>) {
        let Some(path) = &self.path else { return };
        let bytes = state.and_then(|state| serde_json::to_vec(state).ok());
        if bytes == self.written {
            return self.beat();
        }
        let outcome = match &bytes {
            Some(bytes) => replace(path, |draft| fs::write(draft, bytes)),
            None => fs::remove_file(path),
        };
        if let Err(error) = outcome {
            tracing::warn!("cannot update {}, which is needed if the daemon dies: {error}", path.display());
        }
        self.written = bytes;
    }

    pub fn is_set(&self) -> bool {
        self.written.is_some()
    }

    pub fn beat(&self) {
        if let (Some(path), true) = (&self.path, self.is_set()) {
            // Without it, a crash only leaves more to the user.
            let _ =
                File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
    }
}

/// Has `write` make a file under another name, and puts that in place, so that a kill leaves no half.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    // A workspace's files differ only in their extensions, and another's owner may be writing one of them.
    let draft = path.with_added_extension("draft");
    let outcome = write(&draft).and_then(|()| {
        // A rename over an existing file makes ext4 write the new one out at once.
        let _ = fs::remove_file(path);
        fs::rename(&draft, path)
    });
    if outcome.is_err() {
        let _ = fs::remove_file(draft);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_markers_of_one_workspace_can_be_written_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let [calls, guard] = ["key.calls", "key.guard"].map(|name| folder.path().join(name));
        let write_both = |draft: &Path| {
            fs::write(draft, "calls")?;
            replace(&guard, |draft| fs::write(draft, "guard"))
        };
        replace(&calls, write_both).unwrap();
        assert_eq!([calls, guard].map(|path| fs::read_to_string(path).unwrap()), ["calls", "guard"]);
    }
}
