//! The calls that make, change, rename and remove files. The kernel judges whatever we do not make here.

use std::ffi::c_long;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::call::{Answer, Call};
use super::paths::{self, Entry, HERE, Target};
use super::zones::{Zone, Zones};

/// Besides these, the filter asks about `open` and `openat` when they may write.
pub const CALLS: &[c_long] = &[
    libc::SYS_linkat,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_symlinkat,
    libc::SYS_truncate,
    libc::SYS_unlinkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
];
/// `libc` lacks it for some C libraries on ARM64.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub fn answer(call: &Call, zones: &Zones) -> Result<Answer, Errno> {
    let writes = Writes { call, zones };
    let [a, b, c, d, e, _] = call.arguments();
    match call.number() {
        libc::SYS_openat => writes.open(a, b, c, d),
        libc::SYS_truncate => writes.truncate(a, b),
        libc::SYS_mkdirat => writes.make_folder(a, b, c),
        libc::SYS_mknodat => writes.make_node(a, b, c),
        libc::SYS_symlinkat => writes.make_symlink(a, b, c),
        libc::SYS_linkat => writes.link([a, b], [c, d], e),
        libc::SYS_unlinkat => writes.remove(a, b, c),
        SYS_RENAMEAT => writes.rename([a, b], [c, d], 0),
        libc::SYS_renameat2 => writes.rename([a, b], [c, d], e),
        #[cfg(target_arch = "x86_64")]
        number => match number {
            libc::SYS_open => writes.open(HERE, a, b, c),
            libc::SYS_creat => {
                writes.open(HERE, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b)
            }
            libc::SYS_mkdir => writes.make_folder(HERE, a, b),
            libc::SYS_mknod => writes.make_node(HERE, a, b),
            libc::SYS_symlink => writes.make_symlink(a, HERE, b),
            libc::SYS_link => writes.link([HERE, a], [HERE, b], 0),
            libc::SYS_unlink => writes.remove(HERE, a, 0),
            libc::SYS_rmdir => writes.remove(HERE, a, libc::AT_REMOVEDIR as u64),
            libc::SYS_rename => writes.rename([HERE, a], [HERE, b], 0),
            _ => Err(Errno::NOSYS),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Err(Errno::NOSYS),
    }
}

struct Writes<'a> {
    call: &'a Call<'a>,
    zones: &'a Zones<'a>,
}

