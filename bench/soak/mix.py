"""Sets the users to work on a machine, and gives the verdict on what is left."""

import asyncio
import contextlib
import json
import random
import sqlite3
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path

from .. import table
from ..errors import require
from .ledger import Ledger
from .machine import Machine
from .model import RUN_LOG, MixModel, Pace
from .project import Project
from .user import User, Work, check_stored

THREAD_IDLE_SECONDS = 3
# A small window and short waits, so that compaction, unloading and silent streams all come up often.
SETTINGS = f"""
model_context_window = 24000
daemon.thread_idle_secs = {THREAD_IDLE_SECONDS}
daemon.idle_exit_secs = 3600
"""
PROVIDER_SETTINGS = "stream_idle_timeout_ms = 2000"
STORE = "threads.sqlite"
SHOWN_PROBLEMS = 5

# A hook gets no input if the daemon dies just after starting it.
LOG_MARK = "input=$(</dev/stdin); [[ $input =~ step-[0-9]+-[0-9]+ ]] || exit"
LOG_MARK += f"; echo %s-$BASH_REMATCH >> $TMPDIR/{RUN_LOG}"
HOOKS = {
    "UserPromptSubmit": "true",
    "PreToolUse": LOG_MARK % "before" + "; if [[ $input = *forbidden-* ]]; then echo No. >&2; exit 2; fi",
    "PostToolUse": LOG_MARK % "after",
    "Stop": "true",
}


@dataclass(frozen=True)
class Check:
    label: str
    figure: str
    passed: bool


def none_of(label: str, problems: list[str]) -> Check:
    for problem in problems[:SHOWN_PROBLEMS]:
        print(f"{label}: {problem}")
    return Check(label, table.figure(len(problems)), not problems)


class Mix:
    def __init__(
        self, machine: Machine, users: int, pace: Pace, seed: int, source: Path | None = None
    ) -> None:
        self.machine = machine
        self.dice = random.Random(seed)
        self.ledger = Ledger()
        rig = machine.rig
        rig.configure(SETTINGS, PROVIDER_SETTINGS if pace.fault_rate else "")
        rig.endpoint.model = model = MixModel(random.Random(self.dice.random()), pace, self.ledger)
        self._install_hooks()
        (machine.temporary / RUN_LOG).touch()
        self.users = []
        for number in range(users):
            folder = (rig.root, machine.second_disk)[number % 2] / f"project-{number}"
            project = Project(machine, folder, source, self.ledger)
            self.users.append(User(machine, project, model, self.ledger, pace, self.dice.random()))

    def _install_hooks(self) -> None:
        hooks = {
            event: [
                {
                    "matcher": "Bash" if "Tool" in event else "*",
                    "hooks": [{"type": "command", "command": script}],
                }
            ]
            for event, script in HOOKS.items()
        }
        rig = self.machine.rig
        (rig.home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
        self.machine.run_here(rig.binary, "hooks", "trust")

    async def work_during(self, event: Coroutine[None, None, None]) -> None:
        """The machine must be up when the event is over. Each user then finishes the action that it is at."""
        timing = asyncio.create_task(event)
        tasks = [timing, *(asyncio.create_task(user.work(timing.done)) for user in self.users)]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def keep_striking(
        self, goes_on: Callable[[], bool], moment: Callable[[], Awaitable[object]]
    ) -> None:
        """`moment` is awaited from each start of the machine, and may come before it is up."""
        while goes_on():
            starting = asyncio.create_task(self.machine.start())
            waiting = asyncio.ensure_future(moment())
            try:
                await asyncio.wait([starting, waiting], return_when=asyncio.FIRST_COMPLETED)
                if starting.done():
                    starting.result()
                await waiting
            finally:
                starting.cancel()
                waiting.cancel()
            self.strike()
        await self.machine.start()

    def is_in(self, work: Work) -> bool:
        return any(work in user.under_way for user in self.users)

    def strike(self) -> None:
        self.ledger.tally["Strikes"] += 1
        for work in Work:
            self.ledger.tally[f"Strikes in {work.value}"] += self.is_in(work)
        self.machine.strike()

    def report_every(self, strikes: int) -> None:
        if self.machine.strikes and self.machine.strikes % strikes == 0:
            problems = sum(map(len, self.ledger.problems.values()))
            print(f"{self.machine.strikes:,} so far, with {problems} problems.", flush=True)

    async def inspect(self) -> list[Check]:
        """After one more strike, so that nothing is answered from memory."""
        machine, ledger = self.machine, self.ledger
        machine.strike()
        await machine.start()
        with contextlib.closing(await machine.connect()) as editor:
            for thread, record in list(ledger.threads.items()):
                if record.has_own_message or not machine.loses_unsynced:
                    for member in thread, *record.children:
                        await check_stored(editor, ledger, member)
            for user in self.users:
                await user.project.check_is_at([user.project.version], "the last strike")
            # These include the threads whose start was never acknowledged, and those whose deletion was cut short.
            while threads := (await editor.call("thread/list"))["data"]:
                for listed in threads:
                    await editor.call("thread/archive", threadId=listed["id"], discardWorktree=True)
        await machine.leave_files()
        ledger.audit((machine.temporary / RUN_LOG).read_text().split(), machine.loses_unsynced)
        with contextlib.closing(sqlite3.connect(machine.rig.home / STORE)) as store:
            integrity = "; ".join(line for (line,) in store.execute("PRAGMA integrity_check"))
        logs = (path.read_text(errors="replace") for path in machine.rig.home.glob("daemon.log*"))
        return [
            *(none_of(kind, sorted(problems)) for kind, problems in ledger.problems.items()),
            none_of("Worktrees left", self._worktrees()),
            none_of(
                "Errors in the log", [line for log in logs for line in log.splitlines() if "ERROR" in line]
            ),
            Check("`integrity_check`", integrity, integrity == "ok"),
        ]

    def _worktrees(self) -> list[str]:
        """Their folders, their bases in the home, and git's records of them."""
        places = [self.machine.user_home / ".local/share/threadkeep", self.machine.rig.home]
        places += [user.project.path / ".git" for user in self.users]
        return [str(path) for place in places for path in place.glob("worktrees/*")]

    def give_verdict(self, checks: list[Check]) -> None:
        table.head("Work", "Count")
        for label, count in sorted(self.ledger.tally.items()):
            table.row(label, table.figure(count))
        table.head("Check", "Figure", "Result")
        for check in checks:
            table.row(check.label, check.figure, "passed" if check.passed else "FAILED")
        require(all(check.passed for check in checks), "a check failed")
