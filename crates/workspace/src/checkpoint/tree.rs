//! A workspace's manifest. Trees are immutable and share the folders that did not change.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::Stat;
use threadkeep_store::{Snapshot, Store};

use super::Result;
use super::change::{Content, Reason, Version};

/// Joins names in a stored path. No byte sorts lower, so the store returns a tree in the order of a walk.
pub(super) const SEPARATOR: u8 = 0;

/// A file system's clock moves in ticks, so a write in the tick of a read leaves the same times. A
/// kernel's tick is at most 10 ms; where times have no fraction it can be 2 s.
const FINE_TICK_NS: i64 = 20_000_000;
const COARSE_TICK_NS: i64 = 2_000_000_000;

/// A digest of what `stat` said when a path was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub digest: u64,
    /// Whether any later write is sure to change the digest.
    settled: bool,
}

impl Stamp {
    /// `now_ns` was taken before `stat`.
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    pub fn new(stat: &Stat, now_ns: i64) -> Self {
        let nanos = |seconds: i64, fraction: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(fraction);
        let changed = nanos(stat.st_ctime as i64, stat.st_ctime_nsec as i64);
        let modified = nanos(stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        let fields =
            [changed as u64, modified as u64, stat.st_size as u64, stat.st_ino as u64, stat.st_mode as u64];
        let mix =
            |digest: u64, field: u64| (digest.rotate_left(29) ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK_NS } else { FINE_TICK_NS };
        Self { digest: fields.into_iter().fold(0, mix), settled: changed < now_ns - tick }
    }

    /// Whether what was read under this stamp still holds for a path that now has `current`.
    pub fn vouches_for(self, current: Self) -> bool {
        self.settled && self.digest == current.digest
    }
}

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// A file or a link.
    Leaf(Version, Stamp),
    Dir(Arc<Dir>),
    /// Something is there, and the checkpoint does not hold it. So it is never taken for new.
    LeftOut(Reason, Stamp),
}

#[derive(Debug, Default)]
pub(super) struct Dir {
    pub mode: u16,
    /// Neither is stored, so a folder is listed and judged again after a restart.
    pub stamp: Stamp,
    pub ignores: Option<u64>,
    /// Every name in the folder, in order.
    pub entries: Vec<(Arc<OsStr>, Node)>,
}

impl Dir {
    pub fn get(&self, name: &OsStr) -> Option<&Node> {
        let index = self.entries.binary_search_by(|(entry, _)| (**entry).cmp(name)).ok()?;
        Some(&self.entries[index].1)
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Leaf(a, stamp_a), Self::Leaf(b, stamp_b)) => (a, stamp_a) == (b, stamp_b),
            (Self::Dir(a), Self::Dir(b)) => Arc::ptr_eq(a, b),
            (Self::LeftOut(a, stamp_a), Self::LeftOut(b, stamp_b)) => (a, stamp_a) == (b, stamp_b),
            _ => false,
        }
    }
}

impl Node {
    pub fn version(node: Option<&Self>) -> Result<Version, Reason> {
        match node {
            None => Ok(Version::Absent),
            Some(Self::Leaf(version, _)) => Ok(*version),
            Some(Self::Dir(dir)) => Ok(Version::Dir(dir.mode)),
            Some(Self::LeftOut(reason, _)) => Err(*reason),
        }
    }

    pub fn as_dir(&self) -> Option<&Arc<Dir>> {
        if let Self::Dir(dir) = self { Some(dir) } else { None }
    }

    pub fn children(node: Option<&Self>) -> &[(Arc<OsStr>, Self)] {
        node.and_then(Self::as_dir).map_or(&[], |dir| &dir.entries)
    }

    /// What was at a path below `root`, or why that is unknown.
    pub fn find(root: Option<&Self>, relative: &Path) -> Result<Version, Reason> {
        let mut node = root;
        for name in relative {
            Self::version(node)?;
            node = node.and_then(Self::as_dir).and_then(|dir| dir.get(name));
        }
        Self::version(node)
    }

    /// What the store keeps of a node, where it differs in more than whether its stamp has settled.
    pub fn identity(&self) -> (Result<Version, Reason>, u64) {
        (Self::version(Some(self)), self.stamp().digest)
    }

    fn stamp(&self) -> Stamp {
        match self {
            Self::Leaf(_, stamp) | Self::LeftOut(_, stamp) => *stamp,
            Self::Dir(_) => Stamp::default(),
        }
    }

    /// A kind, the mode or the reason, the stamp, and the content's hash if there is one.
    pub fn encode(&self) -> Vec<u8> {
        let version = Self::version(Some(self));
        let (kind, number) = match version {
            Ok(Version::File(mode, _)) => (b'f', mode),
            Ok(Version::Dir(mode)) => (b'd', mode),
            Ok(_) => (b'l', 0),
            Err(reason) => (b'x', reason as u16),
        };
        let mut state = vec![kind, self.stamp().settled.into()];
        state.extend(number.to_le_bytes().into_iter().chain(self.stamp().digest.to_le_bytes()));
        state.extend(version.ok().and_then(Version::content).iter().flat_map(|content| content.0.as_bytes()));
        state
    }

    fn decode(state: &[u8]) -> Option<Self> {
        use Reason::{Ignored, OverLimit, Protected, Special, TooLarge, Unreadable};
        let (&[kind, settled, low, high], rest) = state.split_first_chunk()?;
        let (digest, hash) = rest.split_first_chunk()?;
        let number = u16::from_le_bytes([low, high]);
        let stamp = Stamp { digest: u64::from_le_bytes(*digest), settled: settled == 1 };
        let content = blake3::Hash::from_slice(hash).ok().map(Content);
        Some(match kind {
            b'f' => Self::Leaf(Version::File(number, content?), stamp),
            b'l' => Self::Leaf(Version::Link(content?), stamp),
            b'd' => Self::Dir(Arc::new(Dir { mode: number, ..Dir::default() })),
            _ => {
                let reasons = [Ignored, Protected, TooLarge, OverLimit, Unreadable, Special];
                Self::LeftOut(reasons.into_iter().find(|reason| *reason as u16 == number)?, stamp)
            }
        })
    }
}

/// Reads a stored tree. The root's path is empty, and each other is its parent's, a separator and a name.
pub(super) fn load(store: &Store, snapshot: &Snapshot) -> Result<Option<Node>> {
    fn close_down_to(open: &mut Vec<(Arc<OsStr>, Node)>, depth: usize) {
        while open.len() > depth
            && let Some(mut child) = open.pop()
        {
            if let Some(dir) = unshared_dir(&mut child.1) {
                dir.entries.shrink_to_fit();
            }
            if let Some(parent) = open.last_mut().and_then(|(_, parent)| unshared_dir(parent)) {
                parent.entries.push(child);
            }
        }
    }
    fn unshared_dir(node: &mut Node) -> Option<&mut Dir> {
        if let Node::Dir(dir) = node { Arc::get_mut(dir) } else { None }
    }

    let mut open = Vec::new();
    store.read_workspace(snapshot, |path, state| {
        close_down_to(&mut open, path.iter().filter(|&&byte| byte == SEPARATOR).count());
        let name = path.rsplit(|&byte| byte == SEPARATOR).next().unwrap_or_default();
        let node = Node::decode(state).unwrap_or(Node::LeftOut(Reason::Unreadable, Stamp::default()));
        open.push((OsStr::from_bytes(name).into(), node));
    })?;
    close_down_to(&mut open, 1);
    Ok(open.pop().map(|(_, root)| root))
}
