//! From a path as a command wrote it to a descriptor and the real path that is judged.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use super::call::Call;
use crate::linux::open_path;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The `dirfd` of a call that has none.
pub const HERE: u64 = libc::AT_FDCWD as u64;

/// A name in a folder, which need not exist.
pub struct Entry {
    pub folder: OwnedFd,
    /// With its final slash, if it had one.
    pub name: OsString,
    pub path: PathBuf,
}

/// A file that exists, held by a descriptor.
pub struct Existing {
    pub fd: OwnedFd,
    /// Not absolute for a pipe or a socket.
    pub path: PathBuf,
}

/// Where a path leads once its last link is followed.
pub enum Target {
    Entry(Entry),
    Existing(Existing),
}

impl Existing {
    fn open(path: &Path) -> Result<Self, Errno> {
        let fd = rustix::fs::open(path, HANDLE, Mode::empty())?;
        Ok(Self { path: read_link(&own_link(&fd))?, fd })
    }

    /// A path that leads to this very file, even if it is a link.
    pub fn link(&self) -> PathBuf {
        own_link(&self.fd)
    }
}

impl Entry {
    pub fn open(self) -> Result<Existing, Errno> {
        let fd = rustix::fs::openat(&self.folder, &self.name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Existing { fd, path: self.path })
    }
}

/// The entry that a call would make, remove or rename. `.` and `..` name none.
pub fn entry(call: &Call, dirfd: u64, address: u64) -> Result<Entry, Errno> {
    split(&absolute(call, dirfd, &call.read_path(address)?)?)
}

/// What a call would open.
pub fn target(call: &Call, dirfd: u64, path: &Path, follow: bool) -> Result<Target, Errno> {
    let mut path = absolute(call, dirfd, path)?;
    for _ in 0..MAX_LINKS {
        let bytes = path.as_os_str().as_bytes();
        if [&b"/"[..], b"/.", b"/.."].iter().any(|end| bytes.ends_with(end)) {
            // A link in `/proc` can lead to another view of the files, so the real path is opened anew.
            let path = Existing::open(&path)?.path;
            return Ok(Target::Existing(Existing { fd: open_path(&path)?, path }));
        }
        if follow && path.parent() == Some(&call.thread().join("fd")) {
            return Existing::open(&path).map(Target::Existing);
        }
        let entry = split(&path)?;
        let link = if follow { rustix::fs::readlinkat(&entry.folder, &entry.name, []).ok() } else { None };
        let Some(link) = link else { return Ok(Target::Entry(entry)) };
        path = as_the_caller_means(call, entry.path.with_file_name(OsStr::from_bytes(link.as_bytes())));
    }
    Err(Errno::LOOP)
}

/// The file that a call names by a path and the `AT_` flags.
pub fn existing(call: &Call, dirfd: u64, address: u64, flags: u64) -> Result<Existing, Errno> {
    let has = |flag: i32| flags & flag as u64 != 0;
    let path = call.read_path(address)?;
    if path.as_os_str().is_empty() && has(libc::AT_EMPTY_PATH) {
        return descriptor(call, dirfd);
    }
    match target(call, dirfd, &path, !has(libc::AT_SYMLINK_NOFOLLOW))? {
        Target::Entry(entry) => entry.open(),
        Target::Existing(existing) => Ok(existing),
    }
}

/// The file behind one of the caller's descriptors.
pub fn descriptor(call: &Call, fd: u64) -> Result<Existing, Errno> {
    Existing::open(&link_to(call, fd))
        .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
}

/// The link in `/proc` to one of the caller's descriptors, or to its current folder.
pub fn link_to(call: &Call, fd: u64) -> PathBuf {
    match fd as i32 {
        libc::AT_FDCWD => call.thread().join("cwd"),
        fd => call.thread().join(format!("fd/{fd}")),
    }
}

fn absolute(call: &Call, dirfd: u64, path: &Path) -> Result<PathBuf, Errno> {
    if path.as_os_str().is_empty() {
        return Err(Errno::NOENT);
    }
    Ok(as_the_caller_means(call, link_to(call, dirfd).join(path)))
}

/// Here `/proc/self` would be the daemon.
fn as_the_caller_means(call: &Call, path: PathBuf) -> PathBuf {
    for (prefix, folder) in [("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd")] {
        if let Some(rest) = path.as_os_str().as_bytes().strip_prefix(prefix.as_bytes()) {
            return call.thread().join(folder).join(OsStr::from_bytes(rest));
        }
    }
    path
}

fn split(path: &Path) -> Result<Entry, Errno> {
    let bytes = path.as_os_str().as_bytes();
    let end = bytes.iter().rposition(|&byte| byte != b'/').ok_or(Errno::BUSY)? + 1;
    let start = bytes[..end].iter().rposition(|&byte| byte == b'/').ok_or(Errno::INVAL)? + 1;
    if matches!(&bytes[start..end], b"." | b"..") {
        return Err(Errno::INVAL);
    }
    let folder = Existing::open(OsStr::from_bytes(&bytes[..start]).as_ref())?.path;
    Ok(Entry {
        folder: open_path(&folder)?,
        name: OsStr::from_bytes(&bytes[start..]).into(),
        path: folder.join(OsStr::from_bytes(&bytes[start..end])),
    })
}

fn own_link(fd: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

fn read_link(link: &Path) -> Result<PathBuf, Errno> {
    Ok(OsString::from_vec(rustix::fs::readlinkat(CWD, link, [])?.into_bytes()).into())
}
