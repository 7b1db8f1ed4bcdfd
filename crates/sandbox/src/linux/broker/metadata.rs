//! The calls that change a file's mode, owner, times or attributes, which Landlock does not cover.

use std::ffi::c_long;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, Gid, Mode, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags};
use rustix::io::Errno;

use super::call::{Answer, Call};
use super::paths::{self, Existing, HERE};
use super::zones::Zones;

/// The same on both processors, and not in `libc` for both.
const SYS_FCHMODAT2: c_long = 452;
/// The kernel's limit on an attribute.
const MAX_VALUE: u64 = 65_536;
const NO_FOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;

pub const CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// A call's arguments besides the file, as they were in its registers.
enum Change {
    Mode(u64),
    Owner {
        user: u64,
        group: u64,
    },
    /// Two times, each with a fraction in units of `nanoseconds`, or without one if that is 0.
    Times {
        address: u64,
        nanoseconds: i64,
    },
    SetAttribute {
        name: u64,
        value: u64,
        size: u64,
        flags: u64,
    },
    RemoveAttribute {
        name: u64,
    },
}

pub fn answer(call: &Call, zones: &Zones) -> Result<Answer, Errno> {
    let (file, change) = decode(call);
    match file {
        Ok(file) if zones.of(&file.path).is_some() || zones.is_alone && has_no_name(&file) => {
            apply(call, file.link(), change).map(|()| Answer::Done)
        }
        _ if !zones.is_alone => Ok(Answer::Continue),
        file => file.and(Err(Errno::PERM)),
    }
}

/// A pipe, a socket, or a file in memory.
fn has_no_name(file: &Existing) -> bool {
    !file.path.is_absolute() || rustix::fs::fstat(&file.fd).is_ok_and(|stat| stat.st_nlink == 0)
}

fn decode(call: &Call) -> (Result<Existing, Errno>, Change) {
    let [a, b, c, d, e, _] = call.arguments();
    let open = || paths::descriptor(call, a);
    let named = |flags| paths::existing(call, HERE, a, flags);
    let at = |flags| paths::existing(call, a, b, flags);
    let at_or_open = |flags| if b == 0 { open() } else { at(flags) };
    let set = Change::SetAttribute { name: b, value: c, size: d, flags: e };
    let remove = Change::RemoveAttribute { name: b };
    match call.number() {
        libc::SYS_fchmod => (open(), Change::Mode(b)),
        libc::SYS_fchmodat => (at(0), Change::Mode(c)),
        SYS_FCHMODAT2 => (at(d), Change::Mode(c)),
        libc::SYS_fchown => (open(), Change::Owner { user: b, group: c }),
        libc::SYS_fchownat => (at(e), Change::Owner { user: c, group: d }),
        libc::SYS_utimensat => (at_or_open(d), Change::Times { address: c, nanoseconds: 1 }),
        libc::SYS_setxattr => (named(0), set),
        libc::SYS_lsetxattr => (named(NO_FOLLOW), set),
        libc::SYS_fsetxattr => (open(), set),
        libc::SYS_removexattr => (named(0), remove),
        libc::SYS_lremovexattr => (named(NO_FOLLOW), remove),
        libc::SYS_fremovexattr => (open(), remove),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (named(0), Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (named(0), Change::Owner { user: b, group: c }),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (named(NO_FOLLOW), Change::Owner { user: b, group: c }),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (named(0), Change::Times { address: b, nanoseconds: 0 }),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (named(0), Change::Times { address: b, nanoseconds: 1000 }),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (at_or_open(0), Change::Times { address: c, nanoseconds: 1000 }),
        _ => (Err(Errno::NOSYS), remove),
    }
}

fn apply(call: &Call, file: PathBuf, change: Change) -> Result<(), Errno> {
    match change {
        Change::Mode(mode) => rustix::fs::chmod(file, Mode::from_raw_mode(mode as u32)),
        Change::Owner { user, group } => {
            let [user, group] = [user, group].map(|id| Some(id as u32).filter(|&id| id != u32::MAX));
            rustix::fs::chown(file, user.map(Uid::from_raw), group.map(Gid::from_raw))
        }
        Change::Times { address, nanoseconds } => {
            let [last_access, last_modification] = read_times(call, address, nanoseconds)?;
            rustix::fs::utimensat(CWD, file, &Timestamps { last_access, last_modification }, AtFlags::empty())
        }
        Change::SetAttribute { size, .. } if size > MAX_VALUE => Err(Errno::TOOBIG),
        Change::SetAttribute { name, value, size, flags } => {
            let mut bytes = vec![0; size as usize];
            call.read(value, &mut bytes)?;
            rustix::fs::setxattr(
                file,
                call.read_path(name)?,
                &bytes,
                XattrFlags::from_bits_retain(flags as u32),
            )
        }
        Change::RemoveAttribute { name } => rustix::fs::removexattr(file, call.read_path(name)?),
    }
}

fn read_times(call: &Call, address: u64, nanoseconds: i64) -> Result<[Timespec; 2], Errno> {
    if address == 0 {
        return Ok([Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }; 2]);
    }
    let mut words = [[0; 8]; 4];
    let words_each = if nanoseconds == 0 { 1 } else { 2 };
    call.read(address, words[..2 * words_each].as_flattened_mut())?;
    let words = words.map(i64::from_ne_bytes);
    Ok([0, words_each]
        .map(|at| Timespec { tv_sec: words[at], tv_nsec: words[at + 1].saturating_mul(nanoseconds) }))
}
