"""The soak's model: it follows a plan for each task, and sometimes fails as real endpoints do.

Every step carries a mark, `step-TASK-INDEX`, and the model repeats a step until a request shows that mark.
So a server that runs a command and then forgets it is asked for it again, and the mark is written twice.
"""

import asyncio
import itertools
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from .. import events
from ..endpoint import Exchange
from ..events import Json

RUN_LOG = "ran.log"
MARK = re.compile(r"step-(\d+)-(\d+)")
FAULT_RATE = 0.06
BYTES_PER_TOKEN = 4
# How many of the newest plans are kept: far more than can be under way.
KEPT_PLANS = 1_000

Step = Callable[[str, str], Json]
"""From the step's mark and the request's text to a tool call."""


def _logged(mark: str, script: str, **options: object) -> Json:
    return events.call("shell", command=f"echo {mark} >> {RUN_LOG}; {script}", **options)


def command(mark: str, _: str) -> Json:
    return _logged(mark, f"sleep 0.1; echo {mark} > latest.txt")


def loud_command(mark: str, _: str) -> Json:
    return _logged(mark, "seq 30000")


def escalated_command(mark: str, _: str) -> Json:
    return _logged(mark, "true", sandbox_permissions="require_escalated", justification="To test approvals.")


def patch(mark: str, _: str) -> Json:
    return events.call(
        "apply_patch", input=f"*** Begin Patch\n*** Add File: {mark}.md\n+Notes\n*** End Patch"
    )


def start_job(mark: str, _: str) -> Json:
    return _logged(mark, "echo ready; cat", background=True)


def finish_job(mark: str, request: str) -> Json:
    job = ["0", *re.findall(r"Job (\d+) is running", request)][-1]
    return events.call("job", id=job, input=f"{mark}\n", then="stop")


WORK: dict[str, list[Step]] = {
    "talk": [],
    "commands": [command, command],
    "long output": [loud_command],
    "patch": [patch, command],
    "job": [start_job, command, finish_job],
    "approval": [escalated_command, command],
}


@dataclass
class Plan:
    steps: list[Step]
    taken: int = 0


class SoakModel:
    def __init__(self, dice: random.Random, tally: Counter[str]) -> None:
        self._dice = dice
        self._tally = tally
        self._tasks = itertools.count(1)
        self._plans: dict[int, Plan] = {}

    def assign(self, kind: str) -> str:
        """The user's message that asks for that kind of work."""
        task = next(self._tasks)
        self._plans[task] = Plan(WORK[kind])
        self._plans.pop(task - KEPT_PLANS, None)
        return f"Do task-{task}."

    async def __call__(self, exchange: Exchange) -> None:
        exchange.input_tokens = len(exchange.body) // BYTES_PER_TOKEN
        call = self._next_call(exchange.body.decode())
        await asyncio.sleep(self._dice.uniform(0, 0.1))
        if self._dice.random() < FAULT_RATE:
            self._fail(exchange, call or events.message("This answer is cut off."))
        elif call:
            exchange.reply(call)
        else:
            await self._talk(exchange)

    def _next_call(self, request: str) -> Json | None:
        task = max(map(int, re.findall(r"task-(\d+)", request)), default=0)
        plan = self._plans.get(task, Plan([]))
        shown = [int(index) + 1 for number, index in MARK.findall(request) if int(number) == task]
        plan.taken = max([plan.taken, *shown])
        wants_summary = '"tool_choice":"auto"' not in request
        if wants_summary or plan.taken == len(plan.steps):
            return None
        return plan.steps[plan.taken](f"step-{task}-{plan.taken}", request)

    async def _talk(self, exchange: Exchange) -> None:
        pieces = [f"Sentence {self._dice.randrange(10**6)} of the answer. " for _ in range(20)]
        item = events.message("".join(pieces))
        exchange.stream(events.added(item))
        for piece in pieces:
            exchange.stream(events.delta(item, piece))
            await asyncio.sleep(0.01)
        exchange.end(events.done(item))

    def _fail(self, exchange: Exchange, item: Json) -> None:
        self._tally["Endpoint faults"] += 1
        match self._dice.choice(["status", "reset", "cut", "failed", "silence"]):
            case "status":
                exchange.refuse(HTTPStatus(self._dice.choice([400, 429, 500, 503])))
            case "reset":
                exchange.drop()
            case "cut":
                exchange.stream(events.whole(item))
                exchange.drop()
            case "failed":
                exchange.stream(events.added(item) + events.failed("scripted failure"))
                exchange.drop()
            case "silence":
                exchange.stream(events.added(item))
