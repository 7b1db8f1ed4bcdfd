"""A scratch home, workspace and scripted model around the binary, and the record of what it said."""

import json
import os
import shlex
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
BINARY = Path(os.environ.get("THREADKEEP_BINARY", ROOT / "target/debug/threadkeep"))
TOOLS = ROOT / "node_modules/.bin"
# Only a failing test ever waits this long.
PATIENCE = 60


def say(text):
    return {"reply": [{"text": text}]}


def shell(command):
    return {"reply": [{"shell": command}]}


def patch(text):
    return {"reply": [{"patch": text}]}


def call(name, **arguments):
    return {"reply": [{"call": {"name": name, "arguments": arguments}}]}


def escalate(command):
    return call("shell", command=command, sandbox_permissions="require_escalated", justification="It is outside.")


def stall(text):
    """A reply that never ends by itself."""
    return {"reply": [{"text": text}, {"pause_ms": 3_600_000}]}


def busy_turn():
    """Steps that cause every kind of item that needs no server and no approval."""
    return [
        {"reply": [{"reasoning": {"summary": "Look around first."}}, {"shell": "echo plum; exit 3"}]},
        call("update_plan", plan=[{"step": "Add a pear", "status": "in_progress"}]),
        {"status": 429, "headers": {"retry-after": "0"}, "body": {"error": {"message": "Slow down"}}},
        patch("*** Add File: fruit.txt\n+pear"),
        {"reply": [{"text": "All "}, {"pause_ms": 20}, {"text": "done."}], "usage": {"input": 900, "cached": 800}},
    ]


def until(probe, describe):
    """For what has no event to wait on: a screen, or a file that another process writes."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return found


def lines(path):
    # What follows the last line end was cut short by a kill.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class World:
    def __init__(self, root):
        self.root, self.processes = root, []
        self.home, self.user, self.work, self.records = (root / name for name in ("home", "user", "work", "records"))
        for folder in self.home, self.user, self.work, self.records:
            folder.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.user), "THREADKEEP_HOME": str(self.home)}
        self.run("git", "init", "-q")
        self.tee = root / "threadkeep"
        words = shlex.join(map(str, [sys.executable, HERE / "tee.py", self.records, BINARY]))
        self.tee.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        self.tee.chmod(0o755)

    def spawn(self, *command, **options):
        self.processes.append(subprocess.Popen(command, cwd=self.work, env=self.env, text=True, **options))
        return self.processes[-1]

    def run(self, *command, stdin="", status=0):
        options = {"cwd": self.work, "env": self.env, "text": True, "capture_output": True, "timeout": PATIENCE}
        done = subprocess.run(command, input=stdin, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def script(self, *steps, otherwise="done", **options):
        """Starts a model that gives these answers. Turns use it from now on."""
        path = self.root / "script.json"
        path.write_text(json.dumps({"steps": steps, "otherwise": say(otherwise), **options}))
        model = self.spawn(BINARY, "scripted", path, stdout=subprocess.PIPE)
        config = os.read(model.stdout.fileno(), 1 << 16).decode()
        # The world itself is in a temporary folder, which would otherwise be writable.
        (self.home / "config.toml").write_text(f"sandbox_workspace_write.exclude_slash_tmp = true\n{config}")

    def sent(self, mode):
        return [message for record in self.records.glob(f"{mode}.*") for message in lines(record / "sent")]

    def received(self, mode):
        return [message for record in self.records.glob(f"{mode}.*") for message in lines(record / "received")]

    def kill_daemon(self):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.home / "daemon.sock"))
            pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            os.kill(pid, signal.SIGKILL)
            with suppress(ConnectionResetError):
                connection.recv(1)

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        with suppress(FileNotFoundError, ConnectionRefusedError):
            self.kill_daemon()
