"""A binary with a scratch home, a workspace and a scripted model."""

import asyncio
import contextlib
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from . import processes
from .client import Client
from .connection import LONGEST_LINE
from .endpoint import Endpoint
from .errors import BenchError, require

# On the checkout's disk: /tmp may be in memory, where a sync is free, and sandboxes treat it specially.
SCRATCH = Path(__file__).resolve().parent.parent / "target" / "bench"

NO_COMPACTION = "model_context_window = 100_000_000\nmodel_auto_compact_token_limit = 90_000_000"


class Rig:
    def __init__(self, binary: Path, root: Path) -> None:
        self.binary = binary
        self.root = root
        self.home = root / "home"
        self.home.mkdir(mode=0o700)
        self.endpoint = Endpoint()
        self._clients: list[Client] = []
        self.workspace = self.new_workspace("project")
        self.configure()

    def new_workspace(self, name: str) -> Path:
        self.git(self.root, "init", "--quiet", name)
        return self.root / name

    def git(self, folder: Path, *words: str, text: str = "") -> str:
        """Runs git with `text` as its input, and gives its output."""
        done = subprocess.run(
            ["git", *words],
            cwd=folder,
            env=self.environment(),
            input=text,
            capture_output=True,
            text=True,
            check=False,
        )
        require(done.returncode == 0, f"git {words[0]} failed: {done.stderr}")
        return done.stdout

    def configure(self, settings: str = "", provider_settings: str = "") -> None:
        """The sandbox, checkpoints and durability stay as each binary ships them."""
        lines = [
            'model = "scripted"',
            'model_provider = "bench"',
            "analytics.enabled = false",
            "features.plugins = false",
            settings,
            "[model_providers.bench]",
            'name = "bench"',
            'wire_api = "responses"',
            f'base_url = "{self.endpoint.url}"',
            provider_settings,
        ]
        (self.home / "config.toml").write_text("\n".join(lines))

    async def connect(self) -> Client:
        client = Client(self._spawn())
        self._clients = [*(other for other in self._clients if other.process.returncode is None), client]
        try:
            await client.open()
        except BenchError:
            client.close()
            raise
        return client

    async def start_thread(self, client: Client, cwd: Path | None = None, approvals: str = "never") -> str:
        result = await client.call(
            "thread/start",
            cwd=str(cwd or self.workspace),
            sandbox="workspace-write",
            approvalPolicy=approvals,
        )
        return str(result["thread"]["id"])

    def kill(self) -> None:
        """Sends SIGKILL to every process of the binary, and to whatever they started."""
        processes.kill_all()
        for client in self._clients:
            client.close()

    async def restart(self) -> Client:
        self.kill()
        return await self.connect()

    async def time_new_editor(self) -> float:
        started = time.perf_counter()
        await self.start_thread(await self.connect())
        return (time.perf_counter() - started) * 1000

    async def time_cold_start(self) -> float:
        self.kill()
        return await self.time_new_editor()

    async def start_command(
        self, *words: str, streams: int = asyncio.subprocess.PIPE
    ) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            self.binary,
            *words,
            cwd=self.workspace,
            env=self.environment() | {"TERM": "xterm-256color"},
            stdin=streams,
            stdout=streams,
            stderr=streams,
            start_new_session=True,
            limit=LONGEST_LINE,
        )

    async def time_command(self, *words: str) -> float:
        started = time.perf_counter()
        process = await self.start_command(*words)
        _, errors = await process.communicate(b"")
        require(process.returncode == 0, f"threadkeep {' '.join(words)} failed: {errors.decode()}")
        return (time.perf_counter() - started) * 1000

    def stored_mb(self) -> float:
        return sum(path.lstat().st_size for path in self.home.rglob("*") if not path.is_dir()) / 1e6

    def _spawn(self) -> "subprocess.Popen[bytes]":
        with (self.root / "stderr").open("ab") as stderr:
            return subprocess.Popen(
                [self.binary, "app-server"],
                cwd=self.workspace,
                env=self.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )

    def environment(self) -> dict[str, str]:
        user = self.root / "user"
        user.mkdir(exist_ok=True)
        return {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "HOME": str(user),
            "THREADKEEP_HOME": str(self.home),
            "CODEX_HOME": str(self.home),
        }


def over_servers(measure: Callable[[int], float]) -> float:
    return sum(map(measure, processes.children()))


async def daemon_pid(client: Client) -> int:
    return int((await client.call("daemon/status"))["pid"])


@contextlib.asynccontextmanager
async def open_rig(binary: Path) -> AsyncIterator[Rig]:
    """One at a time: leaving it ends every process that the benchmark has started."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as root:
        rig = Rig(binary, Path(root))
        server = await rig.endpoint.listen()
        try:
            yield rig
        except BenchError as error:
            logs = [path for path in (rig.root / "stderr", rig.home / "daemon.log") if path.exists()]
            tails = [f"{path.name} ends:\n{path.read_text(errors='replace')[-1000:]}" for path in logs]
            raise BenchError("\n".join([f"{binary.name}: {error}", *tails])) from error
        finally:
            rig.kill()
            server.close()
            rig.endpoint.hang_up()
