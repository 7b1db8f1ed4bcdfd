//! One system call that waits for the broker: its arguments, and the reply.

use std::ffi::{OsString, c_long};
use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::linux::checked;

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// No page is smaller.
const PAGE: usize = 4096;

/// What becomes of a call that does not fail.
pub enum Answer {
    /// We made it.
    Done,
    /// We made it, and the caller gets this descriptor.
    Descriptor { fd: OwnedFd, close_on_exec: bool },
    /// The kernel makes or refuses it, under the command's own restrictions.
    Continue,
    /// The caller goes on waiting, and we try again.
    WouldBlock,
}

/// A call whose thread is stopped until we reply.
pub struct Call<'a> {
    listener: BorrowedFd<'a>,
    notification: libc::seccomp_notif,
}

impl<'a> Call<'a> {
    /// Gives `None` if the caller has been interrupted meanwhile.
    pub fn receive(listener: BorrowedFd<'a>) -> Option<Self> {
        // SAFETY: the kernel wants the structure zeroed, and the request writes just one.
        unsafe {
            let mut notification: libc::seccomp_notif = std::mem::zeroed();
            let result = libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification);
            (result == 0).then_some(Self { listener, notification })
        }
    }

    pub fn number(&self) -> c_long {
        self.notification.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.notification.data.args
    }

    /// The calling thread's folder in `/proc`.
    pub fn thread(&self) -> PathBuf {
        format!("/proc/{}", self.notification.pid).into()
    }

    /// A field of the calling thread's status, such as `Umask:`.
    pub fn status(&self, field: &str) -> Option<String> {
        self.field("status", field)
    }

    /// How one of the caller's descriptors is open, with `CLOEXEC` among the flags.
    pub fn flags_of(&self, fd: RawFd) -> Option<OFlags> {
        let flags = self.field(&format!("fdinfo/{fd}"), "flags:")?;
        u32::from_str_radix(&flags, 8).ok().map(OFlags::from_bits_retain)
    }

    fn field(&self, file: &str, field: &str) -> Option<String> {
        let status = fs::read(self.thread().join(file)).ok()?;
        let value =
            status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(field.as_bytes()))?;
        Some(str::from_utf8(value).ok()?.trim().to_owned())
    }

    pub fn is_waiting(&self) -> bool {
        let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
        // SAFETY: the request reads one `u64`.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), request, &self.notification.id) == 0 }
    }

    /// Copies bytes from the caller's memory.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        read_memory(self.notification.pid as i32, address, buffer)?;
        // Otherwise the id may name another process by now.
        if self.is_waiting() { Ok(()) } else { Err(Errno::SRCH) }
    }

    /// Copies a string from the caller's memory, never reading past the page on which it ends.
    pub fn read_path(&self, address: u64) -> Result<PathBuf, Errno> {
        let mut text = Vec::new();
        while text.len() < PATH_MAX {
            let start = text.len();
            let address = address.wrapping_add(start as u64);
            text.resize(start + PAGE - address as usize % PAGE, 0);
            self.read(address, &mut text[start..])?;
            if let Some(length) = text.iter().position(|&byte| byte == 0) {
                text.truncate(length);
                return Ok(OsString::from_vec(text).into());
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// Puts a copy of `fd` in the place of one of the caller's descriptors.
    pub fn replace_descriptor(&self, number: RawFd, fd: &OwnedFd, close_on_exec: bool) -> Result<(), Errno> {
        self.add_descriptor(fd, Some(number), close_on_exec).map(drop)
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    fn add_descriptor(
        &self,
        fd: &OwnedFd,
        number: Option<RawFd>,
        close_on_exec: bool,
    ) -> Result<RawFd, Errno> {
        let request = libc::seccomp_notif_addfd {
            id: self.notification.id,
            flags: if number.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: fd.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        let number =
            unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) };
        checked(number).map(|number| number as RawFd)
    }

    pub fn reply(&self, answer: Result<Answer, Errno>) {
        let mut reply = libc::seccomp_notif_resp { id: self.notification.id, val: 0, error: 0, flags: 0 };
        // Our copy of a file is closed before the caller goes on, or running that file could fail as busy.
        let value = answer.and_then(|answer| match answer {
            Answer::Descriptor { fd, close_on_exec } => self.add_descriptor(&fd, None, close_on_exec),
            Answer::Done => Ok(0),
            Answer::WouldBlock => Err(Errno::AGAIN),
            Answer::Continue => {
                reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                Ok(0)
            }
        });
        match value {
            Ok(value) => reply.val = value.into(),
            Err(errno) => reply.error = -errno.raw_os_error(),
        }
        // SAFETY: the request reads one `seccomp_notif_resp`. It fails only if the caller has died.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
    }
}

/// From Linux 6.6, has the caller and the broker take turns on one processor, which is several times faster.
pub fn wake_synchronously(listener: BorrowedFd) {
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: the request takes an integer.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

/// Whether we may read our descendants' memory. Yama's stricter modes and some containers forbid it.
pub fn can_read_commands() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let sample = [0_u8];
    !matches!(scope.trim(), "2" | "3")
        && read_memory(std::process::id() as i32, sample.as_ptr() as u64, &mut [0]).is_ok()
}

fn read_memory(pid: i32, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only into `buffer`, and checks the other address itself.
    let length = checked(unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) } as i64)?;
    if length as usize == buffer.len() { Ok(()) } else { Err(Errno::FAULT) }
}
