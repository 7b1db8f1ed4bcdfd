"""codex-acp, the adapter from the Agent Client Protocol to Codex, with Threadkeep in Codex's place."""

import json
import subprocess

from world import ROOT, call, say, shell, until

ADAPTER = ROOT / "target/codex-acp"


class Editor:
    def __init__(self, world):
        world.env["CODEX_PATH"] = str(world.tee)
        command = ADAPTER / "node/bin/node", ADAPTER / "node_modules/.bin/codex-acp"
        self.process = world.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.last_id, self.updates = 0, []
        self.call("initialize", protocolVersion=1, clientCapabilities={})

    def read(self):
        message = json.loads(self.process.stdout.readline())
        if message.get("method") == "session/update":
            self.updates.append(message["params"]["update"])
        return message

    def call(self, method, **params):
        self.last_id += 1
        request = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        while "method" in (message := self.read()):
            pass
        assert "result" in message, message
        return message["result"]

    def prompt(self, session, text):
        return self.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])["stopReason"]

    def said(self):
        chunks = (update for update in self.updates if update["sessionUpdate"] == "agent_message_chunk")
        return "".join(chunk["content"]["text"] for chunk in chunks)


def notified(world, method):
    return [message["params"] for message in world.sent("app-server") if message.get("method") == method]


def test_a_session_with_a_second_folder_writes_there_and_meets_a_goal(world):
    second = world.root / "second"
    second.mkdir()
    world.script()
    editor = Editor(world)
    opened = editor.call("session/new", cwd=str(world.work), additionalDirectories=[str(second)], mcpServers=[])
    # At the first message the adapter asks for a title in a thread of its own, which would take one of the steps.
    editor.prompt(opened["sessionId"], "hello")
    until(lambda: len(notified(world, "turn/completed")) == 2, lambda: "no title was asked for")

    world.script(shell(f"touch {second}/made"), say("Made."), call("update_goal", status="complete"), say("Won."))
    assert editor.prompt(opened["sessionId"], "go") == "end_turn"
    assert (second / "made").exists()

    assert editor.prompt(opened["sessionId"], "/goal Win") == "end_turn"
    while "Won." not in editor.said():
        editor.read()
    goal = notified(world, "thread/goal/updated")[-1]["goal"]
    assert (goal["objective"], goal["status"]) == ("Win", "complete")
