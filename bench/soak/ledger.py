"""Everything that the server has acknowledged, to hold against what it has kept, and what was found wrong."""

import copy
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..events import Json

MARK = re.compile(r"step-(\d+)-(\d+)")
"""Names one step of one task. A command writes its mark to the run log, and so do its hooks, after a prefix."""

COUNTED_ITEMS = {"contextCompaction": "Compactions", "fileChange": "Patches and sub-agents' merges"}


@dataclass
class TurnRecord:
    status: str | None = None
    messages: set[str] = field(default_factory=set)
    items: dict[str, Json] = field(default_factory=dict)


@dataclass
class ThreadRecord:
    turns: dict[str, TurnRecord] = field(default_factory=lambda: defaultdict(TurnRecord))
    # Acknowledged messages that no turn has shown yet, because they wait in the queue or for a hook.
    awaited: set[str] = field(default_factory=set)
    reverted: set[str] = field(default_factory=set)
    children: set[str] = field(default_factory=set)
    has_own_message: bool = False


class Ledger:
    LOST = "Acknowledged and then lost or changed"
    DELIVERED_TWICE = "Messages or mail delivered twice"
    HALF_APPLIED = "Patches, merges or undos half applied"
    FILES_DIFFER = "Files not as the thread says"
    FAILED = "Turns or merges that failed with no cause"
    RAN_TWICE = "Commands or hooks run twice"
    RAN_UNALLOWED = "Commands run without their approval or their hook's"
    NEVER_RAN = "Commands reported as done that never ran"

    def __init__(self) -> None:
        self.threads: dict[str, ThreadRecord] = defaultdict(ThreadRecord)
        self.succeeded: set[str] = set()
        self.approved: set[str] = set()
        self.asked: set[str] = set()
        self.tally: Counter[str] = Counter()
        kinds = [self.LOST, self.DELIVERED_TWICE, self.HALF_APPLIED, self.FILES_DIFFER, self.FAILED]
        kinds += [self.RAN_TWICE, self.RAN_UNALLOWED, self.NEVER_RAN]
        self.problems: dict[str, set[str]] = {kind: set() for kind in kinds}

    def report(self, kind: str, *problems: str) -> None:
        self.problems[kind].update(problems)

    def hear(self, message: Json) -> None:
        match message:
            case {"method": "turn/completed", "params": {"threadId": thread, "turn": turn}}:
                self.threads[thread].turns[turn["id"]].status = turn["status"]
                self.tally[f"Turns {turn['status']}"] += 1
                if turn["status"] == "failed" and "scripted" not in turn["error"]["message"]:
                    self.report(self.FAILED, f"thread {thread}: {turn['error']}")
            case {"method": "item/completed", "params": {"threadId": thread, "turnId": turn, "item": item}}:
                self.threads[thread].turns[turn].items[item["id"]] = item
                if item.get("exitCode") == 0 and (mark := MARK.search(item["command"])):
                    self.succeeded.add(mark[0])
                if item["type"] in COUNTED_ITEMS and item.get("status") in (None, "completed"):
                    self.tally[COUNTED_ITEMS[item["type"]]] += 1

    def acknowledge(self, thread: str, text: str) -> None:
        self.threads[thread].awaited.add(text)
        self.threads[thread].has_own_message = True

    def fork(self, parent: str, fork: str) -> None:
        self.threads[fork] = ThreadRecord(turns=copy.deepcopy(self.threads[parent].turns))

    def forget(self, thread: str) -> None:
        for child in self.threads.pop(thread).children:
            self.threads.pop(child, None)

    def forget_unsynced(self, thread: str) -> None:
        """A power cut may cost a turn that had not ended its last steps, but none of the user's messages."""
        for member in thread, *self.threads[thread].children:
            for turn in self.threads[member].turns.values():
                if turn.status is None:
                    turn.items.clear()

    def check(self, thread: Json) -> None:
        """The thread may hold more than the ledger: a kill can come between a commit and the news of it."""
        record, place = self.threads[thread["id"]], f"thread {thread['id']}"
        stored = {turn["id"]: turn for turn in thread["turns"]}
        said = {key: messages_in(turn) for key, turn in stored.items()}
        counts = Counter(text for texts in said.values() for text in texts)
        self.report(self.DELIVERED_TWICE, *(f"{place}: {text}" for text in counts if counts[text] > 1))
        self.report(self.LOST, *(f"{place}: the revert of {key}" for key in record.reverted & set(stored)))
        for key, texts in said.items():
            record.turns[key].messages |= record.awaited.intersection(texts)
        record.awaited -= set(counts)
        for key, turn in record.turns.items():
            kept = stored.get(key, {"items": [], "status": "missing"})
            items = {item["id"]: item for item in kept["items"]}
            losses = [f"{text!r} is gone" for text in turn.messages.difference(said.get(key, []))]
            losses += [
                f"{item!s:.300} is now {items.get(name)!s:.300}"
                for name, item in turn.items.items()
                if items.get(name) != item
            ]
            if turn.status not in (None, kept["status"]):
                losses.append(f"it ended as {turn.status} and is now {kept['status']}")
            self.report(self.LOST, *(f"{place}, turn {key}: {loss}" for loss in losses))
            checked = len(turn.messages) + len(turn.items) + (turn.status is not None)
            self.tally["Checks of acknowledged messages, items and turn ends"] += checked

    def audit(self, run_log: list[str], loses_unsynced: bool) -> None:
        """Where unsynced writes are lost, only an approved command is held to anything. It syncs its mark."""
        runs = Counter(run_log)
        commands = set(filter(MARK.fullmatch, runs))
        self.tally["Commands run"] = len(commands)
        self.tally["Commands run after approval"] = len(commands & self.approved)
        self.tally["Hooks run around commands"] = len(runs) - len(commands)
        counted = self.asked if loses_unsynced else set(runs) | self.succeeded
        self.report(self.RAN_TWICE, *(mark for mark in counted if runs[mark] > 1))
        self.report(self.NEVER_RAN, *((self.succeeded & counted) - commands))
        unapproved = commands & (self.asked - self.approved)
        self.report(self.RAN_UNALLOWED, *(f"{mark} was not approved" for mark in unapproved))
        self.report(self.RAN_UNALLOWED, *(line for line in runs if line.startswith("forbidden-")))
        # A hook does not sync its mark, which a cut may take while the command waits for its approval.
        if not loses_unsynced:
            unjudged = [mark for mark in commands if not runs[f"before-{mark}"]]
            self.report(self.RAN_UNALLOWED, *(f"{mark} had no hook" for mark in unjudged))


def messages_in(turn: Json) -> list[str]:
    return [item["content"][0]["text"] for item in turn["items"] if item["type"] == "userMessage"]
