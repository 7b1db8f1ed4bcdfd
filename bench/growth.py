"""Work at two sizes a factor of ten apart. A ratio near 1 is a constant cost, and one near 10 is linear."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from . import events, processes, table, work
from .client import Client
from .connection import PATIENCE
from .endpoint import Exchange
from .errors import require
from .rig import NO_COMPACTION, Rig, daemon_pid, open_rig, over_servers
from .work import Figures

SAMPLE_PERIOD = 0.1
USUAL_FILE_LIMIT = 1024
ITEMS_IN_A_TURN = 40
INTERRUPTS = 20
PROJECTS = 20
# Threads made by one daemon before the next takes over, so that filling a store needs little memory.
BATCH = 5_000


@contextlib.asynccontextmanager
async def footprint(client: Client) -> AsyncIterator[Figures]:
    """Yields the scenario's figures, and adds the daemon's to them at the end."""
    pid = await daemon_pid(client)
    figures: Figures = {}
    counts, cpu_before = [processes.descriptors(pid)], processes.cpu_seconds(pid)

    async def sample() -> None:
        while await asyncio.sleep(SAMPLE_PERIOD, result=True):
            counts.append(processes.descriptors(pid))

    sampler = asyncio.create_task(sample())
    try:
        yield figures
    finally:
        sampler.cancel()
    figures["Daemon's CPU, s"] = processes.cpu_seconds(pid) - cpu_before
    figures["Daemon's peak memory, MB"] = processes.peak_mb(pid)
    figures["Daemon's open descriptors, most seen"] = max(*counts, processes.descriptors(pid))


async def turns(rig: Rig, size: int) -> Figures:
    processes.limit_open_files(USUAL_FILE_LIMIT)
    client = await rig.connect()
    processes.limit_open_files(None)
    async with footprint(client) as figures:
        figures["All turns of 3 steps, s"] = await work.time_crowd(rig, client, size)
    return figures


async def fill_store(rig: Rig, size: int, add: Callable[[Client, int], Awaitable[None]]) -> Figures:
    async def add_batch(first: int) -> None:
        client = await rig.restart()
        await work.repeat(min(BATCH, size - first), lambda offset: add(client, first + offset), at_once=32)

    started = time.perf_counter()
    for first in range(0, size, BATCH):
        await add_batch(first)
    return {"Making them, s": time.perf_counter() - started, "Stored, MB": rig.stored_mb()}


async def threads(rig: Rig, size: int) -> Figures:
    projects = [rig.new_workspace(f"project-{number}") for number in range(PROJECTS)]

    async def add(client: Client, number: int) -> None:
        thread = await rig.start_thread(client, projects[number % PROJECTS])
        # A thread with neither a turn nor a name is not listed.
        name = f"Thread {number}" if number else "The oldest thread"
        await client.call("thread/name/set", threadId=thread, name=name)

    made = await fill_store(rig, size, add)
    made["Cold start to a new thread, ms"] = await work.median_of(5, rig.time_cold_start)
    client = await rig.restart()

    async def time_list(results: int, **filters: object) -> float:
        return await work.time_request(client, "thread/list", results, limit=25, **filters)

    async with footprint(client) as figures:
        figures["Listing 25, ms"] = await time_list(25)
        figures["Listing 25 of one folder, ms"] = await time_list(
            min(25, size // PROJECTS), cwd=str(projects[0])
        )
        figures["Listing by a title that only the oldest has, ms"] = await time_list(1, searchTerm="oldest")
        figures["Listing by a provider that none has, ms"] = await time_list(0, modelProviders=["absent"])
    return made | figures


def prose(dice: random.Random, words: int) -> str:
    """Words as unevenly common as a language's: `word1` is in nearly every text, and most are rare."""
    return " ".join(f"word{int(50_000 ** dice.random())}" for _ in range(words))


async def search(rig: Rig, size: int) -> Figures:
    dice = random.Random(0)

    async def model(exchange: Exchange) -> None:
        exchange.reply(events.message(prose(dice, 100)))

    async def add(client: Client, number: int) -> None:
        await client.turn(await rig.start_thread(client), f"Please fix ticket_{number}_x: {prose(dice, 20)}")

    rig.endpoint.model = model
    made = await fill_store(rig, size, add)
    client = await rig.restart()

    async def time_search(results: int, term: str) -> float:
        return await work.time_request(client, "thread/search", results, limit=25, searchTerm=term)

    async with footprint(client) as figures:
        figures["The first search, ms"] = (await client.timed("thread/search", searchTerm="please"))[1]
        figures["Searching for an identifier in one thread, ms"] = await time_search(1, "ticket_7_x")
        figures["Searching for a word in every thread, ms"] = await time_search(25, "please")
        figures["Searching for three common words, ms"] = await time_search(25, "fix word1 word2")
        figures["Searching for a word in none, ms"] = await time_search(0, "zeppelin")
    figures["`doctor`, ms"] = await rig.time_command("doctor")
    figures["`doctor --full`, ms"] = await rig.time_command("doctor", "--full")
    return made | figures


