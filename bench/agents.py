"""A parent whose children each work in a worktree of a large repository."""

import asyncio
import re
import time
from pathlib import Path
from statistics import median

from . import events, growth, repository, table
from .client import Client
from .endpoint import Exchange
from .errors import require
from .events import Json
from .rig import Rig, open_rig
from .work import Figures

FILES = 30_000
CHILDREN = 20
ROUNDS = 5
CHILD_NAME = re.compile(rb"You are /root/child(\d+),")


def spawn(number: int) -> Json:
    return events.call("spawn_agent", task_name=f"child{number}", message="Edit your file.", worktree=True)


async def time_git(rig: Rig, folder: Path) -> float:
    target, started = str(rig.root / "plain-worktree"), time.perf_counter()
    rig.git(folder, "worktree", "add", "--quiet", "--detach", target)
    elapsed = time.perf_counter() - started
    rig.git(folder, "worktree", "remove", "--force", target)
    return elapsed


async def time_spawn(rig: Rig, client: Client, folder: Path) -> float:
    """From the parent's call to the child's first request."""
    script = [spawn(0), events.call("wait_agent")]
    times: dict[bool, float] = {}

    async def model(exchange: Exchange) -> None:
        is_child = CHILD_NAME.search(exchange.body) is not None
        times.setdefault(is_child, exchange.arrived)
        exchange.reply(script.pop(0) if script and not is_child else events.message("Done."))

    rig.endpoint.model = model
    thread = await rig.start_thread(client, folder)
    await client.turn(thread)
    require(True in times, "the child made no request")
    await client.call("thread/delete", threadId=thread)
    return times[True] - times[False]


async def compare_with_git(rig: Rig, folder: Path) -> None:
    client = await rig.connect()
    # They take turns, since the disk's backlog of writes slows whichever comes later.
    pairs = [(await time_git(rig, folder), await time_spawn(rig, client, folder)) for _ in range(ROUNDS)]
    git, ours = (median(times) for times in zip(*pairs, strict=True))
    table.head("Making a worktree", "git", "Ours", "Ratio")
    table.row("Median, s", table.figure(git), table.figure(ours), f"{ours / git:.2f}")


async def family(rig: Rig, folder: Path, size: int) -> Figures:
    """The children are held until all have started, so that each stage is timed by itself."""
    paths = rig.git(folder, "ls-files").splitlines()[:size]
    everyone = asyncio.Barrier(size)
    stages: dict[str, float] = {}

    async def model(exchange: Exchange) -> None:
        if child := CHILD_NAME.search(exchange.body):
            if b"function_call_output" in exchange.body:
                return exchange.reply(events.message("Edited."))
            await everyone.wait()
            stages.setdefault("started", time.perf_counter())
            return exchange.reply(events.call("shell", command=f"echo edited >> {paths[int(child[1])]}"))
        if "asked" not in stages:
            stages["asked"] = exchange.arrived
            exchange.reply(*map(spawn, range(size)))
        elif exchange.body.count(b"<agent_answer") < size:
            exchange.reply(events.call("wait_agent"))
        elif "answered" not in stages:
            stages["answered"] = exchange.arrived
            exchange.reply(*(events.call("merge_agent", target=f"child{number}") for number in range(size)))
        else:
            exchange.reply(events.message("Done."))

    def changed_files() -> int:
        return len(rig.git(folder, "status", "--porcelain").splitlines())

    rig.endpoint.model = model
    client = await rig.restart()
    thread = await rig.start_thread(client, folder)
    async with growth.footprint(client) as figures:
        turn = await client.start_turn(thread)
        require((await client.turn_end(thread))["status"] == "completed", "the parent's turn failed")
        figures["Spawning them all, worktrees included, s"] = stages["started"] - stages["asked"]
        figures["A command in each, until the parent has every answer, s"] = (
            stages["answered"] - stages["started"]
        )
        figures["Merging them all, s"] = time.perf_counter() - stages["answered"]
        require(changed_files() == size, f"{changed_files()} of {size} edits were merged")
        _, undo_ms = await client.timed(
            "thread/revert", threadId=thread, beforeTurnId=turn, restoreFiles=True
        )
        figures["Undoing the parent's turn, s"] = undo_ms / 1000
        require(changed_files() == 0, "the undo left edits behind")
    await client.call("thread/delete", threadId=thread, discardWorktree=True)
    return figures


async def run(binary: Path, files: int) -> None:
    async with open_rig(binary) as rig:
        rig.configure(f"agents.max_threads = {CHILDREN}")
        folder = repository.generate(rig, files)
        await compare_with_git(rig, folder)
        few = CHILDREN // 10
        table.head(f"Children in worktrees of {files:,} files", str(few), str(CHILDREN), "Ratio")
        small, large = await family(rig, folder, few), await family(rig, folder, CHILDREN)
        table.growth(small, large)
