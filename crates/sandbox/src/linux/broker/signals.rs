//! Keeps signals inside the tree where there is neither a PID namespace nor Landlock's signal scope.

use std::ffi::c_long;
use std::fs;

use rustix::io::Errno;

use super::Tree;
use super::call::{Answer, Call};

pub const CALLS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

/// Deeper than any real tree of processes.
const MAX_DEPTH: usize = 1024;

/// The target is in a register, so it cannot change after the check.
pub fn answer(call: &Call, tree: Tree) -> Result<Answer, Errno> {
    // A group has its leader's id, and cannot span sessions. Zero is the sender's own.
    let is_inside = match call.arguments()[0] as i32 {
        0 => true,
        -1 => false,
        group if group == -tree.command.as_raw_nonzero().get() => true,
        target => tree.contains(target.saturating_abs())?,
    };
    if is_inside { Ok(Answer::Continue) } else { Err(Errno::PERM) }
}

impl Tree {
    pub(super) fn contains(self, pid: i32) -> Result<bool, Errno> {
        let first = parent(pid).ok_or(Errno::SRCH)?;
        let mut ancestors = std::iter::successors(Some(first), |&pid| parent(pid)).take(MAX_DEPTH);
        Ok(ancestors.any(|pid| pid == self.supervisor.as_raw_nonzero().get()))
    }
}

fn parent(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // "pid (name) state parent ...", where the name may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(1)?.parse().ok()
}
