"""What a daemon at rest still holds."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from .. import processes
from .mix import STORE, Check, none_of

# The owner of a workspace keeps its watches for two minutes after its last thread.
SECONDS_TO_LET_GO = 150
# Closing a file would drop the process's locks on it, so SQLite keeps a closed connection's descriptor for the
# next. That leaves one for each reader that ever ran at once (16 at most), and a few for the writer and the log.
MOST_STORE_DESCRIPTORS = 24
OWNERS_DESCRIPTORS = ["pipe", "anon_inode:inotify"]
LISTENING = "0A"


async def none_soon(label: str, find: Callable[[], list[str]]) -> Check:
    deadline = time.monotonic() + SECONDS_TO_LET_GO
    while (found := find()) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    return none_of(label, found)


async def processes_left(daemon: int) -> Check:
    return await none_soon(
        "Processes left", lambda: [f"{pid}" for pid in processes.descendants() if pid != daemon]
    )


async def watches_left(daemon: int) -> Check:
    def watches() -> list[str]:
        lines = []
        for path in Path(f"/proc/{daemon}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                lines += path.read_text().splitlines()
        return [line for line in lines if line.startswith("inotify")]

    return await none_soon("Watches left", watches)


async def ports_left(endpoint_url: str) -> Check:
    """The network is the benchmark's own, so only the endpoint has a reason to listen."""

    def ports() -> list[str]:
        rows = [
            line.split() for path in Path("/proc/net").glob("tcp*") for line in path.read_text().splitlines()
        ]
        found = {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == LISTENING}
        return [str(port) for port in found - {urlsplit(endpoint_url).port}]

    return await none_soon("Ports left open", ports)


async def descriptors_left(daemon: int, before: Counter[str]) -> Check:
    """`before` was taken while workspaces still had their owners, whose descriptors must all be gone now."""

    def leaked() -> list[str]:
        now = Counter(processes.open_files(daemon))
        allowed = Counter({file: count for file, count in before.items() if file not in OWNERS_DESCRIPTORS})
        of_store = [file for file in now.elements() if STORE in file]
        others = [file for file in (now - allowed).elements() if STORE not in file]
        return others + of_store[MOST_STORE_DESCRIPTORS:]

    return await none_soon("Descriptors leaked", leaked)
