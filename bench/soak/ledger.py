"""Everything that the server has acknowledged, to hold against what it has kept."""

import copy
from collections import Counter
from dataclasses import dataclass, field

from ..events import Json
from .model import MARK


@dataclass
class TurnRecord:
    status: str | None = None
    messages: list[str] = field(default_factory=list)
    items: dict[str, Json] = field(default_factory=dict)


class Ledger:
    def __init__(self) -> None:
        self.threads: dict[str, dict[str, TurnRecord]] = {}
        self.succeeded: set[str] = set()
        self.approved: set[str] = set()
        self.asked: set[str] = set()
        self.checked = 0
        self.losses: set[str] = set()

    def turn(self, thread: str, turn: str) -> TurnRecord:
        return self.threads[thread].setdefault(turn, TurnRecord())

    def hear(self, message: Json) -> None:
        params = message["params"]
        match message["method"]:
            case "turn/completed":
                self.turn(params["threadId"], params["turn"]["id"]).status = params["turn"]["status"]
            case "item/completed":
                item = params["item"]
                self.turn(params["threadId"], params["turnId"]).items[item["id"]] = item
                if item.get("exitCode") == 0 and (mark := MARK.search(item["command"])):
                    self.succeeded.add(mark[0])

    def fork(self, parent: str, child: str) -> None:
        self.threads[child] = copy.deepcopy(self.threads[parent])

    def revert(self, thread: str, before: str) -> None:
        turns = list(self.threads[thread])
        for turn in turns[turns.index(before) :]:
            del self.threads[thread][turn]

    def check(self, thread: Json) -> None:
        """The thread may hold more than the ledger: a kill can come between a commit and the news of it."""
        stored = {turn["id"]: turn for turn in thread["turns"]}
        for turn, record in self.threads[thread["id"]].items():
            kept = stored.get(turn, {"items": [], "status": "missing"})
            items = {item["id"]: item for item in kept["items"]}
            said = [item["content"][0]["text"] for item in kept["items"] if item["type"] == "userMessage"]
            problems = [
                f"{text!r} is there {said.count(text)} times"
                for text in record.messages
                if said.count(text) != 1
            ]
            problems += [
                f"{item!s:.300} is now {items.get(key)!s:.300}"
                for key, item in record.items.items()
                if items.get(key) != item
            ]
            if record.status not in (None, kept["status"]):
                problems.append(f"it ended as {record.status} and is now {kept['status']}")
            self.checked += len(record.messages) + len(record.items) + (record.status is not None)
            self.losses.update(f"thread {thread['id']}, turn {turn}: {problem}" for problem in problems)

    def audit(self, runs: Counter[str]) -> dict[str, list[str]]:
        """The marks of commands that ran when they should not have, or the reverse."""
        return {
            "Commands run twice": [mark for mark, count in runs.items() if count > 1],
            "Commands run without the approval that they asked for": sorted(
                self.asked - self.approved & set(runs)
            ),
            "Commands reported as done that never ran": sorted(self.succeeded - set(runs)),
        }
