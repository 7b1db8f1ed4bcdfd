//! The system calls that neither namespaces nor this kernel's Landlock keep inside the sandbox.
//!
//! The filter is assembled here, as it needs what `seccompiler` lacks: several verdicts in one program,
//! one of them a question to the broker.

use std::ffi::c_long;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, seccomp_data, sock_filter,
};
use rustix::io::Errno;

use super::probe::{self, Support};
use super::{broker, checked};
use crate::{Level, Policy};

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
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FILE_SETATTR: c_long = 469;
const FS_IOC_SETFLAGS: u32 = 0x4008_6602;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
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
        let asks = broker::is_needed(policy, support);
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
        let internet = [libc::AF_INET as u32, libc::AF_INET6 as u32];
        if broker::makes_sockets(policy, support) {
            filter.ask_about_sockets(&internet);
        } else {
            families.extend(internet);
        }
        if support.abi >= probe::ABI_UNIX_SOCKETS {
            families.push(libc::AF_UNIX as u32);
        } else {
            // One of a pair of datagram sockets can still send to any address.
            let connected = [libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32];
            filter.by_argument(libc::SYS_socketpair, 1, 0xf, &connected, ALLOW, DENY);
            if broker::connects_unix_sockets(policy, support) {
                filter.allow_unix_sockets(&connected);
            }
        }
        filter.by_argument(libc::SYS_socket, 0, u32::MAX, &families, ALLOW, DENY);

        // These type into a terminal, which `threadkeep sandbox` shares with the user's shell.
        let mut requests = vec![libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
        if alone {
            requests.extend([FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR]);
        }
        if alone && support.abi < probe::ABI_SCOPES {
            filter.always(broker::SIGNAL_CALLS, ASK);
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
            // A detached mount would give a file another path, and the broker judges paths.
            filter.always(&[libc::SYS_open_tree, SYS_OPEN_TREE_ATTR], ABSENT);
            // Newer forms of calls that the broker makes. It could not trust the flags of `openat2`.
            filter.always(&[libc::SYS_openat2, SYS_SETXATTRAT, SYS_REMOVEXATTRAT, SYS_FILE_SETATTR], ABSENT);
        }
        if broker::writes_files(policy, support) {
            filter.ask_about_files(broker::opens_for_reading(policy, support));
        }
        filter.program.push(verdict(ALLOW));
        filter
    }

    fn ask_about_files(&mut self, reads_too: bool) {
        let read = if reads_too { ASK } else { ALLOW };
        let writes = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u32;
        self.by_argument(libc::SYS_openat, 2, writes, &[0], read, ASK);
        #[cfg(target_arch = "x86_64")]
        self.by_argument(libc::SYS_open, 1, writes, &[0], read, ASK);
        self.always(broker::WRITE_CALLS, ASK);
        self.always(broker::METADATA_CALLS, ASK);
    }

    fn ask_about_sockets(&mut self, families: &[u32]) {
        // For any other family this falls through, with the call's number loaded again.
        let count = families.len() as u8;
        self.program.extend([
            jump(BPF_JEQ, libc::SYS_socket as u32, 0, 2 * count + 2),
            load(offset_of!(seccomp_data, args)),
        ]);
        self.program.extend(families.iter().flat_map(|&family| [jump(BPF_JEQ, family, 0, 1), verdict(ASK)]));
        self.program.push(load(offset_of!(seccomp_data, nr)));
        self.always(&[libc::SYS_bind, libc::SYS_listen, libc::SYS_connect], ASK);
        // TCP Fast Open connects as it sends.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            self.by_argument(call, flags, libc::MSG_FASTOPEN as u32, &[0], ALLOW, DENY);
        }
    }

    fn allow_unix_sockets(&mut self, types: &[u32]) {
        let length = types.len() as u8 + 4;
        self.program.extend([
            jump(BPF_JEQ, libc::SYS_socket as u32, 0, length + 2),
            load(offset_of!(seccomp_data, args)),
            jump(BPF_JEQ, libc::AF_UNIX as u32, 0, length),
        ]);
        self.decide_by(1, 0xf, types, ALLOW, DENY);
        self.program.push(load(offset_of!(seccomp_data, nr)));
        self.always(&[libc::SYS_bind, libc::SYS_connect], ASK);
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
        self.program.push(jump(BPF_JEQ, call as u32, 0, values.len() as u8 + 4));
        self.decide_by(index, mask, values, found, otherwise);
    }

    /// It takes four instructions, and one for each value.
    fn decide_by(&mut self, index: usize, mask: u32, values: &[u32], found: u32, otherwise: u32) {
        let count = values.len() as u8;
        self.program.extend([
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
        if !self.asks {
            return install(0).map(|_| None);
        }
        // From Linux 5.19, a signal does not restart a call that the broker may have made already.
        let listener =
            install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
                .or_else(|_| install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER))?;
        // SAFETY: the call returned a new descriptor.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) }))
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
