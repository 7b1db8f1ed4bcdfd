//! Paths in folders that a command controls, where any part may be a link or become one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Linux can pass through a folder that it may not list.
#[cfg(target_os = "linux")]
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
const FOLDER: OFlags = OFlags::DIRECTORY;
const EXACT: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
/// A longer path is searched by halves. A repository's settings can hold one of half a million names.
const MAX_NAMES_TRIED_IN_TURN: usize = 32;

/// [`Path::starts_with`] for resolved paths. Comparing bytes is many times faster than parsing both.
pub fn within(path: &Path, dir: &Path) -> bool {
    let (path, dir) = (path.as_os_str().as_encoded_bytes(), dir.as_os_str().as_encoded_bytes());
    !dir.is_empty()
        && path.strip_prefix(dir).is_some_and(|rest| dir == b"/" || matches!(rest, [] | [b'/', ..]))
}

/// Like [`within`], for what must stay protected on a file system that ignores letter case.
pub fn within_any_case(path: &Path, dir: &Path) -> bool {
    let (path, dir) = (path.as_os_str().as_encoded_bytes(), dir.as_os_str().as_encoded_bytes());
    let parts = path.split_at_checked(dir.len());
    parts.is_some_and(|(start, rest)| start.eq_ignore_ascii_case(dir) && matches!(rest, [] | [b'/', ..]))
}

/// Resolves as much of a path as exists.
pub fn real(path: &Path) -> PathBuf {
    // Without its last N names, the path is `starts[N]`.
    let names: Vec<&OsStr> = path.ancestors().map_while(Path::file_name).collect();
    let starts: Vec<&Path> = path.ancestors().collect();
    let mut missing = 0;
    if names.len() > MAX_NAMES_TRIED_IN_TURN {
        missing = starts[..names.len()].partition_point(|start| start.canonicalize().is_err());
    }
    let mut resolved = loop {
        match starts[missing].canonicalize() {
            Ok(resolved) => break resolved,
            Err(_) if missing == names.len() => break starts[missing].to_path_buf(),
            Err(_) => missing += 1,
        }
    };
    resolved.extend(names[..missing].iter().rev());
    resolved
}

/// Like [`real`] below a resolved folder, at one system call where the child is absent.
pub fn real_child(dir: &Path, name: &str) -> PathBuf {
    let path = dir.join(name);
    match fs::symlink_metadata(&path) {
        Ok(metadata) if metadata.is_symlink() || name.contains('/') => real(&path),
        _ => path,
    }
}

/// A resolved folder, and where the links in it lead.
pub fn with_link_targets(dir: PathBuf) -> Vec<PathBuf> {
    let links = fs::read_dir(&dir).into_iter().flatten().flatten();
    let links = links.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.filter_map(|link| link.path().canonicalize().ok()).chain([dir]).collect()
}

/// The folder that holds a real path, and the path's name in it. It follows no link, so one swapped in
/// meanwhile is an error.
pub fn open_parent(path: &Path) -> rustix::io::Result<(OwnedFd, &OsStr)> {
    let mut dir = rustix::fs::open("/", EXACT | FOLDER, Mode::empty())?;
    for part in path.parent().into_iter().flatten().skip(1) {
        dir = rustix::fs::openat(&dir, part, EXACT | FOLDER, Mode::empty())?;
    }
    Ok((dir, path.file_name().unwrap_or(OsStr::new("."))))
}

/// Opens a regular file by its real path, following no link.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let (dir, name) = open_parent(path)?;
    // Without NONBLOCK, opening a named pipe waits for a writer.
    let file =
        File::from(rustix::fs::openat(&dir, name, EXACT | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_regular(path)) }
}

/// The contents of a regular file of at most `limit` bytes.
pub fn read_small(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let size = fs::symlink_metadata(path).ok().filter(|it| it.is_file() && it.len() <= limit)?.len();
    let mut bytes = Vec::with_capacity(size as usize + 1);
    open_regular(path).ok()?.take(limit + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= limit).then_some(bytes)
}

/// Removes a folder of ours, though Go and overlays leave parts of it closed to their owner.
pub fn remove_tree(folder: &Path) {
    if fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let mut pending = vec![folder.to_owned()];
    while let Some(path) = pending.pop() {
        if fs::symlink_metadata(&path).is_ok_and(|it| it.is_dir()) {
            let _ = rustix::fs::chmod(&path, Mode::RWXU);
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    let _ = fs::remove_dir_all(folder);
}

fn not_regular(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{} is not a regular file", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_resolved_however_many_missing_names_follow_it() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir(top.join("folder")).unwrap();
        std::os::unix::fs::symlink("folder", top.join("link")).unwrap();
        for count in [1, 5, 40, 200_000] {
            let rest = vec!["a"; count].join("/");
            assert!(real(&top.join("link").join(&rest)) == top.join("folder").join(&rest), "{count}");
        }
        assert_eq!(real(&top.join("link")), top.join("folder"));
        assert_eq!(real(&top.join("link/gone/../a")), top.join("link/gone/../a"));
    }
}
