//! Git's index, read as gitformat-index(5) describes it, into the little that checkpoints need of it.

use std::fmt::Write;
use std::ops::Range;

use gix_hash::{Kind, ObjectId};
use rustix::fs::Stat;

use crate::disk;

const HAS_MORE_FLAGS: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0xfff;
const REGULAR_FILE: u32 = 0o10;

/// The paths that a repository tracks, from the top of its working tree, in order.
#[derive(Default)]
pub(crate) struct Index {
    pub hash: Option<Kind>,
    paths: Vec<u8>,
    entries: Vec<Entry>,
}

struct Entry {
    path: Range<u32>,
    /// What `stat` said when git last compared the file with `id`. Zero if that says nothing of its content.
    stat_digest: u64,
    /// The file was written in the same tick as the index, so it may have changed again unseen.
    is_racy: bool,
    id: ObjectId,
}

/// The bytes of an index file, and the time at which they were written.
pub(crate) type IndexFile = (Vec<u8>, i64);

impl Index {
    /// `read` gets a file of the git directory. An index that is damaged, or that would take more than
    /// `limit` bytes of memory, tracks nothing.
    pub fn load(limit: usize, read: impl Fn(&str) -> Option<IndexFile>) -> Self {
        let Some((bytes, written_ns)) = read("index") else { return Self::default() };
        // The index does not say which hash it uses, and its entries fit only one.
        for hash in [Kind::Sha1, Kind::Sha256] {
            let mut index = Self { hash: Some(hash), ..Self::default() };
            let Some(shared) = index.add_file(&bytes, hash, written_ns, limit) else { continue };
            if let Some((bytes, _)) = shared.and_then(|name| read(&name)) {
                // Git renews the time of a split index's shared part, so all its entries count as racy.
                // Those that have since been removed are covered a while longer.
                index.add_file(&bytes, hash, i64::MIN, limit);
                let Self { paths, entries, .. } = &mut index;
                entries.sort_by_key(|entry| &paths[entry.path.start as usize..entry.path.end as usize]);
            }
            return index;
        }
        Self::default()
    }

    pub fn memory_bytes(&self) -> usize {
        self.paths.len() + self.entries.len() * size_of::<Entry>()
    }

    pub fn all(&self) -> Range<usize> {
        0..self.entries.len()
    }

    /// The entries below a folder, to which the lookups of its names can be confined.
    pub fn below(&self, folder: &[u8]) -> Range<usize> {
        if folder.is_empty() {
            return self.all();
        }
        // "0" is the byte after "/".
        let [start, end] = [b"/", b"0"].map(|after| self.first_from(self.all(), &[folder, after].concat()));
        start..end.max(start)
    }

    /// Whether the path is tracked, or is a folder with something tracked in it.
    pub fn reaches(&self, among: Range<usize>, path: &[u8]) -> bool {
        self.find(among, path).is_some() || !self.below(path).is_empty()
    }

    /// The blob that git made of a file which has not changed since.
    pub fn blob_of(&self, among: Range<usize>, path: &[u8], stat: &Stat) -> Option<ObjectId> {
        let entry = self.find(among, path)?;
        (entry.stat_digest == stat_digest(stat) && !entry.is_racy).then_some(entry.id)
    }

    /// Whether git itself wrote or staged the file as it is.
    pub fn has_as_it_is(&self, path: &[u8], stat: &Stat) -> bool {
        self.find(self.all(), path).is_some_and(|entry| entry.stat_digest == stat_digest(stat))
    }

    fn path(&self, entry: &Entry) -> &[u8] {
        &self.paths[entry.path.start as usize..entry.path.end as usize]
    }

    fn first_from(&self, among: Range<usize>, path: &[u8]) -> usize {
        among.start + self.entries[among].partition_point(|entry| self.path(entry) < path)
    }

    fn find(&self, among: Range<usize>, path: &[u8]) -> Option<&Entry> {
        self.entries.get(self.first_from(among, path)).filter(|entry| self.path(entry) == path)
    }

    /// Adds a file's entries. Returns the name of the file that holds the rest, if the index is split.
    fn add_file(
        &mut self,
        bytes: &[u8],
        hash: Kind,
        written_ns: i64,
        limit: usize,
    ) -> Option<Option<String>> {
        let hash_bytes = hash.len_in_bytes();
        let mut rest = bytes.get(..bytes.len().checked_sub(hash_bytes)?)?.strip_prefix(b"DIRC")?;
        let (version, count) = (number(&mut rest)?, number(&mut rest)?);
        if !(2..=4).contains(&version) {
            return None;
        }
        let mut path = Vec::new();
        for _ in 0..count {
            let at_start = rest.len();
            let mut fields = [0; 10];
            for field in &mut fields {
                *field = number(&mut rest)?;
            }
            let [ctime, ctime_ns, mtime, mtime_ns, _device, inode, mode, _user, _group, size] = fields;
            let id = ObjectId::try_from(rest.split_off(..hash_bytes)?).ok()?;
            let flags = u16::from_be_bytes(take(&mut rest)?);
            if flags & HAS_MORE_FLAGS != 0 {
                rest.split_off(..2)?;
            }
            // Version 4 gives only what differs from the path before, and has no padding.
            let kept = if version == 4 { path.len().checked_sub(varint(&mut rest)?)? } else { 0 };
            path.truncate(kept);
            path.extend_from_slice(rest.split_off(..memchr::memchr(0, rest)?)?);
            rest.split_off(..if version == 4 { 1 } else { 8 - (at_start - rest.len()) % 8 })?;
            if path.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH)
                || self.memory_bytes() + path.len() > limit
            {
                return None;
            }
            // More flags mark a file that is only intended to be added, or that is not checked out.
            let is_plain = flags & (HAS_MORE_FLAGS | STAGE) == 0 && mode >> 12 == REGULAR_FILE;
            let start = self.paths.len() as u32;
            self.paths.extend_from_slice(&path);
            self.entries.push(Entry {
                path: start..self.paths.len() as u32,
                stat_digest: if is_plain {
                    digest([ctime, ctime_ns, mtime, mtime_ns, inode, size])
                } else {
                    0
                },
                is_racy: disk::nanoseconds(ctime.into(), ctime_ns.into()) >= written_ns,
                id,
            });
        }
        let mut shared = None;
        while !rest.is_empty() {
            let (signature, size) = (take(&mut rest)?, number(&mut rest)?);
            let data = rest.split_off(..size as usize)?;
            if signature == *b"link" {
                let name = shared.insert("sharedindex.".to_owned());
                data.get(..hash_bytes)?.iter().try_for_each(|byte| write!(name, "{byte:02x}")).ok()?;
            }
        }
        Some(shared)
    }
}

/// The index keeps the low 32 bits of each field.
fn stat_digest(stat: &Stat) -> u64 {
    let times =
        [stat.st_ctime as u32, stat.st_ctime_nsec as u32, stat.st_mtime as u32, stat.st_mtime_nsec as u32];
    digest([times[0], times[1], times[2], times[3], stat.st_ino as u32, stat.st_size as u32])
}

fn digest(fields: [u32; 6]) -> u64 {
    disk::digest(fields.map(u64::from)) | 1
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    take(rest).map(u32::from_be_bytes)
}

/// Seven bits a byte, highest first. Each further byte also adds one, so no number has two spellings.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0_usize;
    loop {
        let [byte] = take(rest)?;
        number = number.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
        number = number.checked_add(1)?;
    }
}
