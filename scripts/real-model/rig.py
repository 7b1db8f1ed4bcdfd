"""Starts the real servers, and runs `threadkeep exec` against them in a scratch home."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "smollm2-tools"
# Two cores read about 17 tokens a second, and far fewer when they are busy.
PATIENCE_SECONDS = 1800


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def ollama_environment(folder: Path, port: int) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }


def gguf(folder: Path) -> Path:
    """The weights as Ollama quantized them, which llama.cpp can read too."""
    manifest = next((folder / "models/manifests").glob(f"*/*/{MODEL}/latest"))
    layers = json.loads(manifest.read_text())["layers"]
    digest: str = next(layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    return folder / "models/blobs" / digest.replace(":", "-")


@contextmanager
def server(folder: Path, provider: str) -> Iterator[int]:
    """Runs `ollama` or `llamacpp`, and gives its port once it is ready."""
    port = free_port()
    if provider == "ollama":
        command, health = [str(folder / "ollama/bin/ollama"), "serve"], "api/version"
    else:
        template = Path(__file__).with_name("template.jinja")
        command, health = [str(folder / "llamacpp/bin/llama-server"), "--model", str(gguf(folder))], "health"
        command += ["--alias", MODEL, "--port", str(port), "--jinja", "--chat-template-file", str(template)]
        command += ["--ctx-size", "8192", "--parallel", "1", "--temp", "0", "--n-predict", "256"]
    log_path = folder / f"{provider}.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(command, env=ollama_environment(folder, port), stdout=log, stderr=log)
    try:
        while not answers(f"http://127.0.0.1:{port}/{health}"):
            if process.poll() is not None:
                raise SystemExit(f"{provider} did not start: see {log_path}")
            time.sleep(0.2)
        yield port
    finally:
        process.terminate()
        process.wait()


def answers(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError:
        return False
    return True


@dataclass
class Turn:
    """What `threadkeep exec --json` printed."""

    events: list[dict[str, Any]]
    seconds: float
    failure: str | None

    def last(self, kind: str) -> dict[str, Any]:
        return next((event for event in reversed(self.events) if event["type"] == kind), {})

    def items(self, *kinds: str) -> list[dict[str, Any]]:
        items = (event["item"] for event in self.events if event["type"] == "item.completed")
        return [item for item in items if item["type"] in kinds]

    @property
    def calls(self) -> int:
        return len(self.items("command_execution", "file_change"))

    @property
    def answer(self) -> str:
        return "".join(item["text"] for item in self.items("agent_message")[-1:])


@dataclass
class Agent:
    binary: Path
    work: Path
    environment: dict[str, str]

    def reset(self, files: dict[str, str]) -> None:
        """Refills the workspace. Its path stays the same, so the server's cache serves every task."""
        shutil.rmtree(self.work, ignore_errors=True)
        subprocess.run(["git", "init", "-q", self.work], check=True)
        for name, text in files.items():
            (self.work / name).write_text(text)

    def turn(self, *arguments: str) -> Turn:
        started = time.monotonic()
        try:
            done = self.run("exec", "--json", "--sandbox", "workspace-write", *arguments)
        except subprocess.TimeoutExpired:
            self.run("daemon", "stop", "--force")
            return Turn([], time.monotonic() - started, "timed out")
        turn = Turn([json.loads(line) for line in done.stdout.splitlines()], time.monotonic() - started, None)
        if done.returncode != 0:
            turn.failure = turn.last("error").get("message") or f"exit {done.returncode}: {done.stderr.strip()}"
        return turn

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.binary, *arguments],
            cwd=self.work,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )


@contextmanager
def agent(binary: Path, folder: Path, provider: str) -> Iterator[Agent]:
    """A fresh home whose provider is a real server. The user's own settings and threads are not touched."""
    with server(folder, provider) as port, tempfile.TemporaryDirectory(dir=folder) as scratch:
        home = Path(scratch, "home")
        home.mkdir(mode=0o700)
        # The provider is not told its kind, so this also shows that the server is recognised.
        (home / "config.toml").write_text(
            f'model = "{MODEL}"\nmodel_provider = "real"\n[model_providers.real]\nname = "{provider}"\n'
            f'base_url = "http://127.0.0.1:{port}/v1"\nstream_idle_timeout_ms = {PATIENCE_SECONDS * 1000}\n'
        )
        environment = {"PATH": os.environ["PATH"], "HOME": scratch, "THREADKEEP_HOME": str(home)}
        made = Agent(binary, Path(scratch, "work"), environment)
        made.reset({})
        try:
            yield made
        finally:
            made.run("daemon", "stop", "--force")
