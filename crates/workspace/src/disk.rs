//! Reading the file system without following links. A command in the sandbox can swap one in at any
//! moment, and this code runs outside it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
pub(crate) use threadkeep_sandbox::open_parent;

use crate::checkpoint::{Content, Reason, Version};

/// A file system's clock moves in ticks, so a write in the tick of a read leaves the same times. A
/// kernel's tick is at most 10 ms; where times have no fraction it can be 2 s.
const FINE_TICK_NS: i64 = 20_000_000;
const COARSE_TICK_NS: i64 = 2_000_000_000;
const NO_LINKS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Whether removing `paths` would leave a folder empty.
pub(crate) fn holds_only(folder: &Path, paths: &HashSet<PathBuf>) -> bool {
    let dir = open_parent(folder).and_then(|(parent, name)| open_dir(parent, name));
    let others = dir.and_then(|dir| list(dir, |name, _| !paths.contains(&folder.join(name))));
    others.is_ok_and(|names| names.is_empty())
}

pub(crate) fn open_dir(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(parent, name, NO_LINKS | OFlags::DIRECTORY, Mode::empty())
}

pub(crate) fn stat(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<Stat> {
    rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
}

/// Whether an error means that nothing is at the path, as when a file or a link is in a folder's place.
pub(crate) fn is_absent(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn mode(stat: &Stat) -> u16 {
    (stat.st_mode & 0o7777) as _
}

/// The names in a folder that `keep` chooses, in order. Some file systems leave the type unknown.
pub(crate) fn list(
    dir: impl AsFd,
    keep: impl Fn(&OsStr, FileType) -> bool,
) -> rustix::io::Result<Vec<Box<OsStr>>> {
    let mut names: Vec<Box<OsStr>> = Vec::new();
    for entry in rustix::fs::Dir::read_from(dir)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." && keep(name, entry.file_type()) {
            names.push(name.into());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// A regular file's bytes, or `None` if it has more than `most`.
pub(crate) fn read_file(parent: impl AsFd, name: &OsStr, most: u64) -> io::Result<Option<Vec<u8>>> {
    // Without NONBLOCK, opening a named pipe waits for a writer.
    let flags = NO_LINKS | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::openat(parent, name, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    if metadata.len() > most {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(most + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= most).then_some(bytes))
}

/// What is at a path, with its content, or why a checkpoint cannot hold it.
pub(crate) type Sighting = Result<(Version, Vec<u8>), Reason>;

pub(crate) fn read(parent: impl AsFd, name: &OsStr, stat: &Stat, most: u64) -> Sighting {
    match kind(stat) {
        FileType::Directory => Ok((Version::Dir(mode(stat)), Vec::new())),
        FileType::RegularFile => {
            let bytes =
                read_file(parent, name, most).map_err(|_| Reason::Unreadable)?.ok_or(Reason::TooLarge)?;
            Ok((Version::File(mode(stat), Content::of(&bytes)), bytes))
        }
        FileType::Symlink => {
            let target = rustix::fs::readlinkat(parent, name, Vec::new()).map_err(|_| Reason::Unreadable)?;
            Ok((Version::Link(Content::of(target.as_bytes())), target.into_bytes()))
        }
        _ => Err(Reason::Special),
    }
}

/// Makes the folders that are missing above a real path.
pub(crate) fn make_parents(path: &Path) -> rustix::io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        let (dir, name) = open_parent(folder)?;
        rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o755))?;
    }
    Ok(())
}

/// Reads one real path.
pub(crate) fn look(path: &Path, most: u64) -> Sighting {
    match open_parent(path).and_then(|(parent, name)| Ok((stat(&parent, name)?, parent, name))) {
        Ok((stat, parent, name)) => read(parent, name, &stat, most),
        Err(error) if is_absent(error) => Ok((Version::Absent, Vec::new())),
        Err(_) => Err(Reason::Unreadable),
    }
}

/// A digest of what `stat` said when a path was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub digest: u64,
    /// Whether any later write is sure to change the digest.
    pub settled: bool,
}

impl Stamp {
    /// `now_ns` was taken before `stat`.
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    pub fn new(stat: &Stat, now_ns: i64) -> Self {
        let changed = changed_ns(stat);
        let modified = nanoseconds(stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        let fields =
            [changed as u64, modified as u64, stat.st_size as u64, stat.st_ino as u64, stat.st_mode as u64];
        let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK_NS } else { FINE_TICK_NS };
        Self { digest: digest(fields), settled: changed < now_ns - tick }
    }

    /// Whether what was read under this stamp still holds for a path that now has `current`.
    pub fn vouches_for(self, current: Self) -> bool {
        self.settled && self.digest == current.digest
    }
}

pub(crate) fn digest(fields: impl IntoIterator<Item = u64>) -> u64 {
    fields
        .into_iter()
        .fold(0, |digest: u64, field| (digest.rotate_left(29) ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Differs once the file at `path` has changed. It follows links, and is zero where there is no file.
pub(crate) fn digest_at(path: &Path) -> u64 {
    rustix::fs::stat(path).map_or(0, |stat| Stamp::new(&stat, 0).digest)
}

pub(crate) fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(fraction)
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
pub(crate) fn changed_ns(stat: &Stat) -> i64 {
    nanoseconds(stat.st_ctime as i64, stat.st_ctime_nsec as i64)
}

pub(crate) fn to_ns(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// The time by the clock that file systems use. No file that changes after this call has an earlier one.
pub(crate) fn now_ns() -> i64 {
    #[cfg(target_os = "linux")]
    let clock = rustix::time::ClockId::RealtimeCoarse;
    #[cfg(not(target_os = "linux"))]
    let clock = rustix::time::ClockId::Realtime;
    let now = rustix::time::clock_gettime(clock);
    nanoseconds(now.tv_sec, now.tv_nsec)
}

/// When a path last changed. A deletion has only its folder's time.
pub(crate) fn last_change_ns(path: &Path) -> Option<i64> {
    path.ancestors().find_map(|path| rustix::fs::lstat(path).ok()).map(|stat| changed_ns(&stat))
}

/// Whether what is at `path` existed before `moment_ns`, under whatever name. Where the file system keeps
/// no time of birth, the time of the last write stands in for it.
pub(crate) fn existed_before(path: &Path, moment_ns: i64) -> bool {
    let born =
        path.symlink_metadata().and_then(|metadata| metadata.created().or_else(|_| metadata.modified()));
    born.is_ok_and(|born| {
        let born = to_ns(born);
        let tick = if born % 1_000_000_000 == 0 { COARSE_TICK_NS } else { 0 };
        born + tick < moment_ns
    })
}
