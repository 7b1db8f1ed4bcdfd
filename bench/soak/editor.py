"""A connection that may be cut at any moment, to a daemon whose turns also start and end unasked."""

import asyncio
import socket
from typing import cast

from ..connection import LONGEST_LINE, Connection
from ..events import Json


class Editor(Connection):
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__()
        self._writer = writer
        self._next_turn_end = asyncio.Future[None]()

    @staticmethod
    async def over(front: socket.socket) -> "Editor":
        """Greets the `app-server` at the other end."""
        lines, writer = await asyncio.open_connection(sock=front, limit=LONGEST_LINE)
        editor, transport = Editor(writer), cast(asyncio.Transport, writer.transport)
        try:
            await editor._greet(lines, transport, transport)
        except BaseException:
            editor.close()
            raise
        return editor

    def close(self) -> None:
        self._reading.cancel()
        self._writer.transport.abort()

    async def wait_until_idle(self, thread: str) -> None:
        """It must be subscribed to the thread."""
        turn_end = self._next_turn_end
        while (await self.call("thread/read", threadId=thread))["thread"]["status"]["type"] == "active":
            await self._wait(turn_end, f"the end of the turn in thread {thread}")
            turn_end = self._next_turn_end

    def _hear(self, message: Json) -> None:
        super()._hear(message)
        if message["method"] == "turn/completed":
            self._next_turn_end.set_result(None)
            self._next_turn_end = asyncio.Future()
