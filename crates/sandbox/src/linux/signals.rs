//! Keeps signals inside the tree where there is neither a PID namespace nor Landlock's signal scope.
//!
//! A filter cannot tell whose process an id names, so it asks the supervisor, which runs this.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, getpid};

/// Deeper than any real tree of processes.
const MAX_DEPTH: usize = 1024;

/// Answers one question. The target is in a register, so it cannot change after the check.
pub fn answer(listener: BorrowedFd, command: Pid) {
    // SAFETY: the kernel wants the structure zeroed, and fills it in.
    let mut question: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request writes one `seccomp_notif`.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut question) } != 0 {
        return;
    }
    let mut reply = libc::seccomp_notif_resp { id: question.id, val: 0, error: 0, flags: 0 };
    // A group has its leader's id, and cannot span sessions. Zero is the sender's own.
    let error = match question.data.args[0] as i32 {
        0 => 0,
        -1 => libc::EPERM,
        group if group == -command.as_raw_nonzero().get() => 0,
        target => match parent(target.saturating_abs()) {
            None => libc::ESRCH,
            Some(first) => {
                let mut ancestors = std::iter::successors(Some(first), |&pid| parent(pid)).take(MAX_DEPTH);
                let supervisor = getpid().as_raw_nonzero().get();
                if ancestors.any(|pid| pid == supervisor) { 0 } else { libc::EPERM }
            }
        },
    };
    match error {
        0 => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        _ => reply.error = -error,
    }
    // SAFETY: the request reads one `seccomp_notif_resp`. It fails only if the sender has died.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
}

fn parent(pid: i32) -> Option<i32> {
    let mut path = [0; 32];
    write!(&mut path[..], "/proc/{pid}/stat").ok()?;
    let file =
        rustix::fs::open(CStr::from_bytes_until_nul(&path).ok()?, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut stat = [0; 256];
    rustix::io::read(file, &mut stat).ok()?;
    // "pid (name) state parent ...", where the name may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(1)?.parse().ok()
}
