//! The system calls that neither namespaces nor this kernel's Landlock keep inside the sandbox.
//!
//! The filter is assembled here, as it needs what `seccompiler` lacks: several verdicts in one program,
//! one of them a question to the supervisor.

use std::ffi::c_long;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, seccomp_data, sock_filter,
};
use rustix::io::Errno;

use super::checked;
use super::probe::{self, Support};
use crate::{Level, Mode, Policy};

/// The kernel's `AUDIT_ARCH_*` for the processors whose system calls are listed here.
pub const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xC000_00B7)
} else {
    None
};
/// From here up, x86-64 numbers the same calls again for its x32 interface.
const X32_CALLS: u32 = 0x4000_0000;

// The same on both processors, and not all in `libc`.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const DENY: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// Makes a program fall back to an older call.
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;

/// A seccomp program that is ready to be installed.
pub struct Filter {
    program: Vec<sock_filter>,
    asks: bool,
}

impl Filter {
    pub fn new(policy: &Policy, support: &Support) -> Self {
        let alone = support.level == Level::Landlock;
        let asks = alone && support.abi < probe::ABI_SCOPES;
        let mut filter = Self { program: Vec::new(), asks };
        filter.program.extend([
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, ARCHITECTURE.unwrap_or_default(), 1, 0),
            verdict(libc::SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
            jump(BPF_JGE, X32_CALLS, 0, 1),
            verdict(ABSENT),
        ]);

        // A ring makes sockets unseen by this filter. Key rings hold credentials.
        filter.always(
            &[libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key],
            ABSENT,
        );

        // Other families, such as a virtual machine's sockets to its host, ignore network namespaces.
        let mut families = vec![libc::AF_NETLINK as u32];
        if policy.network() || !alone {
            families.extend([libc::AF_INET as u32, libc::AF_INET6 as u32]);
        }
        if support.abi >= probe::ABI_UNIX_SOCKETS {
            families.push(libc::AF_UNIX as u32);
        } else {
            // One of a pair of datagram sockets can still send to any address.
            let connected = [libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32];
            filter.by_argument(libc::SYS_socketpair, 1, 0xf, &connected, ALLOW, DENY);
        }
        filter.by_argument(libc::SYS_socket, 0, u32::MAX, &families, ALLOW, DENY);

        // These type into a terminal, which `threadkeep sandbox` shares with the user's shell.
        let mut requests = vec![libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
        if asks {
            let senders = [
                libc::SYS_kill,
                libc::SYS_tkill,
                libc::SYS_tgkill,
                libc::SYS_rt_sigqueueinfo,
                libc::SYS_rt_tgsigqueueinfo,
            ];
            filter.always(&senders, ASK);
            filter.always(&[libc::SYS_pidfd_send_signal], ABSENT);
            // A descriptor's owner gets its signals.
            filter.by_argument(
                libc::SYS_fcntl,
                1,
                u32::MAX,
                &[libc::F_SETOWN as u32, F_SETOWN_EX],
                DENY,
                ALLOW,
            );
            requests.extend([FIOSETOWN, SIOCSPGRP]);
        }
        filter.by_argument(libc::SYS_ioctl, 1, u32::MAX, &requests, DENY, ALLOW);

        if alone {
            // Lowering another process's limits kills it.
            filter.by_argument(libc::SYS_prlimit64, 0, u32::MAX, &[0], ALLOW, DENY);
            if support.abi < probe::ABI_TRUNCATE {
                filter.deny_truncation();
            }
            if policy.mode() == Mode::ReadOnly {
                filter.deny_metadata_changes();
            }
        }
        filter.program.push(verdict(ALLOW));
        filter
    }

    /// Leaves only the ways to truncate that first open the file for writing.
    fn deny_truncation(&mut self) {
        let (mask, unchecked) = ((libc::O_ACCMODE | libc::O_TRUNC) as u32, libc::O_TRUNC as u32);
        let unchecked = [unchecked, mask];
        self.always(&[libc::SYS_truncate], DENY);
        self.always(&[libc::SYS_openat2], ABSENT);
        self.by_argument(libc::SYS_openat, 2, mask, &unchecked, DENY, ALLOW);
        #[cfg(target_arch = "x86_64")]
        self.by_argument(libc::SYS_open, 1, mask, &unchecked, DENY, ALLOW);
    }

    /// Landlock does not cover modes, owners, times or attributes.
    fn deny_metadata_changes(&mut self) {
        use libc::*;
        self.always(
            &[SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat],
            DENY,
        );
        self.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_SETXATTRAT], DENY);
        self.always(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_REMOVEXATTRAT], DENY);
        #[cfg(target_arch = "x86_64")]
        self.always(&[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat], DENY);
    }

    fn always(&mut self, calls: &[c_long], action: u32) {
        self.program
            .extend(calls.iter().flat_map(|&call| [jump(BPF_JEQ, call as u32, 0, 1), verdict(action)]));
    }

    /// Decides a call by whether the masked low half of one argument is among `values`.
    fn by_argument(
        &mut self,
        call: c_long,
        index: usize,
        mask: u32,
        values: &[u32],
        found: u32,
        otherwise: u32,
    ) {
        let count = values.len() as u8;
        self.program.extend([
            jump(BPF_JEQ, call as u32, 0, count + 4),
            load(offset_of!(seccomp_data, args) + index * size_of::<u64>()),
            statement(BPF_ALU | BPF_AND, mask),
        ]);
        self.program.extend(values.iter().zip(0..).map(|(&value, at)| jump(BPF_JEQ, value, count - at, 0)));
        self.program.extend([verdict(otherwise), verdict(found)]);
    }

    /// Binds the calling process. Returns the descriptor on which its questions arrive, if it has any.
    pub fn install(&self) -> Result<Option<OwnedFd>, Errno> {
        let program =
            libc::sock_fprog { len: self.program.len() as u16, filter: self.program.as_ptr().cast_mut() };
        // Without SPEC_ALLOW, kernels before 5.16 slow a filtered process down with Spectre mitigations.
        let install = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: the kernel only reads the program.
            checked(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            })
        };
        if self.asks {
            match install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
                // SAFETY: the call returned a new descriptor.
                Ok(listener) => return Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) })),
                // A container's runtime has the one listener allowed. Unheard, the calls just fail.
                Err(Errno::BUSY) => {}
                Err(errno) => return Err(errno),
            }
        }
        install(0).map(|_| None)
    }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_ABS, offset as u32)
}

fn verdict(action: u32) -> sock_filter {
    statement(BPF_RET, action)
}

/// Skips `if_true` or `if_false` instructions.
fn jump(test: u32, k: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { jt: if_true, jf: if_false, ..statement(BPF_JMP | test, k) }
}
