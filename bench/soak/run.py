"""The soak: the mix at a person's pace, first with kills, and then on one daemon that must not grow."""

import asyncio
import time
from collections import Counter
from pathlib import Path
from statistics import median

from .. import processes, table
from ..rig import open_rig
from . import leaks
from .machine import ThisMachine
from .mix import THREAD_IDLE_SECONDS, Check, Mix
from .model import Pace

USERS = 4
PACE = Pace(pauses=1.5, fault_rate=0.06)
SECONDS_BETWEEN_KILLS = (1, 8)
# Memory is flat if it grows by no more than a tenth, or than this, whichever is more.
MEMORY_SLACK_MB = 1.0


async def rest(mix: Mix) -> None:
    """Returns once the threads have left memory, and the endpoint has closed its idle connections."""
    mix.machine.rig.endpoint.hang_up()
    await asyncio.sleep(THREAD_IDLE_SECONDS * 2 + 1)


async def watch_one_daemon(mix: Mix, daemon: int, seconds: float) -> list[Check]:
    await mix.work_during(asyncio.sleep(seconds / 5))
    await rest(mix)
    before = Counter(processes.open_files(daemon))
    samples: list[float] = []

    async def sample() -> None:
        for _ in range(int(seconds * 4 / 5)):
            await asyncio.sleep(1)
            samples.append(processes.anonymous_mb(daemon))

    await mix.work_during(sample())
    await rest(mix)
    quarter = len(samples) // 4
    trend = [median(samples[index * quarter : (index + 1) * quarter]) for index in range(4)]
    is_flat = trend[-1] - trend[0] <= max(trend[0] / 10, MEMORY_SLACK_MB)
    left = await asyncio.gather(
        leaks.processes_left(daemon),
        leaks.descriptors_left(daemon, before),
        leaks.watches_left(daemon),
        leaks.ports_left(mix.machine.rig.endpoint.url),
    )
    return [Check("Daemon's memory in each quarter, MB", ", ".join(map(table.figure, trend)), is_flat), *left]


async def soak(binary: Path, seconds: float, seed: int, repository: Path | None) -> None:
    print(f"Soaking for {seconds / 60:g} minutes with seed {seed}.", flush=True)
    async with open_rig(binary) as rig:
        machine = ThisMachine(rig)
        mix = Mix(machine, USERS, PACE, seed, repository)
        half_time = time.monotonic() + seconds / 2
        await mix.work_during(
            mix.keep_striking(
                lambda: time.monotonic() < half_time,
                lambda: asyncio.sleep(mix.dice.uniform(*SECONDS_BETWEEN_KILLS)),
            )
        )
        mix.give_verdict(await watch_one_daemon(mix, machine.daemon_pid, seconds / 2) + await mix.inspect())
