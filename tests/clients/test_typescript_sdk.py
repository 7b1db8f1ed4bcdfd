"""The TypeScript SDK, `@openai/codex-sdk`, which runs `exec --json`."""

import base64
import json

from world import BINARY, ROOT, busy_turn, call, escalate, say, shell, until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def turn(world, prompt, status=0, codex=None, **plan):
    plan |= {"codex": {"codexPathOverride": str(world.tee)} | (codex or {}), "input": prompt}
    output = world.run("node", ROOT / "target/ts/tests/clients/typescript_sdk.js", json.dumps(plan), status=status)
    return [json.loads(line) for line in output.splitlines()]


def items(events, kind):
    return [event["item"] for event in events if event["type"] == "item.completed" and event["item"]["type"] == kind]


def stored(world, events):
    return json.loads(world.run(BINARY, "threads", "show", "--json", events[0]["thread_id"]))


def test_a_turn_reports_each_item_and_resumes_after_a_kill(world):
    world.script(*busy_turn(), say('{"ripe": true}'))
    events = turn(world, "Add a pear", thread={"sandboxMode": "workspace-write"})
    assert items(events, "reasoning")[0]["text"] == "Look around first."
    assert items(events, "command_execution")[0]["aggregated_output"] == "plum\n"
    assert items(events, "file_change")[0]["changes"] == [{"path": str(world.work / "fruit.txt"), "kind": "add"}]
    assert items(events, "todo_list")[0]["items"] == [{"text": "Add a pear", "completed": False}]
    assert items(events, "agent_message")[0]["text"] == "All done."
    assert events[-1]["usage"]["cached_input_tokens"] == 800

    world.kill_daemon()
    (world.work / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    prompt = [{"type": "text", "text": "Is it ripe?"}, {"type": "local_image", "path": "pixel.png"}]
    again = turn(world, prompt, resume=events[0]["thread_id"], outputSchema={"type": "object"})
    assert again[0] == events[0]
    assert items(again, "agent_message")[0]["text"] == '{"ripe": true}'


def test_every_thread_option_is_taken(world):
    plain, extra = world.root / "plain", world.root / "extra"
    plain.mkdir()
    extra.mkdir()
    world.script(shell(f"touch here {extra}/there {world.user}/outside"))
    options = {
        "model": "other",
        "threadSource": "automation",
        "sandboxMode": "workspace-write",
        "workingDirectory": str(plain),
        "skipGitRepoCheck": True,
        "modelReasoningEffort": "high",
        "networkAccessEnabled": False,
        "webSearchMode": "disabled",
        "approvalPolicy": "never",
        "additionalDirectories": [str(extra)],
    }
    turn(world, "go", thread=options, codex={"apiKey": "sk-test", "config": {"show_raw_agent_reasoning": True}})
    assert [path.exists() for path in (plain / "here", extra / "there", world.user / "outside")] == [True, True, False]


def test_nobody_is_asked_for_approval(world):
    world.script(escalate(f"touch {world.user}/outside"))
    assert turn(world, "go", thread={"approvalPolicy": "on-request"})[-1]["type"] == "turn.completed"
    assert not (world.user / "outside").exists()


def test_an_mcp_call_is_reported(world):
    world.script(call("mcp__all__echo", message="plum"))
    server = {"command": str(ROOT / "target/mcp/node_modules/.bin/mcp-server-everything"), "required": True}
    server |= {"startup_timeout_sec": 60}
    (item,) = items(turn(world, "go", codex={"config": {"mcp_servers": {"all": server}}}), "mcp_tool_call")
    assert item["result"]["content"] == [{"type": "text", "text": "Echo: plum"}]


def test_a_failed_turn_gives_its_reason(world):
    world.script({"status": 400, "body": {"error": {"message": "No such fruit"}}})
    events = turn(world, "go", status=1)
    assert [event["type"] for event in events[-2:]] == ["error", "turn.failed"]
    assert "No such fruit" in events[-1]["error"]["message"]


def test_aborting_interrupts_the_turn(world):
    world.script(shell("sleep 600"))
    events = turn(world, "go", status=1, abortOn="item.started")
    until(lambda: stored(world, events)["turns"][0]["status"] == "interrupted", lambda: stored(world, events))
