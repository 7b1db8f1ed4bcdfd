//! A tree in a file. It spares the next daemon from reading unchanged files, and after a crash it tells
//! what the commands that were cut short had changed.
//!
//! The file is a list of checksummed frames: the whole tree, and then each batch of later changes. It is
//! never synced, since whatever is lost of it is read again from the workspace.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use super::Tree;
use super::node::{Entry, Node, State};
use crate::checkpoint::{Content, Reason, Version};
use crate::disk::Stamp;
use crate::marker;

const MAGIC: &[u8] = b"threadkeep tree 1\n";
const FRAME_BYTES: usize = 1 << 20;
/// About what one name takes.
const NAME_BYTES: u64 = 80;
/// With more unsaved paths than this, the whole tree is written again.
const MAX_UNSAVED: usize = 50_000;

/// The kinds of record. Each but the first is about a name in the folder that the last `IN_FOLDER` gave.
const IN_FOLDER: u8 = b'/';
const REMOVED: u8 = b'-';
const FILE: u8 = b'f';
const FOLDER: u8 = b'd';

/// The file of one tree, and what the tree has that the file lacks.
pub(crate) struct Manifest {
    path: PathBuf,
    /// Zero while the file is missing or outdated.
    pub length: u64,
    /// The length when it was last written whole.
    base_length: u64,
    unsaved: BTreeSet<PathBuf>,
}

impl Manifest {
    pub fn new(path: PathBuf) -> Self {
        Self { path, length: 0, base_length: 0, unsaved: BTreeSet::new() }
    }

    /// The tree as far as the file is whole, and the length of that part.
    pub fn load(&self) -> Option<(Node, u64)> {
        let bytes = fs::read(&self.path).ok()?;
        let (mut rest, mut root) = (bytes.strip_prefix(MAGIC)?, None);
        while let Some((records, after)) = next_frame(rest) {
            apply(records, &mut root)?;
            rest = after;
        }
        let mut root = root?;
        root.update_all(&|_| {});
        Some((root, (bytes.len() - rest.len()) as u64))
    }

    /// Notes absolute paths whose entries have changed.
    pub fn note<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        if self.length > 0 {
            self.unsaved.extend(paths.cloned());
        }
        if self.unsaved.len() > MAX_UNSAVED {
            self.unsaved.clear();
            self.length = 0;
        }
    }

    /// Brings the file up to date, or removes it if that fails or would take more than `room` bytes.
    /// Returns whether it was made anew.
    pub fn save(&mut self, tree: &Tree, room: u64) -> bool {
        let unsaved = std::mem::take(&mut self.unsaved);
        let is_usable = self.length > 0 && self.length < 2 * self.base_length + FRAME_BYTES as u64;
        if is_usable && (unsaved.is_empty() || self.append(tree, &unsaved).is_ok()) {
            return false;
        }
        self.length = 0;
        let names =
            tree.root().and_then(|root| root.folder.as_ref()).map_or(0, |folder| folder.summary.names);
        let outcome = if names as u64 * NAME_BYTES < room {
            self.rewrite(tree)
        } else {
            Err(io::ErrorKind::StorageFull.into())
        };
        if let Err(error) = &outcome {
            tracing::warn!("cannot write {}: {error}", self.path.display());
            self.remove();
        }
        outcome.is_ok()
    }

    pub fn remove(&mut self) {
        self.length = 0;
        let _ = fs::remove_file(&self.path);
    }

    fn append(&mut self, tree: &Tree, paths: &BTreeSet<PathBuf>) -> io::Result<()> {
        let mut records = Vec::new();
        for relative in paths.iter().filter_map(|path| path.strip_prefix(tree.path()).ok()) {
            put_text(&mut records, IN_FOLDER, relative.parent().unwrap_or(relative).as_os_str());
            let name = relative.file_name().unwrap_or_default();
            match tree.root().and_then(|root| root.get(relative)) {
                Some(node) => put_node(&mut records, name, node),
                None => put_text(&mut records, REMOVED, name),
            }
        }
        self.length += write_frame(&mut File::options().append(true).open(&self.path)?, &mut records)?;
        Ok(())
    }

    fn rewrite(&mut self, tree: &Tree) -> io::Result<()> {
        let mut length = MAGIC.len() as u64;
        marker::replace(&self.path, |draft| {
            let (mut file, mut records, mut outcome) = (File::create(draft)?, Vec::new(), Ok(()));
            file.write_all(MAGIC)?;
            let Some(root) = tree.root() else { return Ok(()) };
            put_node(&mut records, "".as_ref(), root);
            root.walk_folders(
                Path::new(""),
                &|node, _| node.covered_folder().is_some(),
                &mut |path, folder| {
                    put_text(&mut records, IN_FOLDER, path.as_os_str());
                    folder.names.iter().for_each(|(name, node)| put_node(&mut records, name, node));
                    if records.len() >= FRAME_BYTES && outcome.is_ok() {
                        outcome = write_frame(&mut file, &mut records).map(|written| length += written);
                    }
                },
            );
            outcome.and_then(|()| write_frame(&mut file, &mut records)).map(|written| length += written)
        })?;
        self.length = length;
        self.base_length = length;
        Ok(())
    }
}

