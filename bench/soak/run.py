"""The soak's phases, and its verdict."""

import asyncio
import contextlib
import random
import sqlite3
import time
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .. import processes, table
from ..client import Client
from ..errors import require
from ..rig import Rig, daemon_pid, open_rig
from .ledger import Ledger
from .model import SoakModel
from .user import User

USERS = 4
SECONDS_BETWEEN_KILLS = (1, 8)
THREAD_IDLE_SECONDS = 3
# A small window and short waits, so that compaction, unloading and silent streams all come up often.
SETTINGS = f"model_context_window = 24000\ndaemon.thread_idle_secs = {THREAD_IDLE_SECONDS}"
PROVIDER_SETTINGS = "stream_idle_timeout_ms = 2000"
# Memory is flat if it grows by no more than a tenth, or than this, whichever is more.
MEMORY_SLACK_MB = 1.0
STORE = "threads.sqlite"
# Closing a file would drop the process's locks on it, so SQLite keeps a closed connection's descriptor for the
# next. That leaves one for each reader that ever ran at once (16 at most), and a few for the writer and the log.
MOST_STORE_DESCRIPTORS = 24
SHOWN_PROBLEMS = 5


@dataclass(frozen=True)
class Check:
    label: str
    figure: str
    passed: bool


def none_of(label: str, problems: list[str]) -> Check:
    for problem in problems[:SHOWN_PROBLEMS]:
        print(f"{label}: {problem}")
    return Check(label, table.figure(len(problems)), not problems)


class Soak:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig = rig
        self.dice = random.Random(seed)
        self.tally: Counter[str] = Counter()
        self.ledger = Ledger()
        rig.configure(SETTINGS, PROVIDER_SETTINGS)
        rig.endpoint.model = model = SoakModel(random.Random(self.dice.random()), self.tally)
        projects = [rig.new_workspace(f"project-{number}") for number in range(USERS)]
        self.users = [
            User(rig, path, model, self.ledger, self.tally, self.dice.random()) for path in projects
        ]

    async def work(self, seconds: float, *beside: Coroutine[None, None, None]) -> None:
        deadline = time.monotonic() + seconds
        await asyncio.gather(*(user.work_until(deadline) for user in self.users), *beside)

    async def kill_daemon(self, after: float) -> None:
        """Stays connected until then, so a daemon that dies by itself is noticed."""
        with contextlib.closing(await self.rig.connect()) as watcher:
            await asyncio.sleep(after)
            processes.kill(await daemon_pid(watcher))
        self.tally["Kills of the daemon"] += 1

    async def keep_killing(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() + (pause := self.dice.uniform(*SECONDS_BETWEEN_KILLS)) < deadline:
            await self.kill_daemon(pause)

    async def descriptors_at_rest(self, watcher: Client) -> Counter[str]:
        """Once the threads have left memory, and the endpoint has closed its idle connections."""
        self.rig.endpoint.hang_up()
        await asyncio.sleep(THREAD_IDLE_SECONDS * 2 + 1)
        return Counter(processes.open_files(await daemon_pid(watcher)))

    async def watch_one_daemon(self, seconds: float) -> list[Check]:
        watcher = await self.rig.connect()
        pid = await daemon_pid(watcher)
        await self.work(seconds / 5)
        before = await self.descriptors_at_rest(watcher)
        samples: list[float] = []

        async def sample() -> None:
            for _ in range(int(seconds * 4 / 5)):
                await asyncio.sleep(1)
                samples.append(processes.anonymous_mb(pid))

        await self.work(seconds * 4 / 5, sample())
        after = await self.descriptors_at_rest(watcher)
        quarter = len(samples) // 4
        trend = [median(samples[index * quarter : (index + 1) * quarter]) for index in range(4)]
        is_flat = trend[-1] - trend[0] <= max(trend[0] / 10, MEMORY_SLACK_MB)
        strays = set(processes.descendants()) - {pid, watcher.process.pid}
        return [
            Check("Daemon's memory in each quarter, MB", ", ".join(map(table.figure, trend)), is_flat),
            Check(
                "Daemon's descriptors at rest, before and after",
                f"{before.total()}, {after.total()}",
                sum(count for file, count in after.items() if STORE in file) <= MOST_STORE_DESCRIPTORS,
            ),
            none_of(
                "Descriptors leaked", [file for file in (after - before).elements() if STORE not in file]
            ),
            none_of("Processes left", [f"process {stray}" for stray in strays]),
        ]

    async def inspect_store(self) -> list[Check]:
        """After one more kill, so that nothing is answered from memory."""
        client = await self.rig.restart()
        for thread in self.ledger.threads:
            self.ledger.check(
                (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]
            )
        self.rig.kill()
        with contextlib.closing(sqlite3.connect(self.rig.home / STORE)) as store:
            integrity = "; ".join(line for (line,) in store.execute("PRAGMA integrity_check"))
        runs = Counter(mark for user in self.users for mark in user.runs())
        self.tally["Commands run"] = runs.total()
        self.tally["Checks of acknowledged messages, items and turn ends"] = self.ledger.checked
        return [
            Check("`integrity_check`", integrity, integrity == "ok"),
            none_of("Acknowledged and then lost or changed", sorted(self.ledger.losses)),
            *(none_of(label, marks) for label, marks in self.ledger.audit(runs).items()),
        ]


async def soak(binary: Path, seconds: float, seed: int) -> None:
    print(f"Soaking for {seconds / 60:g} minutes with seed {seed}.", flush=True)
    async with open_rig(binary) as rig:
        run = Soak(rig, seed)
        await run.work(seconds / 2, run.keep_killing(seconds / 2))
        checks = await run.watch_one_daemon(seconds / 2) + await run.inspect_store()
        table.head("Work", "Count")
        for label, count in sorted(run.tally.items()):
            table.row(label, table.figure(count))
        table.head("Check", "Figure", "Result")
        for check in checks:
            table.row(check.label, check.figure, "passed" if check.passed else "FAILED")
        require(all(check.passed for check in checks), "the soak failed")
