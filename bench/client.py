"""An editor: it starts `BINARY app-server` and talks to it over stdio."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import BenchError, Disconnected, Refused, require
from .events import Json

PATIENCE = 180
LONGEST_LINE = 256 << 20

T = TypeVar("T")


class Client:
    """Keeps no events. `listener` sees each notification and request, and `heard_at` is when it came."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self.listener: Callable[[Json], None] = lambda _: None
        self.heard_at = 0.0
        self.commands_succeeded = 0
        self._pipes: list[asyncio.BaseTransport] = []
        self._ids = itertools.count(1)
        self._answers: dict[int, asyncio.Future[tuple[Json, float]]] = {}
        self._turn_ends: dict[str, asyncio.Future[Json]] = defaultdict(asyncio.Future)

    async def open(self) -> None:
        loop, lines = asyncio.get_running_loop(), asyncio.StreamReader(LONGEST_LINE)
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, self.process.stdin)
        self._output, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), self.process.stdout
        )
        self._pipes = [self._input, self._output]
        self._reading = asyncio.create_task(self._read(lines))
        identity = {"name": "bench", "version": "1"}
        await self.call("initialize", clientInfo=identity, capabilities={"experimentalApi": True})
        self.send({"method": "initialized"})

    def close(self) -> None:
        """Leaves as an editor that crashes does."""
        self.process.kill()
        self.process.wait()
        for pipe in self._pipes:
            pipe.close()

    def stall(self) -> None:
        self._output.pause_reading()

    def catch_up(self) -> None:
        self._output.resume_reading()

    def send(self, message: Json) -> None:
        if not self._input.is_closing():
            self._input.write(json.dumps(message).encode() + b"\n")

    async def call(self, method: str, **params: object) -> Json:
        return (await self.timed(method, **params))[0]

    async def timed(self, method: str, **params: object) -> tuple[Json, float]:
        """The result, and the milliseconds until its last byte. Parsing it here is not the server's cost."""
        number, sent = next(self._ids), time.perf_counter()
        future = self._answers[number] = asyncio.Future[tuple[Json, float]]()
        self.send({"id": number, "method": method, "params": params})
        answer, heard_at = await self._wait(future, f"the answer to {method}")
        if "error" in answer:
            raise Refused(f"{method}: {answer['error']['message']}")
        return answer["result"], (heard_at - sent) * 1000

    async def start_turn(self, thread: str, text: str = "Go on.") -> str:
        result = await self.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])
        return str(result["turn"]["id"])

    async def turn_end(self, thread: str) -> Json:
        turn = await self._wait(self._turn_ends[thread], f"the end of the turn in thread {thread}")
        del self._turn_ends[thread]
        return turn

    async def turn(self, thread: str, text: str = "Go on.") -> None:
        await self.start_turn(thread, text)
        turn = await self.turn_end(thread)
        require(turn["status"] == "completed", f"a turn ended as {turn['status']}: {turn.get('error')}")

    async def _wait(self, future: "asyncio.Future[T]", what: str) -> T:
        either: list[asyncio.Future[Any]] = [future, self._reading]
        await asyncio.wait(either, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if future.done():
            return future.result()
        if self._reading.done():
            self._reading.result()
            raise Disconnected(f"the server left before {what}")
        raise BenchError(f"waited {PATIENCE} s for {what}")

    async def _read(self, lines: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError):
            while line := await lines.readuntil():
                self.heard_at = time.perf_counter()
                self._receive(json.loads(line))

    def _receive(self, message: Json) -> None:
        match message:
            case {"method": "turn/completed", "params": {"threadId": thread, "turn": turn}}:
                self._turn_ends[thread].set_result(turn)
            case {"method": "item/completed", "params": {"item": {"exitCode": 0}}}:
                self.commands_succeeded += 1
        if "method" in message:
            self.listener(message)
        else:
            require(message.get("id") in self._answers, f"an answer to no request: {message}")
            self._answers.pop(message["id"]).set_result((message, self.heard_at))
