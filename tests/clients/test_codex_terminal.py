"""Codex's terminal UI, through `codex --remote unix://PATH`."""

import pytest
from terminal import Terminal
from world import busy_turn, escalate, patch, say, stall


@pytest.fixture
def ui(world):
    terminal = Terminal(world)
    yield terminal
    terminal.close()
    # It also asks for much that we do not have, and carries on without.
    errors = [message["error"] for message in world.sent("app-server") if "error" in message]
    assert [error for error in errors if error["code"] != -32601] == []


def begin(ui, *steps):
    ui.world.script(*steps)
    ui.open("--sandbox", "workspace-write")
    ui.see("scripted default")
    # For a thread with no name, the UI asks the model for one, which would take one of the steps.
    ui.enter("/rename Fruit")
    ui.see("· Fruit")


def test_a_first_turn_is_shown_and_titled(world, ui):
    world.script(otherwise='{"title": "Greet the plums"}')
    ui.open()
    ui.see("scripted default")
    ui.enter("Hello")
    ui.see('• {"title"', "· Greet the plums")


def test_approvals_are_given_and_refused(world, ui):
    begin(ui, escalate(f"touch {world.user}/granted"), patch(f"*** Add File: {world.user}/refused\n+pear"))
    ui.enter("Go outside")
    ui.see("run the following command?", "It is outside.")
    ui.press("y")
    ui.see("make the following edits?")
    ui.press("Escape")
    ui.see("interrupted")
    assert [(world.user / name).exists() for name in ("granted", "refused")] == [True, False]


def test_slash_commands(world, ui):
    begin(ui, *busy_turn(), say("No faults."), say("A summary."))
    ui.enter("Add a pear")
    ui.see("All done.", "Worked for")
    for command, text, hint in [
        ("/status", "Token usage", "esc close"),
        ("/model", "scripted (current)", "esc back"),
        ("/diff", "fruit.txt", "esc close"),
    ]:
        ui.enter(command)
        ui.see(text, hint)
        ui.dismiss(hint)
    ui.enter("/review")
    ui.see("Review uncommitted changes")
    ui.press("2")
    ui.see("No faults.", "Code review finished")
    for command, text in [
        ("/mcp", "No MCP servers configured"),
        ("/ps", "No background terminals"),
        ("!expr 6 '*' 7000", "42000"),
        ("/compact", "Context compacted"),
        ("/fork", "Thread forked from Fruit"),
    ]:
        ui.wait_until_idle()
        ui.enter(command)
        ui.see(text)


def test_narrowing_the_permissions_takes_effect(world, ui):
    begin(ui, patch("*** Add File: fruit.txt\n+pear"))
    ui.enter("/permissions")
    ui.see("Read Only")
    ui.press("4")
    ui.wait_for_answer("thread/settings/update")
    ui.see("Permission selection requested: Read Only")
    ui.enter("Add a pear")
    ui.see("make the following edits?")
    assert not (world.work / "fruit.txt").exists()


def test_a_running_turn_takes_a_command_and_is_interrupted(world, ui):
    begin(ui, stall("Thinking hard.\n\nAnd more.\n"))
    ui.enter("Think")
    ui.see("Thinking hard.")
    ui.enter("!echo plum")
    ui.wait_for_answer("thread/shellCommand")
    ui.press("Escape")
    ui.see("interrupted")


def test_it_reconnects_after_a_kill_and_the_approval_still_waits(world, ui):
    begin(ui, escalate(f"touch {world.user}/granted"), say("Touched."))
    ui.enter("Go outside")
    ui.see("run the following command?")
    world.kill_daemon()
    ui.wait_for_answer("thread/resume")
    ui.wait_for_answer("thread/backgroundTerminals/list")
    ui.see("run the following command?")
    ui.press_until("y", "Touched.")
    assert (world.user / "granted").exists()


def test_a_second_terminal_resumes_the_thread(world, ui):
    begin(ui, say("First answer."), say("Second answer."))
    ui.enter("One")
    ui.see("First answer.", "Worked for")
    first = ui.pane
    ui.open("resume", "--last")
    ui.see("› One", "First answer.", "· Fruit")
    ui.enter("Two")
    ui.see("Second answer.")
    ui.pane = first
    ui.see("› Two", "Second answer.")
