"""Kills the daemon again and again, while the users work with hardly a pause."""

import asyncio
from pathlib import Path

from ..rig import open_rig
from .leaks import processes_left
from .machine import ThisMachine
from .mix import Mix
from .model import Pace

USERS = 2
PACE = Pace(pauses=0.03, fault_rate=0.02)
# A daemon's life is measured in messages, so that a slow or busy machine gets as far between two kills.
MEAN_MESSAGES = 50
MOST_SECONDS_AFTER_MESSAGE = 0.01
# Some kills come while the daemon opens the store or tidies up after the last.
SHARE_AT_START = 0.1
MOST_SECONDS_AFTER_START = 0.03
KILLS_PER_REPORT = 1_000


async def kills(binary: Path, count: int, seed: int) -> None:
    print(f"Killing the daemon {count:,} times with seed {seed}.", flush=True)
    async with open_rig(binary) as rig:
        machine = ThisMachine(rig)
        mix = Mix(machine, USERS, PACE, seed)
        messages_left, is_time = 0.0, asyncio.Event()

        def count_message() -> None:
            nonlocal messages_left
            messages_left -= 1
            if messages_left < 0:
                is_time.set()

        async def moment() -> None:
            nonlocal messages_left
            mix.report_every(KILLS_PER_REPORT)
            if mix.dice.random() < SHARE_AT_START:
                return await asyncio.sleep(mix.dice.uniform(0, MOST_SECONDS_AFTER_START))
            messages_left = mix.dice.expovariate(1 / MEAN_MESSAGES)
            is_time.clear()
            await is_time.wait()
            await asyncio.sleep(mix.dice.uniform(0, MOST_SECONDS_AFTER_MESSAGE))

        for user in mix.users:
            user.on_news = count_message
        await mix.work_during(mix.keep_striking(lambda: machine.strikes < count, moment))
        mix.give_verdict([await processes_left(machine.daemon_pid), *await mix.inspect()])