fn checksum(records: &[u8]) -> [u8; 8] {
    let mut checksum = [0; 8];
    checksum.copy_from_slice(&blake3::hash(records).as_bytes()[..8]);
    checksum
}

/// Writes the records out and empties them. Returns how many bytes that took.
fn write_frame(file: &mut File, records: &mut Vec<u8>) -> io::Result<u64> {
    let header = [(records.len() as u64).to_le_bytes(), checksum(records)].concat();
    file.write_all(&header)?;
    file.write_all(records)?;
    let length = header.len() + records.len();
    records.clear();
    Ok(length as u64)
}

fn next_frame(mut rest: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, expected) = (u64::from_le_bytes(take(&mut rest)?), take(&mut rest)?);
    let (records, after) = rest.split_at_checked(length.try_into().ok()?)?;
    (checksum(records) == expected).then_some((records, after))
}

fn put_text(records: &mut Vec<u8>, kind: u8, text: &OsStr) {
    records.push(kind);
    records.extend_from_slice(text.as_bytes());
    records.push(0);
}

fn put_node(records: &mut Vec<u8>, name: &OsStr, node: &Node) {
    put_text(records, if node.folder.is_some() { FOLDER } else { FILE }, name);
    let Entry { state, stamp, inode, size, has_other_names } = &node.entry;
    let (kind, number, id): (u8, u16, &[u8]) = match state {
        State::Known(Version::File(mode, content)) => (b'f', *mode, content.0.as_bytes()),
        State::Known(Version::Link(content)) => (b'l', 0, content.0.as_bytes()),
        State::Known(Version::Dir(mode)) => (b'd', *mode, &[]),
        State::Known(Version::Absent) => (b'-', 0, &[]),
        State::InGit { mode, id } => (b'g', *mode, id.as_bytes()),
        State::Unread => (b'?', 0, &[]),
        State::LeftOut(reason) => (b'x', *reason as u16, &[]),
    };
    records.extend_from_slice(&[kind, stamp.settled.into(), (*has_other_names).into(), id.len() as u8]);
    records.extend_from_slice(&number.to_le_bytes());
    for field in [stamp.digest, *inode, *size] {
        records.extend_from_slice(&field.to_le_bytes());
    }
    records.extend_from_slice(id);
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take_entry(rest: &mut &[u8]) -> Option<Entry> {
    let [kind, settled, has_other_names, id_length] = take(rest)?;
    let number = u16::from_le_bytes(take(rest)?);
    let mut field = || take(rest).map(u64::from_le_bytes);
    let (digest, inode, size) = (field()?, field()?, field()?);
    let state = decode_state(kind, number, rest.split_off(..id_length.into())?)?;
    // The packs of that time are no longer open, so a blob has to be found again.
    let settled = settled == 1 && !matches!(state, State::InGit { .. });
    Some(Entry {
        state,
        stamp: Stamp { digest, settled },
        inode,
        size,
        has_other_names: has_other_names == 1,
    })
}

/// `number` is a mode or a reason, and `id` the hash of the content.
pub(super) fn decode_state(kind: u8, number: u16, id: &[u8]) -> Option<State> {
    use Reason::{Ignored, NoSpace, OverLimit, Protected, Repository, Special, TooLarge, Unreadable};
    let content = || blake3::Hash::from_slice(id).ok().map(Content);
    let reasons = [Ignored, Protected, TooLarge, OverLimit, Unreadable, Special, Repository, NoSpace];
    Some(match kind {
        b'f' => State::Known(Version::File(number, content()?)),
        b'l' => State::Known(Version::Link(content()?)),
        b'd' => State::Known(Version::Dir(number)),
        b'-' => State::Known(Version::Absent),
        b'g' => State::InGit { mode: number, id: ObjectId::try_from(id).ok()? },
        b'x' => State::LeftOut(reasons.into_iter().find(|reason| *reason as u16 == number)?),
        _ => State::Unread,
    })
}

fn apply(mut records: &[u8], root: &mut Option<Node>) -> Option<()> {
    let mut folder = Path::new("");
    while let Some([kind]) = take(&mut records) {
        let text = OsStr::from_bytes(records.split_off(..memchr::memchr(0, records)?)?);
        records.split_off(..1)?;
        match kind {
            IN_FOLDER => folder = Path::new(text),
            REMOVED => place(root, folder, text, None),
            _ => place(root, folder, text, Some(Node::new(take_entry(&mut records)?, kind == FOLDER))),
        }
    }
    Some(())
}

/// Sets a name in a folder of the tree. The root has an empty name.
pub(super) fn place(root: &mut Option<Node>, folder: &Path, name: &OsStr, node: Option<Node>) {
    let old = root.as_mut().and_then(|root| root.get_mut(folder)?.get_mut(Path::new(name)));
    if let (Some(old), Some(new)) = (old, &node)
        && old.covered_folder().is_some()
        && new.covered_folder().is_some()
    {
        // The folder keeps what it holds.
        old.entry = new.entry;
    } else if name.is_empty() {
        *root = node;
    } else if let Some(parent) = root.as_mut().and_then(|root| root.get_mut(folder))
        && let (None, Some(parent)) = (parent.entry.left_out(), &mut parent.folder)
    {
        parent.set(name, node);
    }
}
