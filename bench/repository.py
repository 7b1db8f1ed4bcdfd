"""Work in a repository, where checkpoints, the guard and file search have something to do."""

import os
import random
import time
from pathlib import Path
from statistics import median

from . import events, work
from .endpoint import Exchange
from .errors import require
from .events import Json
from .rig import Rig
from .work import Figures

WORDS = [
    "account",
    "billing",
    "cache",
    "client",
    "event",
    "index",
    "parser",
    "queue",
    "render",
    "session",
    "store",
]
TURNS = 10


def generate(rig: Rig, files: int) -> Path:
    """A committed tree, three folders deep, of files from a few bytes to 4 kB."""
    folder, dice = rig.new_workspace(f"repository-{files}"), random.Random(files)
    stream = ["commit refs/heads/bench\ncommitter Bench <bench@example.invalid> 0 +0000\ndata 0\n"]
    for number in range(files):
        parents = (f"{WORDS[number // size % len(WORDS)]}{number // size}" for size in (3000, 200, 20))
        text = f"LIMIT_{number} = {dice.random()}\n" * dice.randrange(1, 120)
        stream.append(
            f"M 644 inline {'/'.join(parents)}/{dice.choice(WORDS)}_{number}.py\ndata {len(text)}\n{text}\n"
        )
    rig.git(folder, "fast-import", "--quiet", text="".join(stream))
    rig.git(folder, "checkout", "--quiet", "bench")
    settle(rig, folder)
    return folder


def clone(rig: Rig, source: Path) -> Path:
    folder = rig.root / "clone"
    rig.git(rig.root, "clone", "--quiet", str(source), str(folder))
    settle(rig, folder)
    return folder


def settle(rig: Rig, folder: Path) -> None:
    """Makes a new checkout like one in real use: older than its index, and no longer being written out."""
    time.sleep(1.1)
    rig.git(folder, "update-index", "--refresh")
    os.sync()


async def measure(rig: Rig, folder: Path) -> Figures:
    paths = rig.git(folder, "ls-files", "-z").split("\0")[:-1]
    client = await rig.connect()
    command = await work.learn_command_tool(rig, client)
    thread = await rig.start_thread(client, folder)
    calls: list[Json] = []

    async def model(exchange: Exchange) -> None:
        exchange.reply(calls.pop() if calls else events.message("Done."))

    rig.endpoint.model = model
    turns = []
    for number in range(TURNS):
        calls.append(command(f"echo {number} >> written.txt"))
        started = time.perf_counter()
        await client.turn(thread)
        turns.append((time.perf_counter() - started) * 1000)
    require(client.commands_succeeded == TURNS, f"{client.commands_succeeded} of {TURNS} commands succeeded")

    name = max((Path(path).name for path in random.Random(0).sample(paths, min(20, len(paths)))), key=len)
    keys = []
    for length in range(1, len(name) + 1):
        found, elapsed = await client.timed("fuzzyFileSearch", query=name[:length], roots=[str(folder)])
        require(bool(found["files"]), f"no file was found for {name[:length]}")
        keys.append(elapsed)

    size = f"{len(paths):,} files"
    return {
        f"{size}: the first turn that writes, ms": turns[0],
        f"{size}: a later one, ms": median(turns[1:]),
        f"{size}: file search for each key, ms": median(keys),
        f"{size}: stored, MB": rig.stored_mb(),
    }
