"""An editor: it starts `BINARY app-server` and talks to it over stdio."""

import asyncio
import subprocess
from collections import defaultdict

from .connection import LONGEST_LINE, Connection
from .errors import require
from .events import Json


class Client(Connection):
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        super().__init__()
        self.process = process
        self.commands_succeeded = 0
        self._pipes: list[asyncio.BaseTransport] = []
        self._turn_ends: dict[str, asyncio.Future[Json]] = defaultdict(asyncio.Future)

    async def open(self) -> None:
        loop, lines = asyncio.get_running_loop(), asyncio.StreamReader(LONGEST_LINE)
        outgoing, _ = await loop.connect_write_pipe(asyncio.Protocol, self.process.stdin)
        incoming, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), self.process.stdout
        )
        self._pipes = [outgoing, incoming]
        await self._greet(lines, incoming, outgoing)

    def close(self) -> None:
        """Leaves as an editor that crashes does."""
        self.process.kill()
        self.process.wait()
        for pipe in self._pipes:
            pipe.close()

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

    def _hear(self, message: Json) -> None:
        match message:
            case {"method": "turn/completed", "params": {"threadId": thread, "turn": turn}}:
                self._turn_ends[thread].set_result(turn)
            case {"method": "item/completed", "params": {"item": {"exitCode": 0}}}:
                self.commands_succeeded += 1
        super()._hear(message)
