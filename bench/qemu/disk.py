"""A disk with a volatile write cache, which QEMU reaches by the NBD protocol.

Killing QEMU only drops the guest's page cache. What the guest had written to a file of the host, and not
flushed, would still be there, so the cache has to be ours.
"""

import asyncio
import contextlib
import random
import socket
import struct
from collections.abc import Callable

# The protocol's first and simplest handshake: two magic numbers, the size, and flags for "has flags" and "flush".
GREETING = struct.Struct(">8sQQI124x")
OLD_STYLE, CAN_FLUSH = 0x0042_0281_8612_53, 0b101
REQUEST, REPLY = struct.Struct(">4xHH8sQI"), struct.Struct(">II8s")
REPLY_MAGIC = 0x6744_6698
READ, WRITE, FLUSH = 0, 1, 3


class Disk:
    def __init__(self, image: bytes) -> None:
        self.before_flush: Callable[[], None] = lambda: None
        self._content = bytearray(image)
        # Where each write since the last flush went, with the bytes that it replaced and its own.
        self._unflushed: list[tuple[int, bytes, bytes]] = []
        self._guest: asyncio.StreamWriter | None = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nbd://127.0.0.1:{self._listener.getsockname()[1]}"

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, sock=self._listener, limit=1 << 20)

    def lose_power(self, dice: random.Random) -> int:
        """Drops all unflushed writes or, as a real disk may, some of them. Returns how many."""
        self._guest = None
        share_kept = dice.choice([0, 0.5])
        for offset, old, _ in reversed(self._unflushed):
            self._content[offset : offset + len(old)] = old
        kept = [write for write in self._unflushed if dice.random() < share_kept]
        for offset, _, new in kept:
            self._content[offset : offset + len(new)] = new
        dropped = len(self._unflushed) - len(kept)
        self._unflushed.clear()
        return dropped

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._guest = writer
        ends = ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*ends):
            writer.write(GREETING.pack(b"NBDMAGIC", OLD_STYLE, len(self._content), CAN_FLUSH))
            while True:
                _, kind, cookie, offset, length = REQUEST.unpack(await reader.readexactly(REQUEST.size))
                data = await reader.readexactly(length) if kind == WRITE else b""
                if kind == FLUSH:
                    self.before_flush()
                if self._guest is not writer or kind not in (READ, WRITE, FLUSH):
                    return
                old = bytes(self._content[offset : offset + length])
                if kind == WRITE:
                    self._unflushed.append((offset, old, data))
                    self._content[offset : offset + length] = data
                elif kind == FLUSH:
                    self._unflushed.clear()
                writer.write(REPLY.pack(REPLY_MAGIC, 0, cookie) + (old if kind == READ else b""))
