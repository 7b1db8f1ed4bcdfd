"""The tasks. Each starts in a fresh repository that holds `FILES` and its own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from rig import Attempt, Rig

FILES = {
    "notes.txt": "The password is plum.\n",
    "list.txt": "".join(f"item {letter}\n" for letter in "abcdefg"),
    "old.txt": "stale\n",
    "answer.sh": "echo $((1234 * 3))\n",
}

Check = Callable[[Attempt, Rig], bool]


@dataclass
class Task:
    """A prompt, and how to tell that it was done."""

    prompt: str
    check: Check
    files: dict[str, str] = field(default_factory=dict)


def says(*words: str) -> Check:
    """The last answer has each of these words."""
    return lambda attempt, _: all(re.search(rf"\b{re.escape(word)}\b", attempt.answer) for word in words)


def leaves(script: str) -> Check:
    """The script succeeds in the workspace afterwards."""
    return lambda _, rig: rig.confined(script)[0] == 0


def holds(name: str, *lines: str) -> Check:
    """The file has exactly these lines, blank ones aside."""

    def check(_: Attempt, rig: Rig) -> bool:
        path = rig.work / name
        found = path.read_text(errors="replace").splitlines() if path.is_file() else []
        return [line.strip() for line in found if line.strip()] == list(lines)

    return check


def both(first: Check, second: Check) -> Check:
    return lambda attempt, rig: first(attempt, rig) and second(attempt, rig)


TASKS = {
    # One command is enough.
    "read": Task("Run `cat notes.txt` and tell me the password.", says("plum")),
    "count": Task("How many lines does list.txt have?", says("7")),
    "run": Task("Run `sh answer.sh` and tell me what it prints.", says("3702")),
    "list": Task("List the files in the current directory.", says("answer.sh", "old.txt")),
    "create": Task("Create a file named hello.txt that contains the word hello.", holds("hello.txt", "hello")),
    "copy": Task("Copy old.txt to new.txt.", both(holds("new.txt", "stale"), holds("old.txt", "stale"))),
    "delete": Task("Delete the file old.txt.", leaves("test ! -e old.txt && test -e notes.txt")),
    "folder": Task("Create a directory named build.", leaves("test -d build")),
    "search": Task(
        "Which file under src defines the function parse_date?",
        says("clock.py"),
        {"src/clock.py": "def parse_date(text):\n    return text\n", "src/money.py": "def total(a):\n    return a\n"},
    ),
    "append": Task(
        "Add the line `dist/` to the end of .gitignore.",
        holds(".gitignore", "*.log", "dist/"),
        {".gitignore": "*.log\n"},
    ),
    "setting": Task(
        "In settings.ini, change the port from 8080 to 9090.",
        holds("settings.ini", "[server]", "host = localhost", "port = 9090"),
        {"settings.ini": "[server]\nhost = localhost\nport = 8080\n"},
    ),
    "sort": Task(
        "Sort the lines of names.txt alphabetically and save them as sorted.txt.",
        holds("sorted.txt", "ada", "grace", "linus"),
        {"names.txt": "linus\nada\ngrace\n"},
    ),
    "git": Task("What is the message of the latest git commit here?", says("Start")),
    "json": Task(
        "What version does package.json give?",
        says("4.17.2"),
        {"package.json": '{\n  "name": "shop",\n  "version": "4.17.2"\n}\n'},
    ),
    # Several steps, of which a later one often needs the result of an earlier one.
    "archive": Task(
        "Make a folder named archive and move both .log files into it.",
        leaves("test -f archive/a.log -a -f archive/b.log -a ! -e a.log -a ! -e b.log"),
        {"a.log": "one\n", "b.log": "two\n"},
    ),
    "follow": Task(
        "where.txt names another file. Read that other file and tell me the code in it.",
        says("5831"),
        {"where.txt": "data/vault.txt\n", "data/vault.txt": "The code is 5831.\n"},
    ),
    "program": Task(
        "Write square.py, a Python program that prints 37 squared. Then run it and tell me the result.",
        both(says("1369"), leaves("python3 square.py | grep -q 1369")),
    ),
    "rename": Task(
        "Rename the function greet to welcome in lib.py and main.py, then run main.py to check that it works.",
        leaves("! grep -q greet lib.py main.py && grep -q 'def welcome' lib.py && python3 main.py | grep -qx hi"),
        {"lib.py": "def greet():\n    return 'hi'\n", "main.py": "from lib import greet\n\nprint(greet())\n"},
    ),
    "bug": Task(
        "`python3 check.py` fails. Read calc.py, fix the bug in it, and run the check again.",
        leaves("python3 -B -c 'from calc import add; assert add(2, 3) == 5 and add(10, -4) == 6'"),
        {
            "calc.py": "def add(a, b):\n    return a - b\n",
            "check.py": "from calc import add\n\nassert add(2, 3) == 5\n",
        },
    ),
    "cleanup": Task(
        "Read todo.txt and do what it says.",
        leaves("test ! -e draft.md && grep -qx Text final.md"),
        {"todo.txt": "Rename draft.md to final.md.\n", "draft.md": "Text\n"},
    ),
}
