"""One simulated user, with a project, an editor and a few threads. It does one action at a time."""

import asyncio
import contextlib
import itertools
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum

from ..errors import Disconnected, Refused, require
from ..events import Json
from .editor import Editor
from .ledger import MARK, Ledger
from .machine import Machine
from .model import WORK, MixModel, Pace
from .project import FOLDER, Project, versions_among

MOST_THREADS = 4
# A request may be refused with these words when a turn has ended or begun just before it.
RACES = ["no active turn", "expected active turn", "a turn is running", "neither interrupted nor failed"]
RACES += ["the queue is empty"]


class Work(Enum):
    """What a strike may fall in. Each lasts from the user's first sign of it to their last."""

    TURN = "a turn"
    PATCH = "a patch or a sub-agent's merge"
    UNDO = "an undo or a redo that changes files"


class Left(Exception):
    """The user has closed the editor in the middle of a turn."""


@dataclass
class Undo:
    """An undo or a redo that is under way. The files must go with the turn, whenever the daemon dies."""

    turn: str
    version_with_turn: int
    version_without: int


class User:
    def __init__(
        self, machine: Machine, project: Project, model: MixModel, ledger: Ledger, pace: Pace, seed: float
    ) -> None:
        self.project = project
        self.on_news: Callable[[], None] = lambda: None
        self.on_done: Callable[[Work], None] = lambda _: None
        self.under_way: set[Work] = set()
        self._machine = machine
        self._model = model
        self._ledger = ledger
        self._tally = ledger.tally
        self._pace = pace
        self._dice = random.Random(seed)
        self._threads: list[str] = []
        self._remarks = itertools.count(1)
        self._editor: Editor
        # The thread of an action that has not been seen to its end, and what that action was in the middle of.
        self._thread: str | None = None
        self._has_task = False
        self._undo: Undo | None = None
        self._is_apart = False

    async def work(self, is_over: Callable[[], bool]) -> None:
        """Leaves no turn or job running."""
        while True:
            await self._machine.wait_until_up()
            strikes = self._machine.strikes
            try:
                with contextlib.closing(await self._machine.connect()) as self._editor:
                    self._editor.listener = self._hear
                    await self._take_up()
                    while not is_over():
                        await self._act()
                        await self._pause(0.4)
                    return
            except Left:
                self._tally["Clients that left in a turn"] += 1
            except Disconnected as error:
                require(self._machine.strikes > strikes, f"{error}, though it was not struck")
                if self._thread and self._machine.loses_unsynced:
                    self._ledger.forget_unsynced(self._thread)
            finally:
                self.under_way.clear()

    def _hear(self, message: Json) -> None:
        self._ledger.hear(message)
        if not message["method"].lower().endswith("delta"):
            self.on_news()
        match message:
            case {"method": "item/commandExecution/requestApproval", "params": {"command": command}}:
                marks = {mark[0] for mark in MARK.finditer(command)}
                decision = self._dice.choice(["accept", "accept", "accept", "decline"])
                self._ledger.asked |= marks
                self._ledger.approved |= marks if decision == "accept" else set()
                self._tally["Questions about a command" if marks else "Questions about a port"] += 1
                answer = {"id": message["id"], "result": {"decision": decision}}
                delay = self._dice.uniform(0, 0.3 * self._pace.pauses)
                asyncio.get_running_loop().call_later(delay, self._editor.send, answer)
            case {"method": method, "params": {"threadId": self._thread} as params}:
                self._follow(method, params)
        if self._thread and message["method"].startswith(("turn/", "item/")):
            other, children = message["params"]["threadId"], self._ledger.threads[self._thread].children
            if other not in (self._thread, *self._threads, *children):
                children.add(other)
                self._tally["Sub-agents"] += 1

    def _follow(self, method: str, params: Json) -> None:
        match method, params:
            case "turn/started", _:
                self.under_way.add(Work.TURN)
            case "turn/completed", _:
                self._end(Work.TURN)
            case "item/started", {"item": {"type": "fileChange", "changes": [_, *_]}}:
                self.under_way.add(Work.PATCH)
            case "item/completed", {"item": {"type": "fileChange"}}:
                self._end(Work.PATCH)

    def _end(self, work: Work) -> None:
        if work in self.under_way:
            self.under_way.remove(work)
            self.on_done(work)

    async def _pause(self, most_seconds: float) -> None:
        await self._pace.pause(self._dice, most_seconds)

    async def _call(self, method: str, **params: object) -> Json:
        self.on_news()
        return await self._editor.call(method, threadId=self._thread, **params)

    async def _count(self, method: str, **params: object) -> Json:
        result = await self._call(method, **params)
        self._tally[f"`{method}`"] += 1
        return result

    async def _try(self, method: str, **params: object) -> bool:
        try:
            await self._count(method, **params)
        except Refused as refusal:
            if not any(race in str(refusal) for race in RACES):
                raise
            return False
        return True

    @property
    def _id(self) -> str:
        assert self._thread
        return self._thread

    async def _join(self) -> bool:
        """False if a power cut has cost a new thread, which only its first message syncs."""
        try:
            await self._call("thread/resume", excludeTurns=True)
        except Refused as refusal:
            if self._ledger.threads[self._id].has_own_message or not self._machine.loses_unsynced:
                self._ledger.report(Ledger.LOST, str(refusal))
            self._forget()
            return False
        return True

    def _forget(self) -> None:
        self._ledger.forget(self._id)
        if self._thread in self._threads:
            self._threads.remove(self._thread)
        self._thread = self._undo = None
        self._has_task = self._is_apart = False

    async def _take_up(self) -> None:
        """Sees to its end the action that a strike, or the user's leaving, has cut short."""
        if not self._thread or not await self._join():
            return
        # An earlier action's task may have gone on in a fork since, and its files are no longer as it expects.
        if self._has_task and self._dice.random() < 0.7:
            await self._try("turn/continue")
        await self._finish()
        if self._is_apart:
            await self._merge()
        self._thread = None

    async def _act(self) -> None:
        if not self._threads or self._dice.random() < 0.08:
            self._threads.append(await self._start_thread())
        is_crowded = len(self._threads) > MOST_THREADS
        weights: dict[Callable[[], Awaitable[object]], int] = {
            self._ask: 10,
            self._queue: 2,
            self._steer: 2,
            self._interrupt: 2,
            self._change_and_undo: self._pace.undo_weight,
            self._revert: 1,
            self._compact: 1,
            self._fork: 1,
            self._leave: 1,
            self._stall: 1,
        }
        if not is_crowded and self._dice.random() < 0.04:
            return await self._work_apart()
        self._thread = self._threads[0] if is_crowded else self._dice.choice(self._threads)
        if await self._join():
            await (self._delete if is_crowded else self._dice.choices([*weights], [*weights.values()])[0])()
        self._thread = None

    async def _start_thread(self, worktree: bool = False) -> str:
        settings = {"sandbox": "workspace-write", "approvalPolicy": "on-request", "worktree": worktree}
        started = await self._editor.call("thread/start", cwd=str(self.project.path), **settings)
        return str(started["thread"]["id"])

    def _task(self, kind: str | None = None) -> str:
        return self._model.assign(kind or self._dice.choice(list(WORK)), self.project.version)

    async def _begin(self, kind: str | None = None) -> str:
        """Starts a turn, and returns at some moment in it."""
        text = self._task(kind)
        turn = (await self._call("turn/start", input=as_input(text)))["turn"]
        self._ledger.acknowledge(self._id, text)
        self._has_task = True
        await self._pause(0.4)
        return str(turn["id"])

    async def _check(self) -> list[Json]:
        """Holds the thread against the ledger, and gives its turns."""
        stored = (await self._call("thread/read", includeTurns=True))["thread"]
        self._ledger.check(stored)
        turns: list[Json] = stored["turns"]
        return turns

    async def _finish(self) -> list[Json]:
        """Lets every acknowledged message have its turn, and then checks the thread and the files at rest."""
        awaited = self._ledger.threads[self._id].awaited
        while True:
            await self._editor.wait_until_idle(self._id)
            await self._call("thread/stop")
            turns = await self._check()
            if (await self._call("thread/queue/list"))["data"]:
                await self._try("thread/queue/start")
            elif not awaited:
                break
            elif not await self._try("turn/continue"):
                self._ledger.report(Ledger.LOST, *(f"thread {self._id}: {text!r}" for text in awaited))
                awaited.clear()
        self._has_task = False
        await self._check_files(turns)
        return turns

    async def _check_files(self, turns: list[Json]) -> None:
        if undo := self._undo:
            has_turn = any(turn["id"] == undo.turn for turn in turns)
            expected = undo.version_with_turn if has_turn else undo.version_without
            await self.project.check_is_at([expected], "an undo or a redo")
            self._undo = None
        elif not self._is_apart:
            await self.project.check_after_work(newest_version(turns), "a turn")

    async def _ask(self) -> None:
        await self._begin()
        await self._finish()

    async def _queue(self) -> None:
        await self._begin()
        for text in self._task(), self._task("talk"):
            await self._count("thread/queue/add", input=as_input(text))
            self._ledger.acknowledge(self._id, text)
        await self._finish()

    async def _steer(self) -> None:
        turn, text = await self._begin(), f"Mind remark {next(self._remarks)} too."
        if await self._try("turn/steer", expectedTurnId=turn, input=as_input(text)):
            self._ledger.acknowledge(self._id, text)
        await self._finish()

    async def _interrupt(self) -> None:
        await self._try("turn/interrupt", turnId=await self._begin())
        if self._dice.random() < 0.5:
            await self._editor.wait_until_idle(self._id)
            await self._try("turn/continue")
        await self._finish()

    async def _leave(self) -> None:
        await self._begin()
        raise Left

    async def _stall(self) -> None:
        with contextlib.closing(await self._machine.connect()) as onlooker:
            await onlooker.call("thread/resume", threadId=self._id)
            onlooker.stall()
            self._tally["Clients that stalled"] += 1
            await self._begin("long output")
            await self._finish()
            if self._dice.random() < 0.5:
                onlooker.catch_up()
                await onlooker.wait_until_idle(self._id)

    async def _compact(self) -> None:
        if await self._check():
            await self._call("thread/compact/start")
            await self._finish()

    async def _fork(self) -> None:
        fork = (await self._count("thread/fork"))["thread"]
        self._ledger.fork(self._id, fork["id"])
        self._ledger.check(fork)
        self._threads.append(fork["id"])

    async def _change_and_undo(self) -> None:
        turn = await self._begin(self._dice.choice(["patch", "patch", "merge"]))
        await self._take_back(turn, await self._finish())

    async def _revert(self) -> None:
        if turns := await self._check():
            await self._take_back(self._dice.choice(turns[-3:])["id"], turns)

    async def _take_back(self, turn: str, turns: list[Json]) -> None:
        plan = await self._call("thread/revert", beforeTurnId=turn, restoreFiles=True, dryRun=True)
        is_whole = not plan["conflicts"] and not any(FOLDER in path["path"] for path in plan["skipped"])
        now = self.project.version
        others = set(versions_among([file["path"] for file in plan["files"]])) - {now}
        undo = Undo(turn, now, others.pop() if others and is_whole else now)
        # They leave the ledger first, because after a strike it is unknown whether the revert took place.
        record, ids = self._ledger.threads[self._id], [kept["id"] for kept in turns]
        hidden = {key: record.turns.pop(key) for key in ids[ids.index(turn) :]}
        await self._move(undo, "thread/revert", beforeTurnId=turn, restoreFiles=is_whole)
        self._tally["Undos that changed the versioned files"] += undo.version_without != now
        record.reverted.add(turn)
        await self._check_files(await self._check())
        if self._dice.random() < 0.4 and self.project.version == undo.version_without:
            record.reverted.remove(turn)
            await self._move(undo, "thread/revert/undo")
            record.turns.update(hidden)
            await self._check_files(await self._check())

    async def _move(self, undo: Undo, method: str, **params: object) -> None:
        """Asks for an undo or a redo."""
        self._undo = undo
        if undo.version_with_turn != undo.version_without:
            self.under_way.add(Work.UNDO)
        await self._count(method, **params)
        self._end(Work.UNDO)

    async def _work_apart(self) -> None:
        self._thread = await self._start_thread(worktree=True)
        self._is_apart = True
        await self._begin("patch")
        await self._finish()
        await self._merge()

    async def _merge(self) -> None:
        """A merge that a strike has cut short is made again, which must do no harm."""
        turns, before = await self._check(), self.project.version
        if written := newest_version(turns):
            await self.project.check_is_at([before, written], "a merge that was cut short")
        try:
            merged = await self._count("thread/worktree/merge")
        except Refused as refusal:
            merged = {"conflicts": [str(refusal)]}
        if merged["conflicts"]:
            self._ledger.report(Ledger.FAILED, f"thread {self._id}: {merged['conflicts']}")
        await self.project.check_after_work(0 if merged["conflicts"] else written, "a merge")
        await self._delete()

    async def _delete(self) -> None:
        thread = self._id
        await self._check()
        for child in self._ledger.threads[thread].children:
            await check_stored(self._editor, self._ledger, child)
        self._forget()
        await self._editor.call("thread/delete", threadId=thread, discardWorktree=True)
        self._tally["`thread/delete`"] += 1


async def check_stored(editor: Editor, ledger: Ledger, thread: str) -> None:
    """A thread that is gone is held to be empty, which is right if nothing of it had been acknowledged."""
    try:
        ledger.check((await editor.call("thread/read", threadId=thread, includeTurns=True))["thread"])
    except Refused:
        ledger.check({"id": thread, "turns": []})


def as_input(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def newest_version(turns: list[Json]) -> int:
    """The last that a patch or a merge of these turns is said to have written, or 0."""
    items = (item for turn in turns for item in turn["items"] if item["type"] == "fileChange")
    changes = (change for item in items if item["status"] == "completed" for change in item["changes"])
    return max(versions_among([change["path"] for change in changes]), default=0)
