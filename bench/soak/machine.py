"""Where the daemon runs, and how it is struck."""

import asyncio
import fcntl
import socket
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

from .. import processes
from ..errors import Disconnected, require
from ..rig import Rig
from .editor import Editor

Files = dict[str, bytes]
"""Each file's content, by its path from some folder."""


class Machine(ABC):
    """Its files are under the rig's root. They are put there before the first `start`."""

    loses_unsynced = False

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.strikes = 0
        self.is_up = asyncio.Event()
        # Under power cuts this is another file system, whose writes nothing orders against the home's.
        self.second_disk = rig.root / "second"
        self.user_home = self.second_disk / "user"
        self.temporary = rig.root / "tmp"
        for folder in self.user_home, self.temporary:
            folder.mkdir(parents=True)
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "HOME": str(self.user_home),
            "TMPDIR": str(self.temporary),
            "THREADKEEP_HOME": str(rig.home),
            "RUST_LOG": "warn",
        }

    def run_here(self, *words: str | Path) -> None:
        done = subprocess.run(
            words, cwd=self.user_home, env=self.environment, capture_output=True, check=False
        )
        require(done.returncode == 0, f"{words} failed: {done.stderr!r}")

    async def wait_until_up(self) -> None:
        # It may be struck again before a waiter has woken.
        while not self.is_up.is_set():
            await self.is_up.wait()

    @abstractmethod
    async def start(self) -> None:
        """Sets `is_up` once the daemon can be reached."""

    @abstractmethod
    def strike(self) -> None:
        """Ends the daemon with no warning, clears `is_up` and counts in `strikes`."""

    @abstractmethod
    async def connect(self) -> Editor:
        """Through a front of its own, which has been greeted."""

    @abstractmethod
    async def read(self, folder: Path) -> Files: ...

    @abstractmethod
    async def run(self, script: str) -> None:
        """Runs a script as the user would."""

    @abstractmethod
    async def leave_files(self) -> None:
        """Ends the daemon for good, with the files under the rig's root as it leaves them."""


class ThisMachine(Machine):
    """A strike is SIGKILL to the daemon alone."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._daemon: subprocess.Popen[bytes] | None = None
        self._new_fronts: set[subprocess.Popen[bytes]] = set()

    @property
    def daemon_pid(self) -> int:
        assert self._daemon
        return self._daemon.pid

    async def start(self) -> None:
        # A process that the last daemon was starting has a copy of its lock for a moment.
        with (self.rig.home / "daemon.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._daemon = self._spawn("daemon", "run", "--background", stderr=theirs)
            ours.setblocking(False)
            # It closes its standard error when it listens.
            complaint = await asyncio.get_running_loop().sock_recv(ours, 1000)
        require(not complaint, f"the daemon did not start: {complaint!r}")
        self.is_up.set()

    def strike(self) -> None:
        assert self._daemon
        require(self._daemon.poll() is None, "the daemon died by itself")
        # A front that has not connected yet would start a daemon of its own.
        for process in *self._new_fronts, self._daemon:
            process.kill()
            process.wait()
        processes.reap()
        self.is_up.clear()
        self.strikes += 1

    async def connect(self) -> Editor:
        if not self.is_up.is_set():
            raise Disconnected("the daemon is down")
        ours, theirs = socket.socketpair()
        with theirs:
            front = self._spawn("app-server", stdio=theirs)
        self._new_fronts.add(front)
        try:
            return await Editor.over(ours)
        finally:
            self._new_fronts.remove(front)

    async def read(self, folder: Path) -> Files:
        paths = (path for path in folder.rglob("*") if not path.is_dir())
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    async def run(self, script: str) -> None:
        self.run_here("sh", "-ec", script)

    async def leave_files(self) -> None:
        self.strike()

    def _spawn(
        self, *words: str, stdio: socket.socket | None = None, stderr: socket.socket | None = None
    ) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [self.rig.binary, *words],
            cwd=self.user_home,
            env=self.environment,
            stdin=stdio.fileno() if stdio else subprocess.DEVNULL,
            stdout=stdio.fileno() if stdio else subprocess.DEVNULL,
            stderr=stderr.fileno() if stderr else subprocess.DEVNULL,
        )
