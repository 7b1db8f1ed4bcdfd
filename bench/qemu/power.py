"""Cuts the guest's power again and again, while the users work."""

import asyncio
import random
from pathlib import Path

from ..rig import open_rig
from ..soak.mix import Mix
from ..soak.model import Pace
from .guest import Guest

USERS = 2
# There are few cuts, so most are spent on changes to files.
PACE = Pace(pauses=0.3, fault_rate=0, undo_weight=20)
# What is on a disk for certain changes only at a flush, so a cut comes just as one is asked for. That is when the
# most has been acknowledged since the last, and it favours the work that syncs most, which is patches and undo.
MOST_FLUSHES = 120
CUTS_PER_REPORT = 10


async def power(binary: Path, count: int, seed: int) -> None:
    print(f"Cutting the power {count:,} times with seed {seed}.", flush=True)
    async with open_rig(binary) as rig:
        guest = Guest(rig, random.Random(seed))
        mix = Mix(guest, USERS, PACE, seed)
        flushes_left, is_cut = 0, asyncio.Event()

        def count_flush() -> None:
            nonlocal flushes_left
            flushes_left -= 1
            if flushes_left < 0 and guest.strikes < count and guest.is_up.is_set() and mix.is_in_turn():
                mix.strike()
                is_cut.set()

        async def keep_cutting() -> None:
            nonlocal flushes_left
            while guest.strikes < count:
                flushes_left = mix.dice.randrange(MOST_FLUSHES)
                is_cut.clear()
                await guest.start()
                await is_cut.wait()
                mix.report_every(CUTS_PER_REPORT)
            await guest.start()

        async with guest.assembled():
            for disk in guest.disks:
                disk.before_flush = count_flush
            await mix.work_during(keep_cutting())
            mix.ledger.tally["Writes that a disk had taken and lost"] = guest.writes_dropped
            mix.give_verdict(await mix.inspect())
