//! The manifests of store format 1, of which one remains for each turn that was open at the upgrade.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use threadkeep_store::{Store, StoreError};

use super::Tree;
use super::manifest::{decode_state, place};
use super::node::{Entry, Node, State};
use crate::checkpoint::Version;
use crate::disk::Stamp;

/// Format 1 kept no inodes. Zero would mean that the entry is only inferred from its folder's.
const UNKNOWN_INODE: u64 = u64::MAX;

impl Tree {
    /// Starts from the workspace as `thread`'s open turn found it.
    pub fn start_from_format_1(
        &mut self,
        store: &Store,
        thread: &str,
        workspace: i64,
    ) -> Result<(), StoreError> {
        let mut root = None;
        store.read_format_1_manifest(thread, workspace, |path, state| {
            // A zero byte comes before each name.
            let path: PathBuf = path.split(|&byte| byte == 0).skip(1).map(OsStr::from_bytes).collect();
            let node = decode(state)
                .map(|entry| Node::new(entry, matches!(entry.state, State::Known(Version::Dir(_)))));
            place(&mut root, path.parent().unwrap_or(&path), path.file_name().unwrap_or_default(), node);
        })?;
        if let Some(root) = root {
            self.start_from(root);
        }
        Ok(())
    }
}

/// A kind, whether the stamp had settled, the mode or the reason, the stamp, and the content's hash.
fn decode(state: &[u8]) -> Option<Entry> {
    let (&[kind, settled, low, high], rest) = state.split_first_chunk()?;
    let (digest, hash) = rest.split_first_chunk()?;
    let state = decode_state(kind, u16::from_le_bytes([low, high]), hash)?;
    let stamp = Stamp { digest: u64::from_le_bytes(*digest), settled: settled == 1 };
    Some(Entry { stamp, ..Entry::bare(state, UNKNOWN_INODE) })
}
