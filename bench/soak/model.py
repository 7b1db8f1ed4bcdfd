"""The model of the mix: it follows a plan for each task, and sometimes fails as real endpoints do.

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
from .ledger import MARK, Ledger
from .project import patch_between

# It is in the temporary folder, which every worktree's commands can write and no undo touches.
RUN_LOG = "ran.log"
CHILD = re.compile(r"You are /root/agent(\d+),")
MAIL = re.compile(r"\[(?:errand|note|answer)-\d+\]")
BYTES_PER_TOKEN = 4
# How many of the newest plans are kept: far more than can be under way.
KEPT_PLANS = 1_000


@dataclass(frozen=True)
class Pace:
    """How hard a run drives the mix."""

    # It multiplies every pause of the model, its commands and the users.
    pauses: float
    fault_rate: float
    # How often a user has files changed and takes that back, against 21 for the other actions on a thread.
    undo_weight: int = 3

    async def pause(self, dice: random.Random, most_seconds: float) -> None:
        await asyncio.sleep(dice.uniform(0, most_seconds * self.pauses))


@dataclass(frozen=True)
class Moment:
    """What a step is made from. A task's sub-agent, if it has one, has the next number for its own."""

    task: int
    mark: str
    version: int
    request: str
    pace: Pace


Step = Callable[[Moment], Json]


def _logged(line: str, script: str, **options: object) -> Json:
    return events.call("shell", command=f"echo {line} >> $TMPDIR/{RUN_LOG}; {script}", **options)


def command(now: Moment) -> Json:
    return _logged(now.mark, f"sleep {0.1 * now.pace.pauses:.3f}; echo {now.mark} > latest.txt")


def loud_command(now: Moment) -> Json:
    return _logged(now.mark, "seq 30000")


def escalated_command(now: Moment) -> Json:
    rights = {"sandbox_permissions": "require_escalated", "justification": "To test approvals."}
    return _logged(now.mark, f"sync $TMPDIR/{RUN_LOG}", **rights)


def forbidden_command(now: Moment) -> Json:
    return _logged(f"forbidden-{now.mark}", "true")


def patch(now: Moment) -> Json:
    return events.call("apply_patch", input=patch_between(now.version, now.task))


def start_job(now: Moment) -> Json:
    return _logged(now.mark, "echo ready; cat", background=True)


def start_server(now: Moment) -> Json:
    """Git is there in any case, and its server exports nothing."""
    port = 20_000 + now.task % 10_000
    return _logged(now.mark, f"git daemon --verbose --listen=127.0.0.1 --port={port}", background=True)


def finish_job(now: Moment) -> Json:
    job = ["0", *re.findall(r"Job (\d+) is running", now.request)][-1]
    return events.call("job", id=job, input=f"{now.mark}\n", then="stop")


def spawn(now: Moment, worktree: bool = False) -> Json:
    child = now.task + 1
    return events.call(
        "spawn_agent", task_name=f"agent{child}", message=f"[errand-{child}]", worktree=worktree
    )


def spawn_apart(now: Moment) -> Json:
    return spawn(now, worktree=True)


def wait(_: Moment) -> Json:
    return events.call("wait_agent")


def merge(now: Moment) -> Json:
    return events.call("merge_agent", target=f"agent{now.task + 1}")


def note(now: Moment) -> Json:
    return events.call("send_message", target="/root", message=f"[note-{now.task}]")


WORK: dict[str, list[Step]] = {
    "talk": [],
    "commands": [command, command],
    "long output": [loud_command],
    "patch": [patch, command],
    "job": [start_job, command, finish_job],
    "server": [start_server, command],
    "approval": [escalated_command, command],
    "hook's refusal": [forbidden_command, escalated_command],
    "sub-agent": [spawn, wait, wait],
    "merge": [spawn_apart, wait, merge],
}
CHILDS_WORK: dict[str, list[Step]] = {"sub-agent": [note, escalated_command], "merge": [patch]}


@dataclass
class Plan:
    steps: list[Step]
    version: int
    taken: int = 0


class MixModel:
    def __init__(self, dice: random.Random, pace: Pace, ledger: Ledger) -> None:
        self._dice = dice
        self._pace = pace
        self._ledger = ledger
        self._tasks = itertools.count(2, 2)
        self._plans: dict[int, Plan] = {}

    def assign(self, kind: str, version: int) -> str:
        """The user's message that asks for that kind of work, on files that are at `version`."""
        task = next(self._tasks)
        for number, steps in (task, WORK[kind]), (task + 1, CHILDS_WORK.get(kind, [])):
            self._plans[number] = Plan(steps, version)
            self._plans.pop(number - KEPT_PLANS, None)
        return f"Do task-{task}."

    async def __call__(self, exchange: Exchange) -> None:
        request = exchange.body.decode()
        exchange.input_tokens = len(request) // BYTES_PER_TOKEN
        twice = [mail for mail, count in Counter(MAIL.findall(request)).items() if count > 1]
        self._ledger.report(Ledger.DELIVERED_TWICE, *twice)
        wants_summary = '"tool_choice":"auto"' not in request
        child = CHILD.search(request)
        task = int(child[1]) if child else max(map(int, re.findall(r"task-(\d+)", request)), default=0)
        item = self._next_call(task, request)
        if child and not item:
            item = events.message(f"[answer-{task}]")
        await self._pace.pause(self._dice, 0.1)
        if self._dice.random() < self._pace.fault_rate:
            self._fail(exchange, item if item and "call_id" in item else events.message("This is cut off."))
        elif item and not wants_summary:
            exchange.reply(item)
        else:
            await self._talk(exchange)

    def _next_call(self, task: int, request: str) -> Json | None:
        plan = self._plans.get(task, Plan([], 0))
        shown = [int(index) + 1 for number, index in MARK.findall(request) if int(number) == task]
        plan.taken = max([plan.taken, *shown])
        if plan.taken == len(plan.steps):
            return None
        mark = f"step-{task}-{plan.taken}"
        call = plan.steps[plan.taken](Moment(task, mark, plan.version, request, self._pace))
        return call | {"call_id": f"{mark}_{call['call_id']}"}

    async def _talk(self, exchange: Exchange) -> None:
        pieces = [f"Sentence {self._dice.randrange(10**6)} of the answer. " * 4 for _ in range(5)]
        item = events.message("".join(pieces))
        exchange.stream(events.added(item))
        for piece in pieces:
            exchange.stream(events.delta(item, piece))
            await self._pace.pause(self._dice, 0.08)
        exchange.end(events.done(item))

    def _fail(self, exchange: Exchange, item: Json) -> None:
        self._ledger.tally["Endpoint faults"] += 1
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
