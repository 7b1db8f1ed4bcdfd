"""The same work through two binaries. Every figure is a cost, so less is better."""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median, quantiles

from . import events, processes, repository, table, work
from .endpoint import Exchange
from .errors import require
from .events import Json
from .rig import NO_COMPACTION, Rig, open_rig, over_servers
from .work import Figures

Scenario = Callable[[Rig], Awaitable[Figures]]


async def project(rig: Rig) -> Figures:
    return await repository.measure(rig, repository.generate(rig, 30_000))


async def monorepo(rig: Rig) -> Figures:
    return await repository.measure(rig, repository.generate(rig, 300_000))


def in_clone_of(source: Path) -> Scenario:
    return lambda rig: repository.measure(rig, repository.clone(rig, source))


async def start(rig: Rig) -> Figures:
    await rig.time_new_editor()  # Creates the store, which happens once in a home's life.
    return {
        "Cold start to a new thread, ms": await work.median_of(9, rig.time_cold_start),
        "A second editor to a new thread, ms": await work.median_of(9, rig.time_new_editor),
    }


async def step(rig: Rig) -> Figures:
    client = await rig.connect()
    thread = await rig.start_thread(client)
    first = await work.observe_turn(rig, client, thread)

    async def time_to_request() -> float:
        started = time.perf_counter()
        return ((await work.observe_turn(rig, client, thread)).arrived - started) * 1000

    command = await work.learn_command_tool(rig, client)
    calls = [command("true") for _ in range(40)]
    return {
        "`turn/start` to the model's request, ms": await work.median_of(15, time_to_request),
        "First request, kB": len(first.body) / 1000,
        "A sandboxed step, ms": await work.time_steps(rig, client, await rig.start_thread(client), calls),
    }


async def history(rig: Rig) -> Figures:
    rig.configure(NO_COMPACTION)
    lines = (f"pub const LIMIT_{number}: usize = {number**3};\n" for number in range(180))
    (rig.workspace / "limits.rs").write_text("".join(lines))
    client = await rig.connect()
    command = await work.learn_command_tool(rig, client)
    written_before = over_servers(processes.written_mb)
    thread = await rig.start_thread(client)
    for _ in range(8):
        # Shuffled, so that no store can keep the 160 outputs as one.
        step_ms = await work.time_steps(rig, client, thread, [command("shuf limits.rs") for _ in range(20)])
    size = len((await work.observe_turn(rig, client, thread)).body)
    require(size >= 1e6, f"the history reached only {size} bytes")
    written = over_servers(processes.written_mb) - written_before

    async def time_resume() -> float:
        return (await (await rig.restart()).timed("thread/resume", threadId=thread))[1]

    return {
        "A sandboxed step with 1 MB of history, ms": step_ms,
        "Resuming that thread after a kill, ms": await work.median_of(5, time_resume),
        "Stored for that thread, MB": rig.stored_mb(),
        "Written for that thread, MB": written,
    }


async def stream(rig: Rig) -> Figures:
    count, word = 100_000, "word "
    client = await rig.connect()
    thread = await rig.start_thread(client)
    await client.turn(thread)
    item = events.message(word * count)
    flood = events.added(item) + events.delta(item, word) * count + events.done(item)
    heard: list[str] = []

    async def model(exchange: Exchange) -> None:
        exchange.end(flood)

    def hear(message: Json) -> None:
        if message["method"] == "item/agentMessage/delta":
            heard.append(message["params"]["delta"])

    rig.endpoint.model, client.listener = model, hear
    before = over_servers(processes.cpu_seconds)
    await client.turn(thread)
    spent = over_servers(processes.cpu_seconds) - before
    require("".join(heard) == word * count, "the deltas do not add up to the message")
    return {"Server CPU per streamed delta, µs": spent / count * 1e6}


async def delay(rig: Rig) -> Figures:
    client = await rig.connect()
    thread = await rig.start_thread(client)
    await client.turn(thread)
    figures = {}
    for pause_ms, count in (20, 150), (2, 1000):
        delays = await work.time_deltas(rig, [client], thread, count, pause_ms / 1000)
        label = f"Delay of deltas {pause_ms} ms apart"
        figures[f"{label}, median, ms"] = median(delays)
        figures[f"{label}, 99th percentile, ms"] = quantiles(delays, n=100)[-1]
    return figures


async def editors(rig: Rig) -> Figures:
    for _ in range(8):
        client = await rig.connect()
        await client.turn(await rig.start_thread(client))
    return {"Memory with 8 editors, MB": over_servers(processes.proportional_mb)}


async def crowd(rig: Rig) -> Figures:
    return {
        "100 turns of 3 steps at once, s": await work.time_crowd(rig, await rig.connect(), 100),
        "Memory with those 100 threads, MB": over_servers(processes.proportional_mb),
    }


async def listing(rig: Rig) -> Figures:
    client = await rig.connect()
    for number in range(300):
        await client.turn(await rig.start_thread(client), f"Look into ticket {number}.")
    client = await rig.restart()
    return {"Listing 25 of 300 threads, ms": await work.time_request(client, "thread/list", 25, limit=25)}


SCENARIOS: dict[str, Scenario] = {
    scenario.__name__: scenario
    for scenario in (project, monorepo, start, step, history, stream, delay, editors, crowd, listing)
}


async def measure(scenario: Scenario, binary: Path) -> Figures:
    async with open_rig(binary) as rig:
        return await scenario(rig)


async def run(ours: Path, other: Path | None, names: list[str], repositories: list[Path]) -> None:
    table.head("Cost", ours.name, *([other.name, "Ratio"] if other else []))
    for scenario in [*map(in_clone_of, repositories), *(SCENARIOS[name] for name in names)]:
        costs = await measure(scenario, ours)
        others = await measure(scenario, other) if other else None
        for label, cost in costs.items():
            beside = [table.figure(others[label]), table.ratio(others[label], cost)] if others else []
            table.row(label, table.figure(cost), *beside)
