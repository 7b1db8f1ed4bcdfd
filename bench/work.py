"""Pieces of scripted work that more than one scenario uses."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from statistics import median

from . import events
from .client import Client
from .endpoint import Exchange, say_done
from .errors import require
from .events import Json
from .rig import Rig

Figures = dict[str, float]
Command = Callable[[str], Json]

STEPS_IN_A_CROWD = 3


async def median_of(count: int, measure: Callable[[], Awaitable[float]]) -> float:
    return median([await measure() for _ in range(count)])


async def time_request(client: Client, method: str, results: int, **params: object) -> float:
    """The median time of a request for a page, which must have that many results."""

    async def once() -> float:
        page, elapsed = await client.timed(method, **params)
        require(len(page["data"]) == results, f"{method} {params} gave {len(page['data'])}, not {results}")
        return elapsed

    return await median_of(9, once)


async def repeat(count: int, action: Callable[[int], Awaitable[None]], at_once: int) -> None:
    numbers = iter(range(count))

    async def lane() -> None:
        for number in numbers:
            await action(number)

    await asyncio.gather(*(lane() for _ in range(at_once)))


async def observe_turn(rig: Rig, client: Client, thread: str) -> Exchange:
    """Runs a turn that only talks, and returns its request."""
    seen: list[Exchange] = []

    async def model(exchange: Exchange) -> None:
        seen.append(exchange)
        await say_done(exchange)

    rig.endpoint.model = model
    await client.turn(thread)
    rig.endpoint.model = say_done
    return seen[0]


async def learn_command_tool(rig: Rig, client: Client) -> Command:
    """How to ask this binary for a command. The turn that finds out also warms it up."""
    request = json.loads((await observe_turn(rig, client, await rig.start_thread(client))).body)
    names = {tool.get("name") for tool in request["tools"]}
    if "exec_command" in names:
        return lambda script: events.call("exec_command", cmd=script, login=False)
    require("shell" in names, f"neither shell nor exec_command is among the tools: {names}")
    return lambda script: events.call("shell", command=["bash", "-c", script])


async def time_steps(rig: Rig, client: Client, thread: str, calls: list[Json]) -> float:
    """Runs a turn with a step for each call. A step lasts from one answer to the whole of the next request."""
    script, before = iter(calls), client.commands_succeeded
    arrivals: list[float] = []
    answers: list[float] = []

    async def model(exchange: Exchange) -> None:
        data = events.whole(next(script, events.message("Done.")))
        arrivals.append(exchange.arrived)
        answers.append(time.perf_counter())
        exchange.end(data)

    rig.endpoint.model = model
    await client.turn(thread)
    rig.endpoint.model = say_done
    succeeded = client.commands_succeeded - before
    require(succeeded == len(calls), f"{succeeded} of {len(calls)} commands succeeded")
    return median(arrival - answer for answer, arrival in zip(answers, arrivals[1:], strict=False)) * 1000


async def time_crowd(rig: Rig, client: Client, turns: int) -> float:
    """Seconds for that many turns. The model answers none until all have asked, so they do run at once."""
    command, everyone = await learn_command_tool(rig, client), asyncio.Barrier(turns)

    async def model(exchange: Exchange) -> None:
        steps = exchange.body.count(b'"function_call_output"')
        if steps == 0:
            await everyone.wait()
        exchange.reply(command("true") if steps < STEPS_IN_A_CROWD else events.message("Done."))

    threads = [await rig.start_thread(client) for _ in range(turns)]
    rig.endpoint.model = model
    started = time.perf_counter()
    await asyncio.gather(*map(client.turn, threads))
    elapsed = time.perf_counter() - started
    succeeded, commands = client.commands_succeeded, turns * STEPS_IN_A_CROWD
    require(succeeded == commands, f"{succeeded} of {commands} commands succeeded")
    return elapsed


async def time_deltas(rig: Rig, clients: list[Client], thread: str, count: int, pause: float) -> list[float]:
    """Streams at a model's pace. Returns each delta's milliseconds from the endpoint to each client."""
    word = "word "
    sent: list[float] = []
    delays: list[list[float]] = [[] for _ in clients]

    async def model(exchange: Exchange) -> None:
        item = events.message(word * count)
        exchange.stream(events.added(item))
        for _ in range(count):
            sent.append(time.perf_counter())
            exchange.stream(events.delta(item, word))
            await asyncio.sleep(pause)
        exchange.end(events.done(item))

    def listen(client: Client, own: list[float]) -> None:
        def hear(message: Json) -> None:
            if message["method"] == "item/agentMessage/delta":
                merged = sent[len(own) : len(own) + len(message["params"]["delta"]) // len(word)]
                own.extend((client.heard_at - at) * 1000 for at in merged)

        client.listener = hear

    for client, own in zip(clients, delays, strict=True):
        listen(client, own)
    rig.endpoint.model = model
    await asyncio.gather(clients[0].turn(thread), *(client.turn_end(thread) for client in clients[1:]))
    require(all(len(own) == count for own in delays), "a client missed some deltas")
    return [delay for own in delays for delay in own]
