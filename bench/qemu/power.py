"""Cuts the guest's power again and again, while the users work."""

import asyncio
import itertools
import random
from dataclasses import dataclass
from pathlib import Path

from ..rig import open_rig
from ..soak.mix import Mix
from ..soak.model import Pace
from ..soak.user import Work
from .guest import Guest

USERS = 2
# There are few cuts, so most are spent on changes to files.
PACE = Pace(pauses=0.3, fault_rate=0, undo_weight=20)
CUTS_PER_REPORT = 10


@dataclass(frozen=True)
class Aim:
    """Where one cut is to fall.

    What is on a disk for certain changes only at a flush, so a cut in some work comes just as one is asked for.
    `most_flushes` is more than that work takes, and the count goes on in the next of its kind, so that any of
    them may be hit. With none, the cut comes as the user hears that the work is done.
    """

    work: Work
    most_flushes: int | None


IN_TURN, IN_PATCH, IN_UNDO = Aim(Work.TURN, 120), Aim(Work.PATCH, 80), Aim(Work.UNDO, 50)
AFTER_PATCH, AFTER_UNDO = Aim(Work.PATCH, None), Aim(Work.UNDO, None)
AIMS = [IN_PATCH, IN_UNDO, IN_TURN, IN_PATCH, IN_UNDO, AFTER_PATCH, IN_TURN, IN_PATCH, IN_UNDO, AFTER_UNDO]


class Cutter:
    """Takes the aims in turn. Every cut is also in a turn, which during an undo is the other user's."""

    def __init__(self, mix: Mix) -> None:
        self._mix = mix
        self._aim: Aim | None = None
        self._flushes_left = 0
        self._is_cut = asyncio.Event()
        for user in mix.users:
            user.on_done = self._see_done

    async def cut(self, count: int) -> None:
        for aim in itertools.islice(itertools.cycle(AIMS), count):
            await self._mix.machine.start()
            self._aim = aim
            self._flushes_left = self._mix.dice.randrange(aim.most_flushes or 1)
            self._is_cut.clear()
            await self._is_cut.wait()
            self._mix.report_every(CUTS_PER_REPORT)
        await self._mix.machine.start()

    def see_flush(self) -> None:
        aim = self._aim
        if aim and aim.most_flushes and self._mix.is_in(aim.work) and self._mix.is_in(Work.TURN):
            self._flushes_left -= 1
            if self._flushes_left < 0:
                self._strike()

    def _see_done(self, work: Work) -> None:
        if self._aim == Aim(work, None) and self._mix.is_in(Work.TURN):
            self._mix.ledger.tally[f"Strikes just after {work.value}"] += 1
            self._strike()

    def _strike(self) -> None:
        self._aim = None
        self._mix.strike()
        self._is_cut.set()


async def power(binary: Path, count: int, seed: int) -> None:
    print(f"Cutting the power {count:,} times with seed {seed}.", flush=True)
    async with open_rig(binary) as rig:
        guest = Guest(rig, random.Random(seed))
        mix = Mix(guest, USERS, PACE, seed)
        cutter = Cutter(mix)
        async with guest.assembled():
            for disk in guest.disks:
                disk.before_flush = cutter.see_flush
            await mix.work_during(cutter.cut(count))
            mix.ledger.tally["Writes that a disk had taken and lost"] = guest.writes_dropped
            mix.give_verdict(await mix.inspect())
