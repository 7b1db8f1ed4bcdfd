"""The scripted model's HTTP server."""

import asyncio
import contextlib
import json
import socket
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from . import events
from .events import Json

READ_BUFFER = 64 << 20
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class Exchange:
    """One request to the model, and the ways to answer it."""

    def __init__(self, body: bytes, writer: asyncio.StreamWriter) -> None:
        self.arrived = time.perf_counter()
        self.body = body
        # The usage to report. Codex caps the configured window, and would compact a history of 1 MB.
        self.input_tokens = 100
        self._writer = writer
        self._is_streaming = False

    def stream(self, data: bytes) -> None:
        self._write(self._chunk(data))

    def end(self, data: bytes) -> None:
        self._write(self._chunk(data + events.completed(self.input_tokens)) + b"0\r\n\r\n")

    def reply(self, *items: Json) -> None:
        self.end(events.whole(*items))

    def refuse(self, status: HTTPStatus) -> None:
        body = json.dumps({"error": {"message": f"scripted {status.phrase}"}})
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
        self._write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def drop(self) -> None:
        self._writer.close()

    def _chunk(self, data: bytes) -> bytes:
        head, data = (b"", data) if self._is_streaming else (STREAM_HEAD, events.created() + data)
        self._is_streaming = True
        return b"%b%x\r\n%b\r\n" % (head, len(data), data)

    def _write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)


Model = Callable[[Exchange], Awaitable[None]]


async def say_done(exchange: Exchange) -> None:
    exchange.reply(events.message("Done."))


class Endpoint:
    """Hands each `POST /v1/responses` to `model`, and answers anything else with 404."""

    def __init__(self) -> None:
        self.model: Model = say_done
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._connections: set[asyncio.StreamWriter] = set()

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, sock=self._listener, backlog=4096, limit=READ_BUFFER)

    def hang_up(self) -> None:
        for writer in self._connections:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio sets this only on sockets that it made. Without it, a delta can wait 40 ms for an ACK.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections.add(writer)
        try:
            with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while not writer.is_closing():
                    await self._answer(reader, writer)
        finally:
            self._connections.remove(writer)
            writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().splitlines()
        headers = {name: value for name, _, value in (line.partition(b":") for line in lines)}
        exchange = Exchange(await reader.readexactly(int(headers.get(b"content-length", 0))), writer)
        if not request.startswith(b"post /v1/responses "):
            exchange.refuse(HTTPStatus.NOT_FOUND)
        elif not exchange.body:
            exchange.refuse(HTTPStatus.LENGTH_REQUIRED)
            exchange.drop()
        else:
            await self.model(exchange)
