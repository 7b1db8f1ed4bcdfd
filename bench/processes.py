"""The processes that the benchmark started, and what they use.

The benchmark adopts its orphans, so a daemon that detaches from its front becomes our child. The servers are
then exactly our children. That leaves out commands and their supervisors, which share the daemon's memory.
Only children are ever signalled: their ids cannot be reused until we have reaped them.
"""

import contextlib
import ctypes
import os
import resource
import signal
import time
from pathlib import Path

from .errors import BenchError, require

PR_SET_CHILD_SUBREAPER = 36
CPUCLOCK_SCHED = 2
EXIT_PATIENCE = 20


def adopt_orphans() -> None:
    require(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "cannot become a subreaper")


def limit_open_files(limit: int | None) -> None:
    """Sets the soft limit of this process and of those that it starts next. `None` is the most allowed."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit or most, most))


def _parents() -> dict[int, int]:
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            after_name = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2]
            parents[int(name)] = int(after_name.split()[1])
    return parents


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def children() -> list[int]:
    reap()
    return [pid for pid, parent in _parents().items() if parent == os.getpid()]


def descendants() -> list[int]:
    reap()
    parents, found = _parents(), [os.getpid()]
    for ancestor in found:
        found.extend(pid for pid, parent in parents.items() if parent == ancestor)
    return found[1:]


def kill(pid: int) -> None:
    """Returns once the child has let go of its locks and sockets."""
    require(pid in children(), f"process {pid} has exited, or was not started by the benchmark")
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def kill_all() -> None:
    """Each round's orphans are the next round's children."""
    deadline = time.monotonic() + EXIT_PATIENCE
    while time.monotonic() < deadline:
        if not (left := children()):
            return
        for pid in left:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    raise BenchError(f"processes {children()} outlived SIGKILL")


def _field(pid: int, file: str, name: str) -> int:
    for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
        if line.startswith(f"{name}:"):
            return int(line.split()[1])
    raise BenchError(f"process {pid} has exited")


def proportional_mb(pid: int) -> float:
    """Resident memory, with each shared page divided among those who map it."""
    return _field(pid, "smaps_rollup", "Pss") * 1024 / 1e6


def peak_mb(pid: int) -> float:
    return _field(pid, "status", "VmHWM") * 1024 / 1e6


def anonymous_mb(pid: int) -> float:
    """Heap and stacks: where a leak would show."""
    return _field(pid, "status", "RssAnon") * 1024 / 1e6


def written_mb(pid: int) -> float:
    return _field(pid, "io", "write_bytes") / 1e6


def cpu_seconds(pid: int) -> float:
    """The clock that clock_getcpuclockid(3) names. It counts nanoseconds, where /proc counts 10 ms ticks."""
    return time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED)


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def open_files(pid: int) -> list[str]:
    """What each descriptor is open on: a path, or a kind such as `socket`."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link).partition(":[")[0])
    return targets
