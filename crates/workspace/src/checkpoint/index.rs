//! The paths that git tracks, read from its index as gitformat-index(5) describes it. Asking git would
//! run whatever `core.fsmonitor` names, outside the sandbox.

use std::cell::Cell;
use std::fmt::Write;

/// SHA-1's and SHA-256's. The index does not say which it uses, and its entries fit only one.
const HASH_BYTES: [usize; 2] = [20, 32];
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;
const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_SCAN_BYTES: usize = 256 << 20;

/// What a scan may still spend on indexes, in bytes read and bytes of paths. A workspace may hold any
/// number of repositories, and a small index very long paths.
pub(super) struct Room(Cell<usize>);

impl Room {
    pub fn new() -> Self {
        Self(Cell::new(MAX_SCAN_BYTES))
    }

    fn spend(&self, bytes: usize) -> Option<()> {
        self.0.get().checked_sub(bytes).map(|left| self.0.set(left))
    }
}

/// Paths from the top of the working tree, in order.
#[derive(Default)]
pub(super) struct Tracked(Vec<Box<[u8]>>);

impl Tracked {
    /// `read` gets up to so many bytes of a file in the git directory. An index that is damaged or too
    /// large tracks nothing.
    pub fn load(room: &Room, read: impl Fn(&str, u64) -> Option<Vec<u8>>) -> Self {
        let parse_file = |name: &str| {
            let bytes = read(name, room.0.get().min(MAX_FILE_BYTES) as u64)?;
            room.spend(bytes.len())?;
            HASH_BYTES.into_iter().find_map(|hash_bytes| parse(&bytes, hash_bytes, room))
        };
        let Some(Index { mut paths, shared }) = parse_file("index") else { return Self::default() };
        // What a split index has since removed from its shared part is covered a while longer.
        paths.extend(shared.and_then(|name| parse_file(&name)).into_iter().flat_map(|index| index.paths));
        paths.sort();
        Self(paths)
    }

    /// Whether the path is tracked, or is a folder with something tracked in it.
    pub fn reaches(&self, path: &[u8]) -> bool {
        let first_from = |start: &[u8]| self.0.get(self.0.partition_point(|known| **known < *start));
        let folder = [path, b"/"].concat();
        first_from(path).is_some_and(|known| **known == *path)
            || first_from(&folder).is_some_and(|known| known.starts_with(&folder))
    }
}

struct Index {
    paths: Vec<Box<[u8]>>,
    /// The file that holds the rest of a split index.
    shared: Option<String>,
}

fn parse(bytes: &[u8], hash_bytes: usize, room: &Room) -> Option<Index> {
    let mut rest = bytes.get(..bytes.len().checked_sub(hash_bytes)?)?.strip_prefix(b"DIRC")?;
    let (version, count) = (u32::from_be_bytes(take(&mut rest)?), u32::from_be_bytes(take(&mut rest)?));
    if !(2..=4).contains(&version) {
        return None;
    }
    let (mut paths, mut path) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let at_start = rest.len();
        rest.split_off(..STAT_BYTES + hash_bytes)?;
        let flags = u16::from_be_bytes(take(&mut rest)?);
        if flags & HAS_MORE_FLAGS != 0 {
            rest.split_off(..2)?;
        }
        // Version 4 gives only what differs from the path before, and has no padding.
        let kept = if version == 4 { path.len().checked_sub(varint(&mut rest)?)? } else { 0 };
        path.truncate(kept);
        path.extend_from_slice(rest.split_off(..memchr::memchr(0, rest)?)?);
        rest.split_off(..if version == 4 { 1 } else { 8 - (at_start - rest.len()) % 8 })?;
        if path.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
            return None;
        }
        room.spend(path.len())?;
        paths.push(path.as_slice().into());
    }
    let mut shared = None;
    while !rest.is_empty() {
        let (signature, size) = (take(&mut rest)?, u32::from_be_bytes(take(&mut rest)?));
        let data = rest.split_off(..size as usize)?;
        if signature == *b"link" {
            let name = shared.insert("sharedindex.".to_owned());
            data.get(..hash_bytes)?.iter().try_for_each(|byte| write!(name, "{byte:02x}")).ok()?;
        }
    }
    Some(Index { paths, shared })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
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
