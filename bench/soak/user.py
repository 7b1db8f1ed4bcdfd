"""One simulated user, with a project, an editor and a few threads."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from ..client import Client
from ..errors import BenchError, Disconnected, Refused, require
from ..events import Json
from ..rig import Rig
from .ledger import Ledger
from .model import MARK, RUN_LOG, WORK, SoakModel

MOST_THREADS = 5
MOST_NOTES = 30
CONNECT_ATTEMPTS = 5

Action = Callable[[Client, str], Awaitable[None]]


class User:
    def __init__(
        self, rig: Rig, project: Path, model: SoakModel, ledger: Ledger, tally: Counter[str], seed: float
    ) -> None:
        self._rig = rig
        self._project = project
        self._model = model
        self._ledger = ledger
        self._tally = tally
        self._dice = random.Random(seed)
        self._threads: list[str] = []
        self._remarks = itertools.count(1)
        # Undo leaves ignored files alone, so the record of what ran survives a revert.
        (project / ".gitignore").write_text(f"{RUN_LOG}\n")
        (project / RUN_LOG).touch()

    def runs(self) -> list[str]:
        return (self._project / RUN_LOG).read_text().split()

    async def work_until(self, deadline: float) -> None:
        """Leaves no turn or job running, provided that the daemon is not killed at the very end."""
        is_settled = False
        while not is_settled:
            client = await self._connect()
            with contextlib.closing(client), contextlib.suppress(Disconnected):
                for thread in self._threads:
                    await self._rejoin(client, thread)
                while time.monotonic() < deadline:
                    await self._act(client)
                    await asyncio.sleep(self._dice.uniform(0, 0.4))
                is_settled = True
            require(time.monotonic() < deadline + 300, "a user could not finish")

    async def _connect(self) -> Client:
        for _ in range(CONNECT_ATTEMPTS):
            # The daemon may be killed as it greets us.
            with contextlib.suppress(Disconnected, Refused):
                client = await self._rig.connect()
                break
        else:
            raise BenchError(f"could not connect in {CONNECT_ATTEMPTS} attempts")
        client.listener = lambda message: self._hear(client, message)
        return client

    def _hear(self, client: Client, message: Json) -> None:
        self._ledger.hear(message)
        match message:
            case {"method": "item/commandExecution/requestApproval", "params": {"command": command}}:
                marks = {mark[0] for mark in MARK.finditer(command)}
                decision = self._dice.choice(["accept", "accept", "decline"])
                self._ledger.asked |= marks
                self._ledger.approved |= marks if decision == "accept" else set()
                self._tally["Approvals asked for"] += 1
                answer = {"id": message["id"], "result": {"decision": decision}}
                asyncio.get_running_loop().call_later(self._dice.uniform(0, 0.5), client.send, answer)
            case {"method": "item/completed", "params": {"item": {"type": "contextCompaction"}}}:
                self._tally["Compactions"] += 1

    async def _rejoin(self, client: Client, thread: str) -> None:
        snapshot = (await client.call("thread/resume", threadId=thread))["thread"]
        if any(turn["status"] == "inProgress" for turn in snapshot["turns"]):
            await self._finish(client, thread)
        else:
            await client.call("thread/backgroundTerminals/clean", threadId=thread)
        await self._check(client, thread)

    async def _check(self, client: Client, thread: str) -> Json:
        stored: Json = (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]
        self._ledger.check(stored)
        return stored

    async def _act(self, client: Client) -> None:
        for note in sorted(self._project.glob("*.md"))[MOST_NOTES:]:
            note.unlink()
        if len(self._threads) > MOST_THREADS:
            return await self._delete(client, self._threads[0])
        if not self._threads or self._dice.random() < 0.06:
            thread = await self._rig.start_thread(client, self._project, approvals="on-request")
            self._ledger.threads[thread] = {}
            self._threads.append(thread)
        thread = self._dice.choice(self._threads)
        weights: dict[Action, int] = {
            self._ask: 12,
            self._steer: 2,
            self._interrupt: 2,
            self._leave: 1,
            self._stall: 1,
        }
        if self._ledger.threads[thread]:
            weights |= {self._compact: 1, self._fork: 1, self._revert: 1}
        await self._dice.choices(list(weights), list(weights.values()))[0](client, thread)

    async def _begin(self, client: Client, thread: str, kind: str | None = None) -> str:
        """Starts a turn, and returns at some moment in it."""
        text = self._model.assign(kind or self._dice.choice(list(WORK)))
        turn = await client.start_turn(thread, text)
        self._ledger.turn(thread, turn).messages.append(text)
        await asyncio.sleep(self._dice.uniform(0, 0.4))
        return turn

    async def _finish(self, client: Client, thread: str) -> str:
        turn = await client.turn_end(thread)
        self._tally[f"Turns {turn['status']}"] += 1
        if turn["status"] == "failed":
            require("scripted" in turn["error"]["message"], f"a turn failed by itself: {turn['error']}")
        await client.call("thread/backgroundTerminals/clean", threadId=thread)
        return str(turn["status"])

    async def _during_turn(self, client: Client, method: str, **params: object) -> bool:
        """False if the turn ended first."""
        try:
            await client.call(method, **params)
        except Refused as refusal:
            if "no active turn" not in str(refusal):
                raise
            return False
        self._tally[f"`{method}`"] += 1
        return True

    async def _ask(self, client: Client, thread: str) -> None:
        await self._begin(client, thread)
        await self._finish(client, thread)

    async def _steer(self, client: Client, thread: str) -> None:
        turn, text = await self._begin(client, thread), f"Mind remark {next(self._remarks)} too."
        message = [{"type": "text", "text": text}]
        if await self._during_turn(client, "turn/steer", threadId=thread, expectedTurnId=turn, input=message):
            self._ledger.turn(thread, turn).messages.append(text)
        await self._finish(client, thread)

    async def _interrupt(self, client: Client, thread: str) -> None:
        turn = await self._begin(client, thread)
        await self._during_turn(client, "turn/interrupt", threadId=thread, turnId=turn)
        if await self._finish(client, thread) != "completed" and self._dice.random() < 0.5:
            await client.call("turn/continue", threadId=thread)
            self._tally["`turn/continue`"] += 1
            await self._finish(client, thread)

    async def _leave(self, client: Client, thread: str) -> None:
        await self._begin(client, thread)
        self._tally["Clients that left in a turn"] += 1
        raise Disconnected("the user closed the editor")

    async def _stall(self, client: Client, thread: str) -> None:
        with contextlib.closing(await self._connect()) as onlooker:
            onlooker.listener = lambda _: None
            await onlooker.call("thread/resume", threadId=thread)
            onlooker.stall()
            self._tally["Clients that stalled"] += 1
            await self._begin(client, thread, "long output")
            await self._finish(client, thread)
            if self._dice.random() < 0.5:
                onlooker.catch_up()
                await onlooker.turn_end(thread)

    async def _compact(self, client: Client, thread: str) -> None:
        await client.call("thread/compact/start", threadId=thread)
        await self._finish(client, thread)

    async def _fork(self, client: Client, thread: str) -> None:
        fork = (await client.call("thread/fork", threadId=thread))["thread"]
        self._ledger.fork(thread, fork["id"])
        self._ledger.check(fork)
        self._threads.append(fork["id"])
        self._tally["`thread/fork`"] += 1

    async def _revert(self, client: Client, thread: str) -> None:
        await self._check(client, thread)
        turn = self._dice.choice(list(self._ledger.threads[thread])[-3:])
        target = {"threadId": thread, "beforeTurnId": turn}
        trial = await client.call("thread/revert", **target, restoreFiles=True, dryRun=True)
        # First, because after a kill it is unknown whether the revert took place.
        self._ledger.revert(thread, turn)
        await client.call("thread/revert", **target, restoreFiles=not trial["conflicts"])
        self._tally["`thread/revert`"] += 1
        left = (await self._check(client, thread))["turns"]
        require(all(kept["id"] != turn for kept in left), f"turn {turn} is still there after its revert")

    async def _delete(self, client: Client, thread: str) -> None:
        await self._check(client, thread)
        self._threads.remove(thread)
        del self._ledger.threads[thread]
        await client.call("thread/delete", threadId=thread)
        self._tally["`thread/delete`"] += 1
