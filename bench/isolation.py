"""A network of our own, so that no binary under test can reach its maker or anybody else."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

from .errors import BenchError

CLONE_NEWUSER = 0x1000_0000
CLONE_NEWNET = 0x4000_0000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def enter_private_network() -> None:
    """Call it before any thread starts. Every process started afterwards has loopback alone."""
    libc = ctypes.CDLL(None, use_errno=True)
    uid, gid = os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNET if uid == 0 else CLONE_NEWNET | CLONE_NEWUSER) != 0:
        reason = os.strerror(ctypes.get_errno())
        raise BenchError(f"cannot make a network namespace ({reason}); run as root or allow user namespaces")
    if uid != 0:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
