"""Starts Ollama or llama.cpp with the model that setup.sh installed."""

import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MODEL = "smollm3"
WEIGHTS = "smollm3.gguf"
HERE = Path(__file__).parent
# The server is on loopback, which the user's proxy cannot reach.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serve(folder: Path, provider: str) -> Iterator[str]:
    """Runs `ollama` or `llamacpp`, and gives its base URL once it is ready."""
    port = free_port()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    if provider == "ollama":
        health = "api/version"
        command = [str(folder / "ollama/bin/ollama"), "serve"]
    else:
        health = "health"
        command = [str(folder / "llamacpp/bin/llama-server"), "--model", str(folder / WEIGHTS), "--alias", MODEL]
        command += ["--port", str(port), "--jinja", "--chat-template-file", str(HERE / "template.jinja")]
        command += ["--ctx-size", "8192", "--parallel", "1", "--temp", "0", "--n-predict", "384"]
    log_path = folder / f"{provider}.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        while not answers(f"http://127.0.0.1:{port}/{health}"):
            if process.poll() is not None:
                raise SystemExit(f"{provider} did not start: see {log_path}")
            time.sleep(0.2)
        if provider == "ollama":
            import_model(folder, environment)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def import_model(folder: Path, environment: dict[str, str]) -> None:
    """Gives Ollama the weights and the Modelfile, unless it has this Modelfile already."""
    wanted = (HERE / "Modelfile").read_text()
    imported = folder / "Modelfile.imported"
    if imported.exists() and imported.read_text() == wanted:
        return
    (folder / "Modelfile").write_text(wanted)
    command = [str(folder / "ollama/bin/ollama"), "create", MODEL]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"Ollama did not import the model: {done.stderr[-500:]}")
    imported.write_text(wanted)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def answers(url: str) -> bool:
    try:
        HTTP.open(url, timeout=5).close()
    except OSError:
        return False
    return True
