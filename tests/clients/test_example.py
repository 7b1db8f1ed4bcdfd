"""The example for extension authors."""

import re

import pytest
from world import ROOT, escalate, say


@pytest.mark.parametrize("answer", ["y", "n"])
def test_it_starts_streams_approves_and_resumes(world, answer):
    world.script(escalate(f"touch {world.user}/outside"), say("Tried."), say("Again."))
    world.env["PATH"] = f"{world.tee.parent}:{world.env['PATH']}"
    example = "node", ROOT / "target/ts/examples/client.js"
    shown = world.run(*example, "Touch a file", stdin=f"{answer}\n")
    assert re.search(r"touch .*outside.*\[y/N\].*Tried\.", shown, re.DOTALL)
    assert (world.user / "outside").exists() == (answer == "y")

    world.kill_daemon()
    thread = re.match(r"Thread (\S+), 0 earlier turns", shown)[1]
    assert world.run(*example, "Once more", thread) == f"Thread {thread}, 1 earlier turns\nAgain.\n"
