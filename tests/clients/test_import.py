"""`threadkeep import`, on sessions that Codex writes."""

import json
import os

import pytest
from rpc import Rpc
from world import BINARY, TOOLS, call, lines, say, stall, until

CODEX = TOOLS / "codex"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
PATCH = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: fruit.txt\n+pear\n*** End Patch\nEOF"


def open_codex(world, *steps):
    world.script(*steps)
    (world.user / ".codex").mkdir(exist_ok=True)
    quiet = "[analytics]\nenabled = false\n[features]\nplugins = false\n"
    (world.user / ".codex/config.toml").write_text((world.home / "config.toml").read_text() + quiet)
    return Rpc(world, CODEX)


def open_ours(world):
    return Rpc(world, world.tee, "-c", "model_providers.scripted.kind=openai")


def start(codex, **params):
    return codex.call("thread/start", sandbox="danger-full-access", approvalPolicy="never", **params)["thread"]["id"]


def run_import(world):
    return json.loads(world.run(BINARY, "import", "--json"))


def outline(client, thread):
    """What a user sees of each turn. Codex shows no commands in a legacy session."""

    def words(item):
        return (
            item.get("text") or item.get("summary") or item.get("changes") or item.get("content", [{}])[0].get("text")
        )

    shown = [
        (turn, [item for item in turn["items"] if item["type"] != "commandExecution"]) for turn in client.turns(thread)
    ]
    return [(turn["id"], turn["status"], [(item["type"], words(item)) for item in items]) for turn, items in shown]


def next_input(world, client, thread):
    """What the model is sent at the thread's next turn, by a service that refuses what OpenAI's would."""
    world.script(record=str(world.root / "requests"), strict="openai")
    client.call("thread/resume", threadId=thread)
    assert client.turn(thread, "go on")["status"] == "completed"
    return json.dumps(lines(world.root / "requests")[-1]["body"]["input"])


def contents(world):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in world.user.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mode", ["paginated", "legacy"])
def test_a_session_and_its_fork_can_be_read_searched_resumed_and_forked(world, mode):
    look = {"reply": [{"reasoning": {"summary": "Look first.", "encrypted": "sealed"}}, {"text": "Looking."}]}
    look["reply"] += call("exec_command", cmd="echo damson; exit 3")["reply"]
    refusal = {"status": 400, "body": {"error": {"message": "No."}}}
    steps = [
        look,
        call("exec_command", cmd=PATCH),
        say("One done."),
        say("THE-SUMMARY"),
        call("exec_command", cmd="ls"),
    ]
    codex = open_codex(world, *steps, say("Two done."), say("Fork done."), refusal, stall("Half"))
    (world.work / "AGENTS.md").write_text("OLD-RULES")
    thread = start(codex, historyMode=mode)
    first = codex.turn(thread, "one", {"type": "image", "url": f"data:image/png;base64,{PIXEL}"})
    codex.call("thread/compact/start", threadId=thread)
    codex.wait("turn/completed")
    codex.turn(thread, "two")
    codex.call("thread/name/set", threadId=thread, name="Fruit")
    fork = codex.call("thread/fork", threadId=thread)["thread"]["id"]
    codex.turn(fork, "forked")
    codex.turn(thread, "fails")
    stalled = codex.call("turn/start", threadId=thread, input=[{"type": "text", "text": "stalls"}])["turn"]["id"]
    codex.wait_for(lambda message: message.get("params", {}).get("delta") == "Half")
    codex.call("turn/interrupt", threadId=thread, turnId=stalled)
    codex.wait("turn/completed")
    expected = {one: outline(codex, one) for one in (thread, fork)}
    codex.call("thread/archive", threadId=fork)
    codex.close()
    (world.work / "AGENTS.md").write_text("NEW-RULES")

    client = open_ours(world)
    assert "threadkeep import" in client.wait("configWarning")["summary"]
    before = contents(world)
    assert (run_import(world)["imported"], run_import(world)["unchanged"]) == (2, 2)
    assert contents(world) == before
    assert {one: outline(client, one) for one in expected} == expected
    (command,) = [item for item in client.turns(thread)[0]["items"] if item["type"] == "commandExecution"]
    assert (command["command"], command["aggregatedOutput"], command["exitCode"]) == (
        "echo damson; exit 3",
        "damson\n",
        3,
    )
    (listed,), (archived,) = (client.call("thread/list", archived=flag)["data"] for flag in (False, True))
    assert (listed["name"], listed["preview"], listed["cwd"]) == ("Fruit", "one", str(world.work))
    assert (archived["id"], archived["forkedFromId"]) == (fork, thread)
    assert [hit["thread"]["id"] for hit in client.call("thread/search", searchTerm="damson")["data"]] == [thread]
    assert client.call("thread/resume", threadId=thread)["sandbox"]["type"] == "workspaceWrite"

    sent = next_input(world, client, thread)
    assert all(text in sent for text in ("THE-SUMMARY", "Two done.", "NEW-RULES"))
    assert not any(text in sent for text in ("One done.", "Fork done.", "OLD-RULES", "exec_command"))
    sent = next_input(
        world, client, client.call("thread/fork", threadId=thread, lastTurnId=first["id"])["thread"]["id"]
    )
    assert all(text in sent for text in ("damson", "One done.", "input_image")) and "THE-SUMMARY" not in sent
    assert not [message for message in client.unclaimed if message.get("method") == "warning"]


def test_a_later_import_follows_reverts_and_keeps_what_went_on_here(world):
    codex = open_codex(world)
    client = open_ours(world)
    thread = start(codex)
    turns = {text: codex.turn(thread, text)["id"] for text in ("one", "two", "three")}
    assert run_import(world)["imported"] == 1
    for before, text in ("three", "four"), ("five", "six"), ("two", "seven"):
        codex.call("thread/revert", threadId=thread, beforeTurnId=turns[before])
        turns[text] = codex.turn(thread, text)["id"]
        if text == "four":
            turns["five"] = codex.turn(thread, "five")["id"]
        assert run_import(world)["updated"] == 1
        assert outline(client, thread) == outline(codex, thread)

    sent = next_input(world, client, thread)
    assert '"seven"' in sent and '"two"' not in sent
    ours = outline(client, thread)
    assert run_import(world)["unchanged"] == 1
    codex.turn(thread, "eight")
    assert "has gone on here" in run_import(world)["skipped"][0]["reason"]
    assert outline(client, thread) == ours


def test_a_packed_session_is_read_and_a_damaged_one_is_skipped(world):
    codex = open_codex(world)
    packed, damaged = start(codex), start(codex)
    for thread in packed, damaged:
        codex.turn(thread, "one")
    expected = outline(codex, packed)
    codex.close()
    # Codex packs the sessions that have not been used for a while.
    os.utime(next(world.user.rglob(f"rollout-*{packed}.jsonl")), (1e9, 1e9))
    codex = Rpc(world, CODEX)
    codex.call("rollout/compress")
    until(lambda: not any(world.user.rglob(f"rollout-*{packed}.jsonl")), lambda: "Codex packed nothing")
    codex.close()
    path = next(world.user.rglob(f"rollout-*{damaged}.jsonl"))
    path.write_text(path.read_text().replace('"task_started"', '"task_started', 1))

    report = run_import(world)
    assert (report["imported"], report["skipped"]) == (1, [{"path": str(path), "reason": "line 2 is not valid"}])
    assert outline(open_ours(world), packed) == expected
