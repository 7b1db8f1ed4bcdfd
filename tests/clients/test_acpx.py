"""acpx, a client of the Agent Client Protocol."""

import pytest
from world import TOOLS, busy_turn, escalate, say


def acpx(world, *arguments, status=0):
    return world.run(TOOLS / "acpx", "--agent", f"{world.tee} acp", *arguments, status=status)


def test_a_prompt_shows_thoughts_tools_the_plan_and_the_answer(world):
    world.script(*busy_turn())
    shown = acpx(world, "exec", "Add a pear")
    for text in "Look around first.", "plum", "Add a pear", "fruit.txt", "All done.", "end_turn":
        assert text in shown
    assert (world.work / "fruit.txt").read_text() == "pear\n"


# acpx exits with 5 when it has refused a permission.
@pytest.mark.parametrize(("flag", "status"), [("--approve-all", 0), ("--deny-all", 5)])
def test_a_permission_request_is_answered(world, flag, status):
    world.script(escalate(f"touch {world.user}/outside"))
    acpx(world, flag, "exec", "go", status=status)
    assert (world.user / "outside").exists() == (flag == "--approve-all")


def test_a_session_is_picked_up_by_a_new_process(world):
    world.script(say("first"), say("second"))
    acpx(world, "sessions", "new")
    try:
        assert "first" in acpx(world, "--ttl", "1", "prompt", "one")
        assert "second" in acpx(world, "--ttl", "1", "prompt", "two")
    finally:
        acpx(world, "sessions", "close")
    methods = [message.get("method") for message in world.received("acp")]
    assert (methods.count("session/new"), methods.count("session/prompt")) == (1, 2)