async def grow_thread(rig: Rig, client: Client, command: work.Command, size: int) -> str:
    dice, thread = random.Random(0), await rig.start_thread(client)
    replies: list[list[events.Json]] = []

    async def model(exchange: Exchange) -> None:
        exchange.reply(*replies.pop(0))

    rig.endpoint.model = model
    for _ in range(size // ITEMS_IN_A_TURN):
        # The user's message, the command and the last answer are the other three.
        remarks = [events.message(prose(dice, 20)) for _ in range(ITEMS_IN_A_TURN - 3)]
        replies += [[*remarks, command("seq 100")], [events.message("Done.")]]
        await client.turn(thread)
    return thread


async def hold_turns(rig: Rig, client: Client) -> list[tuple[str, str]]:
    """Threads, each with a turn that the model leaves unanswered."""
    asked = asyncio.Semaphore(0)

    async def model(_: Exchange) -> None:
        asked.release()

    rig.endpoint.model = model
    held = []
    for _ in range(INTERRUPTS):
        thread = await rig.start_thread(client)
        held.append((thread, await client.start_turn(thread)))
        await asyncio.wait_for(asked.acquire(), PATIENCE)
    return held


async def time_interrupts(client: Client, held: list[tuple[str, str]], over_ms: float) -> list[float]:
    """Spreads them over that time, and times each to its `turn/completed`."""

    async def interrupt(index: int, thread: str, turn: str) -> float:
        await asyncio.sleep(over_ms / 1000 * index / len(held))
        started = time.perf_counter()
        await client.call("turn/interrupt", threadId=thread, turnId=turn)
        require((await client.turn_end(thread))["status"] == "interrupted", "a turn was not interrupted")
        return (time.perf_counter() - started) * 1000

    return await asyncio.gather(*(interrupt(index, *ids) for index, ids in enumerate(held)))


async def items(rig: Rig, size: int) -> Figures:
    rig.configure(NO_COMPACTION)
    client = await rig.connect()
    command = await work.learn_command_tool(rig, client)
    thread = await grow_thread(rig, client, command, size)
    step_ms = await work.time_steps(rig, client, thread, [command("true") for _ in range(20)])

    async def time_resume() -> float:
        resumed, elapsed = await (await rig.restart()).timed("thread/resume", threadId=thread)
        count = sum(len(turn["items"]) for turn in resumed["thread"]["turns"])
        require(count >= size, f"the thread came back with {count} of {size} items")
        return elapsed

    resume_ms = await work.median_of(3, time_resume)
    client, resumer = await rig.restart(), await rig.connect()
    async with footprint(client) as figures:
        figures["A sandboxed step, ms"] = step_ms
        figures["Resuming after a kill, ms"] = resume_ms
        alone = await time_interrupts(client, await hold_turns(rig, client), resume_ms)
        held = await hold_turns(rig, client)
        resumer.stall()  # Parsing the answer here would hold up the interrupts.
        resuming = asyncio.create_task(resumer.call("thread/resume", threadId=thread))
        meanwhile = await time_interrupts(client, held, resume_ms)
        resumer.catch_up()
        await resuming
        for when, times in ("with nothing loading", alone), ("during that resume", meanwhile):
            figures[f"Interrupting another thread {when}, median, ms"] = median(times)
            figures[f"Interrupting another thread {when}, worst, ms"] = max(times)
    return figures


async def clients(rig: Rig, size: int) -> Figures:
    audience = [await rig.connect() for _ in range(size)]
    command = await work.learn_command_tool(rig, audience[0])
    thread = await rig.start_thread(audience[0])
    for client in audience[1:]:
        await client.call("thread/resume", threadId=thread)
    async with footprint(audience[0]) as figures:
        calls = [command("true") for _ in range(40)]
        figures["A sandboxed step, ms"] = await work.time_steps(rig, audience[0], thread, calls)
        await asyncio.gather(*(client.turn_end(thread) for client in audience[1:]))
        require(
            all(client.commands_succeeded == len(calls) for client in audience), "a client missed an item"
        )
        delays = await work.time_deltas(rig, audience, thread, 200, 0.02)
        figures["Delay of deltas 20 ms apart, median, ms"] = median(delays)
        figures["Delay of deltas 20 ms apart, 99th percentile, ms"] = quantiles(delays, n=100)[-1]
    figures["Memory of the daemon and all fronts, MB"] = over_servers(processes.proportional_mb)
    return figures


@dataclass(frozen=True)
class Scenario:
    title: str
    smaller_size: int
    measure: Callable[[Rig, int], Awaitable[Figures]]


SCENARIOS = {
    "turns": Scenario("Turns at once", 100, turns),
    "threads": Scenario("Stored threads", 10_000, threads),
    "search": Scenario("Stored threads with a turn each", 1_000, search),
    "items": Scenario("Items in one thread", 2_000, items),
    "clients": Scenario("Clients on one thread", 5, clients),
}


async def run(binary: Path, names: list[str], scale: float) -> None:
    async def measure(scenario: Scenario, size: int) -> Figures:
        async with open_rig(binary) as rig:
            return await scenario.measure(rig, size)

    for scenario in (SCENARIOS[name] for name in names):
        size = max(1, round(scenario.smaller_size * scale))
        table.head(scenario.title, table.figure(size), table.figure(size * 10), "Ratio")
        small, large = await measure(scenario, size), await measure(scenario, size * 10)
        table.growth(small, large)
