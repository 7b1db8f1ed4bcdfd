"""A scratch home and workspace, and Threadkeep's side of the comparison: `threadkeep exec`."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from server import MODEL


@dataclass
class Attempt:
    """What one side did with one prompt."""

    answer: str = ""
    calls: list[str] = field(default_factory=list)
    # Why the turn did not complete.
    failure: str | None = None
    usage: dict[str, int] = field(default_factory=dict)
    thread: str = ""


@dataclass
class Rig:
    """The binary, the server and the scratch folders that both sides use."""

    binary: Path
    base_url: str
    work: Path
    environment: dict[str, str]
    # How many seconds one prompt may take.
    timeout: float

    def reset(self, files: dict[str, str]) -> None:
        """Refills the workspace. Its path stays the same, so the server's cache serves every task."""
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)
        for words in ["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "--allow-empty", "-m", "Start"]:
            subprocess.run(["git", *words], cwd=self.work, env=self.environment, check=True)

    def threadkeep(self, *arguments: str, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.binary, *arguments],
            cwd=self.work,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout or self.timeout,
            check=False,
        )

    def confined(self, script: str) -> tuple[int, str]:
        """The exit code and output of a script. What a model wrote never runs outside the sandbox."""
        try:
            done = self.threadkeep("sandbox", "--", "bash", "-c", f"exec 2>&1\n{script}", timeout=30)
        except subprocess.TimeoutExpired:
            return 124, "Timed out."
        return done.returncode, done.stdout

    def turn(self, *arguments: str) -> Attempt:
        try:
            done = self.threadkeep("exec", "--json", "--sandbox", "workspace-write", *arguments)
        except subprocess.TimeoutExpired as expired:
            self.threadkeep("daemon", "stop", "--force")
            attempt = read_events((expired.stdout or b"").decode(errors="replace"))
            attempt.failure = "timed out"
            return attempt
        attempt = read_events(done.stdout)
        if done.returncode == 0:
            attempt.failure = None
        elif attempt.failure is None:
            attempt.failure = f"exit {done.returncode}: {done.stderr.strip()}"
        return attempt


def read_events(printed: str) -> Attempt:
    attempt = Attempt()
    # What follows the last line end is empty, or was cut off.
    for line in printed.split("\n")[:-1]:
        event: dict[str, Any] = json.loads(line)
        match event:
            case {"type": "thread.started", "thread_id": thread}:
                attempt.thread = thread
            case {"type": "turn.completed", "usage": usage}:
                attempt.usage = usage
            case {"type": "error", "message": message}:
                attempt.failure = message
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                attempt.answer = text
            case {"type": "item.completed", "item": {"type": "command_execution", "command": command}}:
                attempt.calls.append(command)
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                attempt.calls.append("edit " + " ".join(Path(change["path"]).name for change in changes))
    return attempt


@contextmanager
def scratch_rig(binary: Path, folder: Path, base_url: str, wire: str, timeout: float) -> Iterator[Rig]:
    """A fresh home whose provider is a real server. The user's own settings and threads are not touched."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        home = Path(scratch, "home")
        home.mkdir(mode=0o700)
        # The provider is not told its kind, so this also shows that the server is recognised.
        (home / "config.toml").write_text(
            f'model = "{MODEL}"\nmodel_provider = "real"\n[model_providers.real]\nname = "real"\n'
            f'base_url = "{base_url}"\nwire_api = "{wire}"\nstream_idle_timeout_ms = {int(timeout * 1000)}\n'
        )
        Path(scratch, ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
        environment = {"PATH": os.environ["PATH"], "HOME": scratch, "THREADKEEP_HOME": str(home)}
        rig = Rig(binary, base_url, Path(scratch, "work"), environment, timeout)
        rig.reset({})
        try:
            yield rig
        finally:
            rig.threadkeep("daemon", "stop", "--force")
