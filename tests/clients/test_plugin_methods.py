"""What only editor plug-ins call, sent through the Python SDK's low-level client so that it is validated too."""

import os
from unittest import mock

import pytest
from openai_codex import CodexConfig
from openai_codex.client import CodexClient
from pydantic import RootModel
from world import ROOT, call, escalate, patch

ANSWERS = {
    "item/commandExecution/requestApproval": {"decision": "accept"},
    "item/fileChange/requestApproval": {"decision": "accept"},
    "item/tool/call": {"success": True, "contentItems": [{"type": "inputText", "text": "40 g"}]},
    "mcpServer/elicitation/request": {"action": "accept"},
}


@pytest.fixture
def client(world):
    config = CodexConfig(launch_args_override=(str(world.tee), "app-server"), cwd=str(world.work))
    client = CodexClient(config, approval_handler=lambda method, _: ANSWERS[method])
    with mock.patch.dict(os.environ, world.env, clear=True):
        client.start()
    client.initialize()
    yield client
    client.close()


def request(client, method, **params):
    return client.request(method, params, response_model=RootModel[dict]).root


def run(client, thread):
    turn = client.turn_start(thread, "Weigh the plums").turn
    assert client.wait_for_turn_completed(turn.id).turn.status.value == "completed"
    return turn.id


def test_a_client_that_names_the_user_as_reviewer_gets_every_kind_of_request(world, client):
    world.script(
        escalate(f"touch {world.user}/touched"),
        patch(f"*** Add File: {world.user}/patched\n+pear"),
        call("weigh"),
        call("mcp__all__echo", message="plum"),
    )
    server = {"command": str(ROOT / "target/mcp/node_modules/.bin/mcp-server-everything"), "required": True}
    server |= {"startup_timeout_sec": 60, "default_tools_approval_mode": "prompt"}
    tool = {"type": "function", "name": "weigh", "description": "Weighs", "inputSchema": {"type": "object"}}
    settings = {"approvalsReviewer": "user", "dynamicTools": [tool], "config": {"mcp_servers.all": server}}
    thread = request(client, "thread/start", **settings)["thread"]["id"]
    run(client, thread)
    assert "echo" in request(client, "mcpServerStatus/list", threadId=thread)["data"][0]["tools"]
    asked = [message["method"] for message in world.sent("app-server") if {"id", "method"} <= {*message}]
    assert asked == [*ANSWERS]
    assert (world.user / "touched").exists() and (world.user / "patched").exists()


def test_files_settings_and_history(world, client):
    world.script(call("shell", command="echo plum > fruit.txt; echo; sleep 600", background=True))
    thread = request(client, "thread/start")["thread"]["id"]
    turn = run(client, thread)
    (job,) = request(client, "thread/backgroundTerminals/list", threadId=thread)["data"]
    assert request(client, "thread/backgroundTerminals/terminate", threadId=thread, processId=job["processId"])
    request(client, "thread/backgroundTerminals/clean", threadId=thread)

    assert request(client, "fuzzyFileSearch", query="frt", roots=[str(world.work)])["files"]
    assert request(client, "fs/readFile", path=str(world.work / "fruit.txt"))["dataBase64"] == "cGx1bQo="
    edit = {"keyPath": "model", "value": "other", "mergeStrategy": "replace"}
    request(client, "config/value/write", **edit)
    request(client, "config/batchWrite", edits=[edit])
    assert request(client, "config/read")["config"]["model"] == "other"
    request(client, "config/mcpServer/reload")
    request(client, "account/rateLimits/read")

    assert request(client, "thread/search", searchTerm="plums")["data"][0]["thread"]["id"] == thread
    request(client, "thread/revert", threadId=thread, beforeTurnId=turn)
    request(client, "thread/delete", threadId=thread)
    assert request(client, "thread/list")["data"] == []
