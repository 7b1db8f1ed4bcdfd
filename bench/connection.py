"""One connection to `app-server`: the greeting, requests and their answers."""

import asyncio
import contextlib
import itertools
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import BenchError, Disconnected, Refused, require
from .events import Json

PATIENCE = 180
LONGEST_LINE = 256 << 20

T = TypeVar("T")


class Connection:
    """Keeps no events. `listener` sees each notification and request, and `heard_at` is when it came."""

    def __init__(self) -> None:
        self.listener: Callable[[Json], None] = lambda _: None
        self.heard_at = 0.0
        self._ids = itertools.count(1)
        self._answers: dict[int, asyncio.Future[tuple[Json, float]]] = {}

    async def _greet(
        self, lines: asyncio.StreamReader, incoming: asyncio.ReadTransport, outgoing: asyncio.WriteTransport
    ) -> None:
        """`incoming` is what feeds `lines`."""
        self._incoming = incoming
        self._outgoing = outgoing
        self._reading = asyncio.create_task(self._read(lines))
        identity = {"name": "bench", "version": "1"}
        await self.call("initialize", clientInfo=identity, capabilities={"experimentalApi": True})
        self.send({"method": "initialized"})

    def stall(self) -> None:
        self._incoming.pause_reading()

    def catch_up(self) -> None:
        self._incoming.resume_reading()

    def send(self, message: Json) -> None:
        if not self._outgoing.is_closing():
            self._outgoing.write(json.dumps(message).encode() + b"\n")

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
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while line := await lines.readuntil():
                self.heard_at = time.perf_counter()
                message = json.loads(line)
                if "method" in message:
                    self._hear(message)
                else:
                    require(message.get("id") in self._answers, f"an answer to no request: {message}")
                    self._answers.pop(message["id"]).set_result((message, self.heard_at))

    def _hear(self, message: Json) -> None:
        self.listener(message)