impl Writes<'_> {
    fn open(&self, dirfd: u64, address: u64, flags: u64, mode: u64) -> Result<Answer, Errno> {
        let flags = OFlags::from_bits_retain(flags as u32);
        if flags.contains(OFlags::PATH) {
            return Ok(Answer::Continue);
        }
        // Old versions of Landlock let a file that is not opened for writing be truncated.
        let only_truncates = flags.contains(OFlags::TRUNC)
            && flags.contains(OFlags::WRONLY) == flags.contains(OFlags::RDWR)
            && self.zones.is_alone;
        let not_ours = || if only_truncates { Err(Errno::ACCESS) } else { Ok(Answer::Continue) };

        let follow = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let target =
            self.call.read_path(address).and_then(|path| paths::target(self.call, dirfd, &path, follow));
        let link;
        let (folder, name, path, exact) = match &target {
            Ok(Target::Entry(it)) => (it.folder.as_fd(), Path::new(&it.name), &it.path, OFlags::NOFOLLOW),
            Ok(Target::Existing(it)) => {
                link = it.link();
                (CWD, link.as_path(), &it.path, OFlags::empty())
            }
            Err(_) => return not_ours(),
        };
        if !flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC | OFlags::DIRECTORY)
            && let Some((_, copy)) = self.zones.policy.copies().iter().find(|(file, _)| file == path)
        {
            let fd = rustix::fs::open(copy, OFlags::CLOEXEC, Mode::empty())?;
            return Ok(Answer::Descriptor { fd, close_on_exec: flags.contains(OFlags::CLOEXEC) });
        }
        if self.zones.of(path).is_none() {
            return not_ours();
        }
        let at = if exact.is_empty() { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let kind =
            rustix::fs::statat(folder, name, at).ok().map(|stat| FileType::from_raw_mode(stat.st_mode));
        let is_ours = match kind {
            Some(FileType::CharacterDevice | FileType::BlockDevice) => false,
            Some(FileType::RegularFile) => true,
            _ => flags.intersects(OFlags::RWMODE | OFlags::CREATE),
        };
        if !is_ours {
            return not_ours();
        }

        let is_new = flags.contains(OFlags::CREATE) && kind.is_none() || flags.contains(OFlags::TMPFILE);
        let mode = if is_new { self.masked(mode)? } else { Mode::from_raw_mode(mode as u32) };
        // A named pipe must not stop the broker, which its reader may be waiting for.
        let ours = (flags - OFlags::NOFOLLOW) | exact | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let blocks = !flags.contains(OFlags::NONBLOCK);
        let fd = match rustix::fs::openat(folder, name, ours, mode) {
            Err(Errno::NXIO) if blocks && kind == Some(FileType::Fifo) => return Ok(Answer::WouldBlock),
            result => result?,
        };
        if blocks {
            rustix::fs::fcntl_setfl(&fd, flags)?;
        }
        if is_new && mode.intersects(*OWN_UMASK) {
            rustix::fs::fchmod(&fd, mode)?;
        }
        Ok(Answer::Descriptor { fd, close_on_exec: flags.contains(OFlags::CLOEXEC) })
    }

    fn truncate(&self, address: u64, length: u64) -> Result<Answer, Errno> {
        match paths::existing(self.call, HERE, address, 0) {
            Ok(file) if self.zones.of(&file.path).is_some() => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                rustix::fs::ftruncate(rustix::fs::open(file.link(), flags, Mode::empty())?, length)?;
                Ok(Answer::Done)
            }
            // Old versions of Landlock would allow it anywhere.
            result if self.zones.is_alone => result.and(Err(Errno::ACCESS)),
            _ => Ok(Answer::Continue),
        }
    }

    fn make_folder(&self, dirfd: u64, address: u64, mode: u64) -> Result<Answer, Errno> {
        let entry = paths::entry(self.call, dirfd, address).ok();
        let is_ours = |entry: &Entry| {
            self.zones.of(&entry.path).is_some() || self.zones.leads_to_missing_root(&entry.path)
        };
        let Some(entry) = entry.filter(is_ours) else { return Ok(Answer::Continue) };
        let mode = self.masked(mode)?;
        rustix::fs::mkdirat(&entry.folder, &entry.name, mode)?;
        undo_own_umask(entry, mode)
    }

    fn make_node(&self, dirfd: u64, address: u64, mode: u64) -> Result<Answer, Errno> {
        let kind = match mode as u32 & libc::S_IFMT {
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFREG | 0 => FileType::RegularFile,
            _ => return Ok(Answer::Continue),
        };
        let Some((entry, Zone::Writable)) = self.name([dirfd, address]) else { return Ok(Answer::Continue) };
        let mode = self.masked(mode)?;
        rustix::fs::mknodat(&entry.folder, &entry.name, kind, mode, 0)?;
        undo_own_umask(entry, mode)
    }

    fn make_symlink(&self, target: u64, dirfd: u64, address: u64) -> Result<Answer, Errno> {
        let Some((entry, Zone::Writable)) = self.name([dirfd, address]) else { return Ok(Answer::Continue) };
        rustix::fs::symlinkat(self.call.read_path(target)?, &entry.folder, &entry.name)?;
        Ok(Answer::Done)
    }

    fn link(&self, [dirfd, address]: [u64; 2], to: [u64; 2], flags: u64) -> Result<Answer, Errno> {
        let follows = flags & libc::AT_SYMLINK_FOLLOW as u64 != 0;
        let flags = if follows { flags } else { flags | libc::AT_SYMLINK_NOFOLLOW as u64 };
        let (Ok(from), Some((to, zone))) = (paths::existing(self.call, dirfd, address, flags), self.name(to))
        else {
            return Ok(Answer::Continue);
        };
        if self.zones.of(&from.path) != Some(zone) {
            return Err(Errno::XDEV);
        }
        rustix::fs::linkat(CWD, from.link(), &to.folder, &to.name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(Answer::Done)
    }

    fn remove(&self, dirfd: u64, address: u64, flags: u64) -> Result<Answer, Errno> {
        let Some((entry, _)) = self.name([dirfd, address]) else { return Ok(Answer::Continue) };
        rustix::fs::unlinkat(&entry.folder, &entry.name, AtFlags::from_bits_retain(flags as u32))?;
        Ok(Answer::Done)
    }

    fn rename(&self, from: [u64; 2], [dirfd, address]: [u64; 2], flags: u64) -> Result<Answer, Errno> {
        let (Some((from, zone)), Ok(to)) = (self.name(from), paths::entry(self.call, dirfd, address)) else {
            return Ok(Answer::Continue);
        };
        let git = self.zones.policy.git();
        if zone == Zone::Git && git.is_settings_update(&from.path, &to.path) {
            return git.update_settings(&from.path, &to.path).map(|()| Answer::Done);
        }
        match self.zones.of_name(&to.path) {
            None => Ok(Answer::Continue),
            Some(other) if other != zone => Err(Errno::XDEV),
            Some(_) => {
                // A whiteout is a device.
                let flags = RenameFlags::from_bits_retain(flags as u32) - RenameFlags::WHITEOUT;
                rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags)?;
                Ok(Answer::Done)
            }
        }
    }

    /// An entry that may be removed or replaced.
    fn name(&self, [dirfd, address]: [u64; 2]) -> Option<(Entry, Zone)> {
        let entry = paths::entry(self.call, dirfd, address).ok()?;
        let zone = self.zones.of_name(&entry.path)?;
        Some((entry, zone))
    }

    /// The mode less the caller's umask.
    fn masked(&self, mode: u64) -> Result<Mode, Errno> {
        let umask = self.call.status("Umask:").and_then(|text| u32::from_str_radix(&text, 8).ok());
        Ok(Mode::from_raw_mode(mode as u32 & !umask.ok_or(Errno::SRCH)?))
    }
}

/// The kernel takes it from whatever we make. Docker forbids the call that gives a thread one of its own.
static OWN_UMASK: LazyLock<Mode> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let umask =
        status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
    Mode::from_raw_mode(umask.unwrap_or(0))
});

fn undo_own_umask(entry: Entry, mode: Mode) -> Result<Answer, Errno> {
    if mode.intersects(*OWN_UMASK) {
        let made = entry.open()?;
        // A folder may have inherited its set-group bit.
        let inherited = Mode::from_raw_mode(rustix::fs::fstat(&made.fd)?.st_mode) & Mode::SGID;
        rustix::fs::chmod(made.link(), mode | inherited)?;
    }
    Ok(Answer::Done)
}
