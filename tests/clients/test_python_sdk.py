"""The Python SDK, `openai-codex`."""

import json
import os
from unittest import mock

import pytest
from openai_codex import ApprovalMode, Codex, CodexConfig, InvalidRequestError, Sandbox
from openai_codex.models import UnknownNotification
from world import busy_turn, escalate, say, shell, stall


def connect(world, **options):
    # The SDK adds `env` to its own environment, which may hold real keys.
    with mock.patch.dict(os.environ, world.env, clear=True):
        return Codex(CodexConfig(codex_bin=str(world.tee), cwd=str(world.work), **options))


def requests_from_us(world):
    return [message for message in world.sent("app-server") if {"id", "method"} <= {*message}]


def test_a_turn_streams_events_that_the_sdk_can_read(world):
    world.script(*busy_turn())
    with connect(world) as codex:
        events = list(codex.thread_start().turn("Add a pear").stream())
    assert not [event for event in events if isinstance(event.payload, UnknownNotification)]
    items = [event.payload.item.root for event in events if event.method == "item/completed"]
    kinds = ["userMessage", "reasoning", "commandExecution", "fileChange", "agentMessage"]
    assert [item.type for item in items] == kinds
    assert (items[2].aggregated_output, items[2].exit_code, items[4].text) == ("plum\n", 3, "All done.")
    assert (world.work / "fruit.txt").read_text() == "pear\n"


def test_threads_are_named_forked_archived_and_resumed_after_a_kill(world):
    world.script(say("first"), say('{"ripe": true}'))
    with connect(world) as codex:
        assert [model.id for model in codex.models().data] == ["scripted"]
        assert not codex.account().requires_openai_auth
        thread = codex.thread_start()
        result = thread.run("one")
        assert (result.final_response, result.usage.last.input_tokens) == ("first", 100)
        thread.set_name("Fruit")
    world.kill_daemon()
    with connect(world) as codex:
        thread = codex.thread_resume(thread.id)
        schema = {"type": "object", "properties": {"ripe": {"type": "boolean"}}}
        assert json.loads(thread.run("two", output_schema=schema).final_response) == {"ripe": True}
        fork = codex.thread_fork(thread.id)
        assert len(fork.read(include_turns=True).thread.turns) == 2
        fork.compact()
        codex.thread_archive(thread.id)
        assert [listed.name for listed in codex.thread_list(archived=True).data] == ["Fruit"]
        codex.thread_unarchive(thread.id)
        assert {listed.id for listed in codex.thread_list().data} == {thread.id, fork.id}
        with pytest.raises(InvalidRequestError, match="no rollout found"):
            codex.thread_resume("01900000-0000-7000-8000-000000000000")


def test_a_turn_is_steered_and_interrupted(world):
    world.script(stall("Thinking"))
    with connect(world) as codex:
        turn = codex.thread_start().turn("go")
        for event in turn.stream():
            if event.method == "item/agentMessage/delta":
                assert turn.steer("faster").turn_id == turn.id
                turn.interrupt()
    assert event.payload.turn.status.value == "interrupted"


def test_a_read_only_sandbox_is_honoured(world):
    world.script(shell("touch made"))
    with connect(world) as codex:
        assert codex.thread_start(sandbox=Sandbox.read_only).run("go").final_response == "done"
    assert not (world.work / "made").exists()


@pytest.mark.parametrize("way", ["start", "resume", "fork", "widen"])
def test_the_sdk_is_never_asked_because_it_would_accept(world, way):
    outside = world.user / "outside"
    world.script(say("begun"), escalate(f"touch {outside}"), say("That is not for me to allow."))
    with connect(world) as codex:
        mode = ApprovalMode.deny_all if way == "widen" else ApprovalMode.auto_review
        thread = codex.thread_start(approval_mode=mode)
        thread.run("begin")
        if way == "start":
            thread.run("go")
    if way != "start":
        # Someone else has made the user the thread's reviewer.
        with connect(world, client_name="an editor") as editor:
            settings = {"approval_policy": "on-request", "approvals_reviewer": "user"}
            editor.thread_resume(thread.id, config=settings)
        with connect(world) as codex:
            join = codex.thread_fork if way == "fork" else codex.thread_resume
            join(thread.id, config=settings if way == "widen" else None).run("go")
    items = [
        message["params"]["item"] for message in world.sent("app-server") if message.get("method") == "item/completed"
    ]
    assert [item["status"] for item in items if item["type"] == "commandExecution"] == ["declined"]
    assert not requests_from_us(world)
    assert not outside.exists()


def test_a_key_is_stored_and_removed_and_a_sign_in_is_cancelled(world):
    (world.home / "config.toml").write_text('model_provider = "openai"\n')
    with connect(world) as codex:
        assert codex.account().requires_openai_auth and codex.account().account is None
        codex.login_api_key("sk-made-up")
        assert codex.account().account.root.type == "apiKey"
        # Nothing is sent to OpenAI until a browser comes back.
        login = codex.login_chatgpt()
        assert "agent_name_hint=Threadkeep" in login.auth_url
        assert login.cancel().status.value == "canceled"
        assert not login.wait().success
        codex.logout()
        assert codex.account().account is None
