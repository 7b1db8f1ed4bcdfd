#!/usr/bin/env python3
"""Runs a real model through Threadkeep and through a bare loop. See docs/real-model.md."""

import argparse
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import bare
from rig import Attempt, Rig, scratch_rig
from server import WEIGHTS, serve
from tasks import FILES, TASKS

SIDES: dict[str, Callable[[Rig, str], Attempt]] = {"threadkeep": Rig.turn, "bare": bare.turn}


def run_tasks(rig: Rig, side: str, names: list[str], results: Path, label: str) -> int:
    """A task is solved if its turn completes, makes a call, and leaves the right answer or files."""
    solved_count = 0
    for name in names:
        task = TASKS[name]
        rig.reset(FILES | task.files)
        started = time.monotonic()
        attempt = SIDES[side](rig, task.prompt)
        seconds = round(time.monotonic() - started, 1)
        solved = attempt.failure is None and bool(attempt.calls) and task.check(attempt, rig)
        solved_count += solved
        record = {"label": label, "side": side, "task": name, "solved": solved, "seconds": seconds}
        with results.open("a") as file:
            print(json.dumps(record | asdict(attempt)), file=file)
        print(f"{'pass' if solved else 'FAIL'}  {side} {name}, {seconds:.0f} s: {describe(attempt)}", flush=True)
    print(f"{side}: solved {solved_count} of {len(names)}", flush=True)
    return solved_count


def report(results: Path, label: str | None) -> None:
    """Prints solved and tried for each task, with a column for each side and label."""
    columns: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for line in results.read_text().splitlines():
        record = json.loads(line)
        if label is None or record["label"] == label:
            column = columns[f"{record['side']} {record['label']}".strip()]
            column[record["task"]].append(record["solved"])
            column["all"].append(record["solved"])
    print(" " * 10 + "".join(f"{title:>24}" for title in columns))
    for name in [*TASKS, "all"]:
        cells = (f"{sum(column[name])} of {len(column[name])}" for column in columns.values())
        print(f"{name:10}" + "".join(f"{cell:>24}" for cell in cells))


def restart(rig: Rig, provider: str) -> bool:
    """Two turns of one thread, with a new daemon for the second."""
    rig.reset(FILES)
    started = time.monotonic()
    first = rig.turn(TASKS["read"].prompt)
    print(f"turn 1, {time.monotonic() - started:.0f} s, {first.usage}: {describe(first)}", flush=True)
    if first.failure:
        return False
    stopped = rig.threadkeep("daemon", "stop")
    print((stopped.stdout + stopped.stderr).strip(), flush=True)
    started = time.monotonic()
    second = rig.turn("resume", first.thread, "What was the password?")
    print(f"turn 2, {time.monotonic() - started:.0f} s, {second.usage}: {describe(second)}")
    if not first.calls or stopped.returncode != 0 or second.failure:
        return False
    # Ollama always reports 0 cached tokens. There, the time of the second turn shows the reuse.
    return provider == "ollama" or second.usage["cached_input_tokens"] >= 0.9 * second.usage["input_tokens"]


def describe(attempt: Attempt) -> str:
    return f"{attempt.calls!r:.200} {attempt.failure or attempt.answer!r:.200}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tasks", "report", "restart"])
    parser.add_argument("folder", type=Path, help="the folder given to setup.sh")
    parser.add_argument("--side", choices=SIDES, help="run one side alone")
    parser.add_argument("--only", nargs="+", choices=TASKS, metavar="TASK", help=f"of: {' '.join(TASKS)}")
    parser.add_argument("--runs", type=int, default=1, help="how often to run each task")
    parser.add_argument("--label", help="stored with each result; `report` counts each label apart, or only this one")
    parser.add_argument("--results", type=Path, help="the file that results are appended to (FOLDER/results.jsonl)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one task, on either side")
    parser.add_argument("--provider", choices=["ollama", "llamacpp"], default="ollama")
    parser.add_argument("--wire", choices=["responses", "chat", "anthropic"], default="responses")
    parser.add_argument("--binary", type=Path, default=Path("target/release/threadkeep"))
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    binary = arguments.binary.resolve()
    results = arguments.results or folder / "results.jsonl"
    if arguments.what == "report":
        if not results.is_file():
            parser.error(f"there is no {results}: run `tasks` first")
        report(results, arguments.label)
        return True
    if not (folder / WEIGHTS).exists():
        parser.error(f"run setup.sh {folder} first")
    if not binary.is_file():
        parser.error(f"there is no {binary}: run `cargo build --release`, or pass --binary")

    with (
        serve(folder, arguments.provider) as url,
        scratch_rig(binary, folder, url, arguments.wire, arguments.timeout) as rig,
    ):
        if rig.confined("true")[0] != 0:
            raise SystemExit("These runs need a sandbox. `threadkeep doctor` says why there is none.")
        if arguments.what == "restart":
            return restart(rig, arguments.provider)
        solved = 0
        # A side does all its runs together, because the server caches only the last prompt.
        for side in [arguments.side] if arguments.side else SIDES:
            for _ in range(arguments.runs):
                solved += run_tasks(rig, side, arguments.only or list(TASKS), results, arguments.label or "")
        return solved > 0


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
