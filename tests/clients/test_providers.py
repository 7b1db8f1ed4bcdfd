"""One thread's requests, checked against the makers' own types and sent through a real LiteLLM proxy."""

import base64
import json
import os
import secrets
import socket
import subprocess
from unittest import mock

import pytest
from anthropic.types.beta import message_create_params as anthropic_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import response_create_params as responses_params
from openai_codex import CodexConfig
from openai_codex.client import CodexClient
from pydantic import RootModel
from request_types import faults
from world import BINARY, ROOT, lines, until

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=")
CLAUDE = "claude-opus-5-5"
THINKS = {"reasoning": {"summary": "Look first.", "encrypted": "SEALED"}}
SCHEMA = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
STEPS = [
    {"reply": [THINKS, {"text": "Looking."}, {"shell": "echo plum"}, {"shell": "exit 3"}]},
    {"reply": [{"call": {"name": "view_image", "arguments": {"path": "pixel.gif"}}}]},
    {"reply": [THINKS, {"patch": "*** Add File: fruit.txt\n+pear"}]},
    {"reply": [THINKS, {"text": "words " * 400}]},
    {"reply": [THINKS, {"shell": "touch started; sleep 600"}]},
]


def serve(world, service, port=0):
    """Starts a strict scripted model, and gives its base URL."""
    usage = {"input": 1000, "cached": 900, "cache_write": 90}
    otherwise = {"reply": [THINKS, {"text": "Done."}], "usage": usage}
    script = {"strict": service, "steps": STEPS, "otherwise": otherwise, "record": str(world.root / "requests.jsonl")}
    (world.root / "script.json").write_text(json.dumps(script))
    model = world.spawn(BINARY, "scripted", world.root / "script.json", "--port", str(port), stdout=subprocess.PIPE)
    return os.read(model.stdout.fileno(), 1 << 16).decode().split('base_url = "')[1].split('"')[0]


def run_the_thread(world, model, provider):
    """Parallel calls, an image from the user and one from a tool, a patch, an interrupt and a compaction."""
    (world.home / "config.toml").write_text(
        f'model = "{model}"\nmodel_provider = "p"\nmodel_verbosity = "low"\n[model_providers.p]\n{provider}\n'
    )
    (world.work / "pixel.gif").write_bytes(PIXEL)
    config = CodexConfig(launch_args_override=(str(world.tee), "app-server"), cwd=str(world.work))
    client = CodexClient(config)
    with mock.patch.dict(os.environ, world.env, clear=True):
        client.start()
    try:
        client.initialize()
        thread = client.request("thread/start", {}, response_model=RootModel[dict]).root["thread"]["id"]

        def sent(method):
            return [message["params"] for message in world.sent("app-server") if message.get("method") == method]

        def run(method, status="completed", meanwhile=None, **params):
            before = len(sent("turn/completed"))
            started = client.request(method, {"threadId": thread, **params}, response_model=RootModel[dict]).root
            if meanwhile:
                meanwhile(started["turn"]["id"])
            (ended,) = until(lambda: sent("turn/completed")[before:], lambda: f"{method} did not end")
            assert ended["turn"]["status"] == status, ended["turn"]["error"]

        def interrupt(turn):
            until((world.work / "started").exists, lambda: f"the command did not start: {sent('turn/completed')}")
            client.turn_interrupt(thread, turn)

        def words(text):
            return [{"type": "text", "text": text}]

        run("turn/start", input=[*words("Look"), {"type": "localImage", "path": str(world.work / "pixel.gif")}])
        run("turn/start", "interrupted", interrupt, input=words("Wait"))
        run("turn/start", input=words("Never mind"))
        run("thread/compact/start")
        run("turn/start", input=words("Go on"))
        last = sent("thread/tokenUsage/updated")[-1]["tokenUsage"]["last"]
        run("turn/start", input=words("As JSON"), effort="high", outputSchema=SCHEMA)
    finally:
        client.close()

    assert (world.work / "fruit.txt").read_text() == "pear\n"
    assert any(params["item"]["type"] == "contextCompaction" for params in sent("item/completed"))
    assert (last["inputTokens"], last["cachedInputTokens"], last["cacheWriteInputTokens"]) == (1000, 900, 90)
    requests = lines(world.root / "requests.jsonl")
    assert [request["refusal"] for request in requests if request["refusal"]] == []
    return [request["body"] for request in requests]


@pytest.mark.parametrize(
    ("service", "wire", "model", "shape"),
    [
        ("openai", "responses", "gpt-6.2-sol", responses_params.ResponseCreateParamsStreaming),
        ("openai", "chat", "gpt-5.5", chat_params.CompletionCreateParamsStreaming),
        ("anthropic", "anthropic", CLAUDE, anthropic_params.MessageCreateParamsStreaming),
    ],
)
def test_requests_are_of_the_official_types(world, service, wire, model, shape):
    url = serve(world, service)
    bodies = run_the_thread(world, model, f'kind = "{service}"\nwire_api = "{wire}"\nbase_url = "{url}"')
    assert len(bodies) == len(STEPS) + 4
    for body in bodies:
        assert faults(body, shape) == []
    # The check is not blind, however deep the fault lies.
    items = bodies[1].get("input") or bodies[1]["messages"]
    items[-1]["made_up"] = 1
    assert faults(bodies[1], shape)


@pytest.fixture(scope="module")
def litellm(tmp_path_factory):
    """A proxy with its default settings, in front of an Anthropic API at a port that each test fills."""
    folder, key = tmp_path_factory.mktemp("litellm"), f"sk-{secrets.token_hex(32)}"
    port, upstream = free_port(), free_port()
    target = {"model": f"anthropic/{CLAUDE}", "api_base": f"http://127.0.0.1:{upstream}", "api_key": "made-up"}
    (folder / "config.yaml").write_text(json.dumps({"model_list": [{"model_name": CLAUDE, "litellm_params": target}]}))
    command = [ROOT / "target/litellm/bin/litellm", "--config", "config.yaml", "--host", "127.0.0.1"]
    # It would otherwise try to download its list of prices.
    env = {"PATH": os.environ["PATH"], "LITELLM_MASTER_KEY": key, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with (folder / "log").open("w") as log:
        proxy = subprocess.Popen([*command, "--port", str(port)], cwd=folder, env=env, stdout=log, stderr=log)
    try:
        until(lambda: is_listening(port), (folder / "log").read_text)
        yield f"http://127.0.0.1:{port}/v1", key, upstream
    finally:
        proxy.kill()
        proxy.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("wire", ["responses", "chat", "anthropic"])
def test_the_thread_runs_through_litellm_and_claude_is_cached(world, litellm, wire):
    url, key, upstream = litellm
    serve(world, "anthropic", upstream)
    provider = f'wire_api = "{wire}"\nbase_url = "{url}"\nexperimental_bearer_token = "{key}"'
    bodies = run_the_thread(world, CLAUDE, provider)
    # Strict mode has checked each signature and cache mark. This shows that thinking came back at all.
    assert bodies[1]["messages"][-2]["content"][0]["signature"].startswith("SEALED")
    assert json.dumps(bodies[2]).count('"type": "image"') == 2
