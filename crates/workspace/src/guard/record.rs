//! What is remembered of a guarded file.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use threadkeep_sandbox::git::config::{self, Setting};
use threadkeep_sandbox::read_small;

use super::Guarded;
use crate::checkpoint::Content;
use crate::disk::{self, Stamp};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Past this, only small files are kept, which settings and hooks are.
const MAX_TOTAL_BYTES: u64 = 4 << 20;
const SMALL_FILE_BYTES: u64 = 8 << 10;

/// A link's target or a file's contents. Either may be any bytes, and nearly always is text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Bytes {
    Text(String),
    Binary(Vec<u8>),
}

impl Bytes {
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    pub fn as_path(&self) -> &Path {
        OsStr::from_bytes(self.as_slice()).as_ref()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Binary(error.into_bytes()), Self::Text)
    }
}

/// What is at a guarded path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Contents {
    File {
        mode: u16,
        bytes: Bytes,
    },
    Link(Bytes),
    /// Of a skill, which is never put back.
    Hashed(Content),
    /// The digest of its `stat`, for what is too large, unreadable or special. No command can set a change
    /// time, so a change is seen, but the original cannot be put back.
    Opaque(u64),
}

/// A guarded file as it was last read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Recorded {
    pub kind: Guarded,
    pub contents: Contents,
    #[serde(skip)]
    stamp: Stamp,
}

impl Recorded {
    /// Reads a path, unless `old` still holds. `total_bytes` counts what one check keeps.
    pub fn read(path: &Path, kind: Guarded, old: Option<&Self>, total_bytes: &mut u64) -> Option<Self> {
        let now_ns = disk::now_ns();
        let stat = rustix::fs::lstat(path).ok()?;
        let stamp = Stamp::new(&stat, now_ns);
        let was_opaque = old.is_some_and(|old| old.contents == Contents::Opaque(stamp.digest));
        let contents = if let Some(old) = old.filter(|old| was_opaque || old.stamp.vouches_for(stamp)) {
            old.contents.clone()
        } else if disk::kind(&stat) == FileType::Symlink {
            Contents::Link(std::fs::read_link(path).ok()?.into_os_string().into_vec().into())
        } else {
            // A file that was kept whole is read whole again, or it would seem to have changed.
            let was_kept = old.is_some_and(|old| matches!(old.contents, Contents::File { .. }));
            let has_room = kind == Guarded::Skill || was_kept || *total_bytes < MAX_TOTAL_BYTES;
            match read_small(path, if has_room { MAX_FILE_BYTES } else { SMALL_FILE_BYTES }) {
                Some(bytes) if kind == Guarded::Skill => Contents::Hashed(Content::of(&bytes)),
                Some(bytes) => Contents::File { mode: disk::mode(&stat) & 0o777, bytes: bytes.into() },
                None => Contents::Opaque(stamp.digest),
            }
        };
        if let Contents::File { bytes, .. } = &contents {
            *total_bytes += bytes.as_slice().len() as u64;
        }
        Some(Self { kind, contents, stamp })
    }

    /// Equal for files that would do the same under the same name, in whatever folder they are.
    pub fn fingerprint(&self, path: &Path) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        hasher
            .update(&[self.kind as u8])
            .update(path.file_name().unwrap_or_default().as_bytes())
            .update(&[0]);
        match (&self.contents, self.kind) {
            (Contents::File { bytes, .. }, Guarded::GitSetting)
                if let Some((_, risky)) = split_settings(bytes) =>
            {
                hasher.update(b"s").update(&config::render(&risky))
            }
            (Contents::File { mode, bytes }, _) => {
                hasher.update(&[b'f', (mode & 0o100) as u8]).update(bytes.as_slice())
            }
            (Contents::Link(target), _) => hasher.update(b"l").update(target.as_slice()),
            (Contents::Hashed(content), _) => hasher.update(b"h").update(content.0.as_bytes()),
            (Contents::Opaque(digest), _) => hasher.update(b"o").update(&digest.to_le_bytes()),
        };
        hasher.finalize()
    }
}

/// The settings that are known to be harmless, and the others.
fn split_settings(text: &Bytes) -> Option<(Vec<Setting>, Vec<Setting>)> {
    Some(config::parse(text.as_slice())?.into_iter().partition(Setting::is_harmless))
}

/// A git configuration with its harmless changes kept and all others undone.
pub(super) fn without_new_programs(old: Option<&Contents>, now: &Contents) -> Option<Contents> {
    let Contents::File { mode, bytes } = now else { return old.cloned() };
    let Some((harmless, risky)) = split_settings(bytes) else { return old.cloned() };
    let (old_harmless, old_risky) = match old {
        Some(Contents::File { bytes, .. }) => split_settings(bytes).unwrap_or_default(),
        Some(Contents::Link(_)) => return old.cloned(),
        _ => Default::default(),
    };
    // Taking a setting away runs nothing, and putting it back would install one.
    let kept: Vec<&Setting> =
        old_risky.iter().filter(|old| risky.iter().any(|new| new.name == old.name)).collect();
    if risky.iter().all(|setting| old_risky.contains(setting)) {
        Some(now.clone())
    } else if harmless == old_harmless && kept.len() == old_risky.len() {
        old.cloned()
    } else {
        Some(Contents::File { mode: *mode, bytes: config::render(harmless.iter().chain(kept)).into() })
    }
}
