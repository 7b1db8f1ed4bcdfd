"""Each feature through each interface, in a real repository, with a usual history and with ten times that."""

import asyncio
import itertools
import json
import os
import pty
import termios
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from . import events, repository, table, work
from .client import Client
from .connection import PATIENCE
from .endpoint import Exchange
from .errors import require
from .events import Json
from .rig import NO_COMPACTION, Rig, open_rig
from .work import Figures

USUAL_TURNS = 100
FORKS = 20
RUNS = 3
LAST_WORD = "Finished"


class Project:
    """A clone with one long thread, and as many threads of one turn as that has turns."""

    def __init__(self, rig: Rig, client: Client) -> None:
        self.rig = rig
        self.client = client
        self.thread = ""
        self.turns = 0
        paths = rig.git(rig.workspace, "ls-files", "-z").split("\0")[:-1]
        self._paths = itertools.cycle(path for path in paths if (rig.workspace / path).is_file())
        self._path: str | None = None

    async def model(self, exchange: Exchange) -> None:
        """Each turn appends to the next file of the repository, and answers with the start of that file."""
        if self._path is None:
            self._path = next(self._paths)
            self.turns += 1
            command = ["sh", "-c", 'echo >> "$0" && tail -c 400 "$0"', self._path]
            return exchange.reply(events.call("shell", command=command))
        start = (self.rig.workspace / self._path).read_bytes()[:600].decode(errors="replace")
        answer = f"I changed `{self._path}`:\n\n````python\n{start}\n````\n\n{LAST_WORD}{self.turns}."
        self._path = None
        exchange.reply(events.message(answer))

    async def fill(self, size: int) -> None:
        self.rig.endpoint.model = self.model
        for _ in range(size):
            await self.client.turn(await self.rig.start_thread(self.client))
        self.thread = await self.rig.start_thread(self.client)
        for _ in range(size):
            await self.client.turn(self.thread)
        require(self.client.commands_succeeded == 2 * size, "a command failed")
        self.client = await self.rig.restart()

    async def request(self, method: str, **params: object) -> float:
        return (await self.client.timed(method, **params))[1]


def since(started: float) -> float:
    return (time.perf_counter() - started) * 1000


async def time_of(action: Awaitable[object]) -> float:
    started = time.perf_counter()
    await action
    return since(started)


async def usually(measure: Callable[..., Awaitable[float]], *words: str, **params: object) -> float:
    return await work.median_of(RUNS, lambda: measure(*words, **params))


async def app_server(project: Project) -> Figures:
    client, request, thread = project.client, project.request, project.thread
    figures = {"Resuming after a kill": await request("thread/resume", threadId=thread)}
    figures["The next turn"] = await time_of(client.turn(thread))
    figures["A later turn"] = await work.median_of(RUNS, lambda: time_of(client.turn(thread)))
    figures["A page of turns"] = await usually(request, "thread/turns/list", threadId=thread, limit=25)
    figures["Listing threads"] = await usually(request, "thread/list", limit=25)
    figures["Searching them"] = await usually(request, "thread/search", searchTerm="import", limit=25)
    figures["Listing models"] = await usually(request, "model/list")
    figures["Listing skills"] = await usually(request, "skills/list")

    turns = (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]["turns"]
    for label, turn in ("the last turn", turns[-1]), ("every turn", turns[0]):
        undo = {"threadId": thread, "beforeTurnId": turn["id"], "restoreFiles": True}
        figures[f"Undoing {label}"] = await request("thread/revert", **undo)
        figures[f"Redoing {label}"] = await request("thread/revert/undo", threadId=thread)
    await client.call("thread/unsubscribe", threadId=thread)
    return figures


async def worktree(project: Project) -> Figures:
    started = time.perf_counter()
    made = await project.client.call("thread/start", sandbox="workspace-write", worktree=True)
    thread = made["thread"]["id"]
    await project.client.turn(thread)
    return {
        "A thread in a worktree, with a turn": since(started),
        "Merging it": await project.request("thread/worktree/merge", threadId=thread),
        "Deleting it": await project.request("thread/delete", threadId=thread),
    }


