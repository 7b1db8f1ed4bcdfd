"""A user's repository, with a few files by which a half applied patch, merge or undo shows.

The files are always at one version, which is the number of the task that wrote them. A patch from one version to
the next rewrites three files, deletes one and adds one.
"""

import re
import shlex
from pathlib import Path

from .ledger import Ledger
from .machine import Files, Machine

FOLDER = "versioned"
REWRITTEN = ["first.txt", "second.txt", "below/third.txt"]
OWN_FILE = re.compile(r"below/only-(\d+)\.txt$")


def files_at(version: int) -> Files:
    names = [*REWRITTEN, f"below/only-{version}.txt"]
    return {"untouched.txt": b"No task changes this.\n"} | {name: b"%d\n" % version for name in names}


def patch_between(old: int, new: int) -> str:
    sections = [f"*** Update File: {FOLDER}/{name}\n-{old}\n+{new}" for name in REWRITTEN]
    sections.append(f"*** Delete File: {FOLDER}/below/only-{old}.txt")
    sections.append(f"*** Add File: {FOLDER}/below/only-{new}.txt\n+{new}")
    return "\n".join(["*** Begin Patch", *sections, "*** End Patch"])


def versions_among(paths: list[str]) -> list[int]:
    return [int(own[1]) for path in paths if (own := OWN_FILE.search(path))]


class Project:
    def __init__(self, machine: Machine, path: Path, source: Path | None, ledger: Ledger) -> None:
        """It is a clone of `source`, if there is one."""
        self.path = path
        self.version = 0
        self._newest = 0
        self._machine = machine
        self._ledger = ledger
        git = machine.rig.git
        git(path.parent, *(["clone", "--quiet", str(source)] if source else ["init", "--quiet"]), path.name)
        for name, content in files_at(0).items():
            (path / FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            (path / FOLDER / name).write_bytes(content)
        git(path, "add", "--force", FOLDER)
        git(path, "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "commit", "-qm", FOLDER)

    async def check_after_work(self, newest_done: int, what: str) -> None:
        """`newest_done` is the last version that the thread says it has written, in this action or before."""
        version = await self._look(what)
        has_gone_back = version != self.version and version is not None and version <= self._newest
        if version is not None and (has_gone_back or self._newest < newest_done > version):
            self._ledger.report(Ledger.FILES_DIFFER, f"{what}: version {version}, after {self.version}")
        self.version = version or 0
        self._newest = max(self._newest, newest_done, self.version)

    async def check_is_at(self, expected: list[int], what: str) -> None:
        version = await self._look(what)
        if version not in (None, *expected):
            self._ledger.report(Ledger.FILES_DIFFER, f"{what}: version {version}, not one of {expected}")
        self.version = version or 0
        self._newest = max(self._newest, self.version)

    async def _look(self, what: str) -> int | None:
        """Files that are at no version are put back to the first, so that one fault is counted once."""
        found = await self._machine.read(self.path / FOLDER)
        self._ledger.tally["Checks of the files"] += 1
        for version in versions_among(list(found)):
            if found == files_at(version):
                return version
        self._ledger.report(Ledger.HALF_APPLIED, f"{what}: {found}")
        self.version = 0
        await self._machine.run(
            f"cd {shlex.quote(str(self.path))}; rm -rf {FOLDER}; git checkout -q {FOLDER}; sync -f ."
        )
        return None
