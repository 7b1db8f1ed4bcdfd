"""A connection that may be cut at any moment, to a daemon whose turns also start and end unasked."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable

from ..client import PATIENCE
from ..errors import BenchError, Disconnected, Refused, require
from ..events import Json

READ_BYTES = 256 << 10


class Editor:
    """`listener` sees each notification and request."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.listener: Callable[[Json], None] = lambda _: None
        self._writer = writer
        self._ids = itertools.count(1)
        self._answers: dict[int, Json] = {}
        self._turns_ended = 0
        self._has_news = asyncio.Event()
        self._is_reading = asyncio.Event()
        self._is_reading.set()
        self._reading = asyncio.create_task(self._read(reader))

    async def greet(self) -> None:
        identity = {"name": "bench", "version": "1"}
        await self.call("initialize", clientInfo=identity, capabilities={"experimentalApi": True})
        self.send({"method": "initialized"})

    def close(self) -> None:
        self._reading.cancel()
        self._writer.transport.abort()

    def stall(self) -> None:
        self._is_reading.clear()

    def catch_up(self) -> None:
        self._is_reading.set()

    def send(self, message: Json) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def call(self, method: str, **params: object) -> Json:
        number = next(self._ids)
        self.send({"id": number, "method": method, "params": params})
        await self._wait(lambda: number in self._answers, f"the answer to {method} {params}")
        answer = self._answers.pop(number)
        if "error" in answer:
            raise Refused(f"{method}: {answer['error']['message']}")
        result: Json = answer["result"]
        return result

    async def wait_until_idle(self, thread: str) -> None:
        """It must be subscribed to the thread."""
        ended = self._turns_ended
        while (await self.call("thread/read", threadId=thread))["thread"]["status"]["type"] == "active":
            await self._wait_for_more_ends(ended, thread)
            ended = self._turns_ended

    async def _wait_for_more_ends(self, ended: int, thread: str) -> None:
        await self._wait(lambda: self._turns_ended > ended, f"the end of the turn in thread {thread}")

    async def _wait(self, has_come: Callable[[], bool], what: str) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                while not has_come():
                    if self._reading.done():
                        self._reading.result()
                        raise Disconnected(f"the server left before {what}")
                    self._has_news.clear()
                    await self._has_news.wait()
        except TimeoutError:
            raise BenchError(f"waited {PATIENCE} s for {what}") from None

    async def _read(self, reader: asyncio.StreamReader) -> None:
        unfinished = b""
        try:
            with contextlib.suppress(ConnectionError):
                while await self._is_reading.wait() and (data := await reader.read(READ_BYTES)):
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    for line in lines:
                        self._receive(json.loads(line))
        finally:
            self._has_news.set()

    def _receive(self, message: Json) -> None:
        if "method" not in message:
            require(message.get("id") is not None, f"an answer to no request: {message}")
            self._answers[message["id"]] = message
            self._has_news.set()
            return
        self.listener(message)
        if message["method"] == "turn/completed":
            self._turns_ended += 1
            self._has_news.set()
