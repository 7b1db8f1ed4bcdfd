//! Tells whether a folder is on a network file system, where a home would not be safe.
//!
//! SQLite's WAL needs memory that all its users share, and a Unix socket answers only on its own machine.
//! Where locks do not cross machines either, a second one would take the daemon for dead and write beside it.

use std::path::Path;

/// The file system's name, if `folder` is on one that is known to be shared over a network.
#[cfg(target_os = "linux")]
pub fn network_kind(folder: &Path) -> Option<String> {
    use rustix::fs::{major, minor};

    /// As the kernel names them. The number of `statfs` cannot tell sshfs from a FUSE file system that is local.
    const SHARED: &str = "afs beegfs ceph cifs coda gfs2 gpfs lustre nfs nfs4 ocfs2 panfs smb3 \
        fuse.ceph-fuse fuse.gcsfuse fuse.glusterfs fuse.juicefs fuse.rclone fuse.s3fs fuse.sshfs";

    let device = rustix::fs::stat(folder).ok()?.st_dev;
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = std::fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    // A line's third field is the device, and the type follows a lone dash.
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device.as_str()))?;
    let kind = mount.split_once(" - ")?.1.split(' ').next()?;
    SHARED.split_whitespace().any(|shared| shared == kind).then(|| kind.to_owned())
}

/// The file system's name, unless it says that it is local.
#[cfg(not(target_os = "linux"))]
pub fn network_kind(folder: &Path) -> Option<String> {
    let disk = rustix::fs::statfs(folder).ok()?;
    if disk.f_flags & libc::MNT_LOCAL as u32 != 0 {
        return None;
    }
    let name = disk.f_fstypename.iter().take_while(|&&letter| letter != 0);
    Some(name.map(|&letter| char::from(letter as u8)).collect())
}
