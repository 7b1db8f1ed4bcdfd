"""The daemon in a guest whose power is cut. The users and the model stay outside, and remember."""

import asyncio
import contextlib
import io
import random
import shlex
import shutil
import socket
import subprocess
import tarfile
from collections.abc import AsyncIterator
from pathlib import Path

from ..connection import PATIENCE
from ..errors import BenchError, Disconnected, require
from ..rig import Rig
from ..soak.editor import Editor
from ..soak.machine import Files, Machine
from . import system
from .disk import Disk

DISK_MEGABYTES = 160
# QEMU's own network gives the guest these addresses, for itself and for the benchmark's loopback.
GUEST, HOST = "10.0.2.15", "10.0.2.2"
SHELL_PORT = 2222
# A boot takes a few seconds of CPU, which a busy host may be slow to give.
MOST_SECONDS_TO_BOOT = 600
READY, DONE = b"The guest is up.", b"The script is done."


class Guest(Machine):
    """The home is on one ext4 file system, and the worktrees and every second project are on another."""

    loses_unsynced = True

    def __init__(self, rig: Rig, dice: random.Random) -> None:
        super().__init__(rig)
        rig.endpoint.url = rig.endpoint.url.replace("127.0.0.1", HOST)
        self.disks: list[Disk] = []
        self.writes_dropped = 0
        self._dice = dice
        self._command: list[str] = []
        self._qemu: subprocess.Popen[bytes] | None = None

    @contextlib.asynccontextmanager
    async def assembled(self) -> AsyncIterator[None]:
        """Its disks start with the files that are under the rig's root now."""
        with system.build(self.rig.binary, self._boot_script(), self.rig.root) as built:
            for folder in self.rig.root, self.second_disk:
                image = built.image.with_name(f"{folder.name}.img")
                system.make_image(folder, image, DISK_MEGABYTES)
                self.disks.append(Disk(image.read_bytes()))
            self._command = built.command(*(disk.url for disk in self.disks))
            self._command += ["-netdev", f"user,id=net,hostfwd=tcp:127.0.0.1:{SHELL_PORT}-:{SHELL_PORT}"]
            self._command += ["-device", "virtio-net-pci,netdev=net,romfile="]
            async with contextlib.AsyncExitStack() as servers:
                for disk in self.disks:
                    servers.callback((await disk.listen()).close)
                yield

    def _boot_script(self) -> str:
        """Each connection to the shell's port sends one line to run, and is then its input and output."""
        variables = shlex.join(f"{name}={value}" for name, value in self.environment.items())
        root, second = shlex.quote(str(self.rig.root)), shlex.quote(str(self.second_disk))
        return f"""
set -e
mkdir -p {root}
busybox mount -t ext4 /dev/vda {root}
busybox mount -t ext4 /dev/vdb {second}
busybox ip address add {GUEST}/24 dev eth0
busybox ip link set eth0 up
export {variables}
cd
{{ {shlex.quote(self.rig.binary.name)} daemon run --background 2>&1 > /dev/null & }} | cat
busybox nc -ll -p {SHELL_PORT} -e /usr/bin/bash -c 'read -r line; eval "$line" 2> /dev/console' &
until grep -q :{SHELL_PORT:04X} /proc/net/tcp*; do :; done
echo {READY.decode()}
wait
"""

    async def start(self) -> None:
        console = self.rig.root / "stderr"
        self._qemu = self._launch(console)
        for _ in range(MOST_SECONDS_TO_BOOT * 10):
            if READY in console.read_bytes():
                return self.is_up.set()
            require(self._qemu.poll() is None, "the guest did not boot")
            await asyncio.sleep(0.1)
        raise BenchError(f"the guest did not boot in {MOST_SECONDS_TO_BOOT} s")

    def _launch(self, console: Path) -> "subprocess.Popen[bytes]":
        with console.open("wb") as output:
            return subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def strike(self) -> None:
        assert self._qemu
        require(self._qemu.poll() is None, "the guest died by itself")
        self._qemu.kill()
        self._qemu.wait()
        self.writes_dropped += sum(disk.lose_power(self._dice) for disk in self.disks)
        self.rig.endpoint.hang_up()
        self.is_up.clear()
        self.strikes += 1

    async def connect(self) -> Editor:
        return await Editor.over(self._open(f"exec {shlex.quote(self.rig.binary.name)} app-server"))

    async def read(self, folder: Path) -> Files:
        with await self._archive(folder) as archive:
            files = ((member.name, archive.extractfile(member)) for member in archive)
            return {name.removeprefix("./"): file.read() for name, file in files if file}

    async def run(self, script: str) -> None:
        await self._output_of(script)

    async def leave_files(self) -> None:
        await self.run(f"{shlex.quote(self.rig.binary.name)} daemon stop --force > /dev/null")
        with await self._archive(self.rig.root) as archive:
            for folder in filter(Path.is_dir, list(self.rig.root.iterdir())):
                shutil.rmtree(folder)
            archive.extractall(self.rig.root, filter="data")
        self.strike()

    async def _archive(self, folder: Path) -> tarfile.TarFile:
        # The sandbox's layers over package caches hold special files.
        script = f"tar -c --exclude=./home/caches -C {shlex.quote(str(folder))} ."
        return tarfile.open(fileobj=io.BytesIO(await self._output_of(script)))

    async def _output_of(self, script: str) -> bytes:
        shell = self._open(f"set -e; {script}; printf '{DONE.decode()}'")
        reader, writer = await asyncio.open_connection(sock=shell)
        output = b""
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            output = await asyncio.wait_for(reader.read(), PATIENCE)
        if not output.endswith(DONE):
            raise Disconnected(f"the guest did not finish `{script}`")
        return output.removesuffix(DONE)

    def _open(self, line: str) -> socket.socket:
        if not self.is_up.is_set():
            raise Disconnected("the guest is down")
        connection = socket.create_connection(("127.0.0.1", SHELL_PORT))
        connection.sendall(f"{line}\n".encode())
        return connection