async def forks(project: Project) -> Figures:
    """This comes last, since it deletes the long thread."""
    client, threads = project.client, [project.thread]
    started = time.perf_counter()
    for _ in range(FORKS):
        fork = await client.call("thread/fork", threadId=project.thread, excludeTurns=True)
        threads.append(fork["thread"]["id"])
    figures = {"A fork": since(started) / FORKS}
    deletions = [await project.request("thread/delete", threadId=thread) for thread in threads]
    return figures | {f"Deleting the thread and {FORKS} forks": sum(deletions)}


async def commands(project: Project) -> Figures:
    lines = [
        "exec -s workspace-write Go",
        "exec resume ID Go",
        "threads list",
        "threads search import",
        "threads show ID",
        "threads export ID",
        "undo --dry-run ID",
        "usage",
        "ps",
        "doctor",
        "permissions",
        "sandbox true",
    ]
    return {
        f"`{line}`": await usually(project.rig.time_command, *line.replace("ID", project.thread).split())
        for line in lines
    }


async def acp(project: Project) -> Figures:
    started = time.perf_counter()
    process = await project.rig.start_command("acp")

    async def call(method: str, **params: object) -> Json:
        assert process.stdin and process.stdout
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        while b'"method":"session/update"' in (line := await process.stdout.readline())[:60]:
            pass
        require(b'"result"' in line, f"{method} gave {line[:300]!r}")
        return dict(json.loads(line)["result"])

    place = {"cwd": str(project.rig.workspace), "mcpServers": []}
    await call("initialize", protocolVersion=1)
    session = (await call("session/new", **place))["sessionId"]
    figures = {"Starting, to a new session": since(started)}
    prompt = [{"type": "text", "text": "Go"}]
    figures["A turn"] = await time_of(call("session/prompt", sessionId=session, prompt=prompt))
    figures["Listing sessions"] = await time_of(call("session/list"))
    figures["Loading the thread"] = await time_of(call("session/load", sessionId=project.thread, **place))
    await process.communicate(b"")
    return figures


async def terminal(project: Project) -> Figures:
    async def until_shown(text: str, *words: str) -> float:
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (40, 120))
        shown, output = asyncio.Event(), bytearray()

        def read() -> None:
            output[:] = output[-100:] + os.read(screen, 1 << 16)
            if text.encode() in output:
                shown.set()

        loop, started = asyncio.get_running_loop(), time.perf_counter()
        loop.add_reader(screen, read)
        process = await project.rig.start_command(*words, streams=device)
        await asyncio.wait_for(shown.wait(), PATIENCE)
        elapsed = since(started)
        loop.remove_reader(screen)
        process.kill()
        await process.wait()
        os.close(screen)
        os.close(device)
        return elapsed

    await project.rig.time_command("exec", "resume", project.thread, "Go")
    return {
        "Resuming the thread": await until_shown(f"{LAST_WORD}{project.turns}", "resume", project.thread),
        "Starting, to the end of a turn": await until_shown(f"{LAST_WORD}{project.turns + 1}", "Go on"),
    }


INTERFACES = [
    ("app-server: ", app_server),
    ("", commands),
    ("ACP: ", acp),
    ("Terminal: ", terminal),
    ("app-server: ", worktree),
    ("app-server: ", forks),
]


async def measure(binary: Path, source: Path, size: int) -> Figures:
    async with open_rig(binary) as rig:
        rig.configure(NO_COMPACTION)
        rig.workspace = repository.clone(rig, source)
        project = Project(rig, await rig.connect())
        await project.fill(size)
        figures: Figures = {}
        for prefix, interface in INTERFACES:
            figures |= {prefix + label: cost for label, cost in (await interface(project)).items()}
        return figures


async def run(binary: Path, source: Path) -> None:
    sizes = USUAL_TURNS, 10 * USUAL_TURNS
    table.head("Turns in the thread, and other threads; ms", *map(table.figure, sizes), "Ratio")
    table.growth(*[await measure(binary, source, size) for size in sizes])
