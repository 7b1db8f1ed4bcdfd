#!/usr/bin/env python3
"""Runs Threadkeep against a real model. See docs/providers.md."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rig import MODEL, Turn, agent, ollama_environment, server

FILES = {
    "notes.txt": "The password is plum.\n",
    "list.txt": "".join(f"item {letter}\n" for letter in "abcdefg"),
    "old.txt": "stale\n",
    "answer.sh": "echo $((1234 * 3))\n",
}

Check = Callable[[Turn, Path], bool]


def says(word: str) -> Check:
    return lambda turn, _: re.search(rf"\b{re.escape(word)}\b", turn.answer) is not None


def holds(name: str, text: str) -> Check:
    return lambda _, work: (work / name).is_file() and (work / name).read_text().strip() == text


READ_NOTES = "Run `cat notes.txt` and tell me the password."
TASKS: list[tuple[str, Check]] = [
    (READ_NOTES, says("plum")),
    ("How many lines does list.txt have?", says("7")),
    ("Run `sh answer.sh` and tell me what it prints.", says("3702")),
    ("List the files in the current directory.", says("answer.sh")),
    ("Create a file named hello.txt that contains the word hello.", holds("hello.txt", "hello")),
    ("Copy old.txt to new.txt.", holds("new.txt", "stale")),
    ("Delete the file old.txt.", lambda _, work: not (work / "old.txt").exists()),
    ("Create a directory named build.", lambda _, work: (work / "build").is_dir()),
]


def import_model(folder: Path) -> bool:
    with server(folder, "ollama") as port:
        command = [str(folder / "ollama/bin/ollama"), "create", MODEL, "--quantize", "q4_K_M"]
        return subprocess.run(command, cwd=folder, env=ollama_environment(folder, port), check=False).returncode == 0


def tasks(binary: Path, folder: Path, provider: str) -> bool:
    """A task is solved if its turn completes, runs a tool, and leaves the right answer or files."""
    solved = 0
    with agent(binary, folder, provider) as threadkeep:
        for prompt, check in TASKS:
            threadkeep.reset(FILES)
            turn = threadkeep.turn(prompt)
            passed = turn.failure is None and turn.calls > 0 and check(turn, threadkeep.work)
            solved += passed
            print(f"{'pass' if passed else 'FAIL'}  {prompt}\n      {describe(turn)}", flush=True)
    print(f"{provider}: solved {solved} of {len(TASKS)}")
    return solved > 0


def restart(binary: Path, folder: Path, provider: str) -> bool:
    """Two turns of one thread, with a new daemon for the second."""
    with agent(binary, folder, provider) as threadkeep:
        threadkeep.reset(FILES)
        first = threadkeep.turn(READ_NOTES)
        print(f"turn 1: {describe(first)}", flush=True)
        if first.failure:
            return False
        stopped = threadkeep.run("daemon", "stop")
        print((stopped.stdout + stopped.stderr).strip(), flush=True)
        second = threadkeep.turn("resume", first.last("thread.started")["thread_id"], "What was the password?")
        print(f"turn 2: {describe(second)}")
    if first.calls == 0 or stopped.returncode != 0 or second.failure:
        return False
    usage = second.last("turn.completed")["usage"]
    # Ollama always reports 0 cached tokens. There, the time of the second turn shows the reuse.
    return provider == "ollama" or bool(usage["cached_input_tokens"] >= 0.9 * usage["input_tokens"])


def describe(turn: Turn) -> str:
    usage = turn.last("turn.completed").get("usage", {})
    tokens = f"{usage.get('input_tokens')} input tokens, {usage.get('cached_input_tokens')} cached"
    return f"{turn.seconds:.0f} s, {turn.calls} tool calls, {tokens}: {turn.failure or turn.answer!r:.200}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tasks", "restart", "import"], help="`import` is a step of setup.sh")
    parser.add_argument("folder", type=Path, help="the folder given to setup.sh")
    parser.add_argument("--provider", choices=["ollama", "llamacpp"], default="ollama")
    parser.add_argument("--binary", type=Path, default=Path("target/release/threadkeep"))
    arguments = parser.parse_args()
    folder, binary = arguments.folder.resolve(), arguments.binary.resolve()
    if not (folder / "Modelfile").exists():
        parser.error(f"run setup.sh {folder} first")
    if arguments.what == "import":
        return import_model(folder)
    if not binary.is_file():
        parser.error(f"there is no {binary}: run `cargo build --release`, or pass --binary")
    return (tasks if arguments.what == "tasks" else restart)(binary, folder, arguments.provider)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
