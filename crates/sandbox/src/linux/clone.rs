//! Processes that share this one's memory.
//!
//! Such a process also uses the thread-local storage of the thread that cloned it, `errno` and the
//! allocator's cache included, and may be killed at any instruction. So its code makes system calls
//! and nothing else: it must not allocate, lock or panic. The cloning thread blocks every signal first,
//! so that no handler of ours runs in the clone, and outlives it.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::{StartFailure, Step, checked};

/// Several times what an unoptimized build uses. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 64 * 1024;

/// The memory that a cloned process runs on until it executes a program.
pub struct Stack(Box<[MaybeUninit<u128>]>);

impl Stack {
    pub fn new() -> Self {
        Self(Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()))
    }

    pub fn top(&mut self) -> *mut c_void {
        self.0.as_mut_ptr_range().end.cast()
    }
}

/// Runs `body` in a new process.
///
/// # Safety
///
/// `stack` is the top of an unused [`Stack`], and both it and `body` outlive the process or its `exec`.
pub unsafe fn clone<F: Fn()>(flags: c_int, stack: *mut c_void, body: &F) -> Result<Pid, Errno> {
    extern "C" fn enter<F: Fn()>(body: *mut c_void) -> c_int {
        // SAFETY: this is the `&F` below, which the caller keeps alive.
        unsafe { (*body.cast::<F>())() };
        0
    }
    let body = std::ptr::from_ref(body).cast_mut().cast();
    // SAFETY: by this function's contract.
    let pid = checked(unsafe { libc::clone(enter::<F>, stack, flags | libc::CLONE_VM, body) })?;
    Pid::from_raw(pid as i32).ok_or(Errno::SRCH)
}

/// A child that borrows from this thread. Dropping it waits for its exit.
pub struct Process<'a> {
    pub pid: Pid,
    _stack: Stack,
    _body: PhantomData<&'a ()>,
}

impl<'a> Process<'a> {
    pub fn start(flags: c_int, body: &'a impl Fn()) -> Result<Self, Errno> {
        let mut stack = Stack::new();
        // SAFETY: the result owns the stack and borrows the body until the process has exited.
        let pid = unsafe { clone(flags, stack.top(), body) }?;
        Ok(Self::adopt(pid, stack))
    }

    pub fn adopt(pid: Pid, stack: Stack) -> Self {
        Self { pid, _stack: stack, _body: PhantomData }
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        // These children send no SIGCHLD, which would wake the async runtime for nothing.
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        while matches!(waitpid(Some(self.pid), any_child), Err(Errno::INTR)) {}
    }
}

/// Calls `body` in a short-lived process that shares our descriptors. Only a process with one thread
/// may enter a user namespace.
pub fn call<T>(flags: c_int, body: impl Fn() -> Result<T, StartFailure>) -> Result<T, StartFailure> {
    block_signals();
    let result = OnceLock::new();
    let body = || drop(result.set(body()));
    drop(Process::start(flags | libc::CLONE_VFORK | libc::CLONE_FILES, &body).step("starting a process")?);
    result.into_inner().unwrap_or(Err(Errno::INTR).step("waiting for a process"))
}

pub fn block_signals() {
    set_signal_mask(libc::sigfillset);
}

pub fn unblock_signals() {
    set_signal_mask(libc::sigemptyset);
}

fn set_signal_mask(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `fill` initializes the set before it is read.
    unsafe {
        fill(set.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut());
    }
}
