"""Checks recorded messages against the other side's own description of them. An unknown message fails."""

import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from jsonschema import Draft7Validator, Draft202012Validator
from jsonschema.exceptions import best_match
from world import ROOT, TOOLS, lines

# Codex's schema does not say which response a request has. These break the rule that XParams has XResponse.
RESPONSES = {
    "account/logout": "LogoutAccountResponse",
    "account/rateLimits/read": "GetAccountRateLimitsResponse",
    "config/batchWrite": "ConfigWriteResponse",
    "config/mcpServer/reload": "McpServerRefreshResponse",
    "config/value/write": "ConfigWriteResponse",
    "configRequirements/read": "ConfigRequirementsReadResponse",
}
# Codex answers these too, but its schema leaves them out.
UNDESCRIBED = {"getAuthStatus", "getConversationSummary", "gitDiffToRemote"}


def check(validator, value, name):
    error = best_match(validator.iter_errors(value))
    assert not error, f"{name} breaks the schema at {error.json_path}: {error.message[:500]}"


def exchanges(record):
    """Each message that we sent, with the method that it has or answers."""
    sent, received = lines(record / "sent"), lines(record / "received")
    asked = {message["id"]: message["method"] for message in received if {"id", "method"} <= {*message}}
    return [(message.get("method") or asked[message["id"]], message) for message in sent]


class AppServer:
    def __init__(self, folder):
        command = [TOOLS / "codex", "app-server", "generate-json-schema", "--experimental", "--out", folder / "schema"]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"CODEX_HOME": str(folder)})
        self.files = {path.stem: path for path in folder.glob("schema/**/*.json")}
        self.requests = self.forms("ClientRequest")
        self.ours = self.forms("ServerNotification") | self.forms("ServerRequest")

    def forms(self, name):
        whole = load(self.files[name])
        definitions = {"definitions": whole["definitions"]}
        return {form["properties"]["method"]["enum"][0]: form | definitions for form in whole["oneOf"]}

    def response(self, method):
        params = self.requests[method]["properties"].get("params", {}).get("$ref", "")
        return RESPONSES.get(method) or params.rpartition("/")[2].removesuffix("Params") + "Response"

    def check(self, record):
        for method, message in exchanges(record):
            check(Draft7Validator(load(self.files["JSONRPCMessage"])), message, method)
            if "method" in message:
                check(Draft7Validator(self.ours[method]), message, method)
            elif "result" in message and method not in UNDESCRIBED:
                check(Draft7Validator(load(self.files[self.response(method)])), message["result"], method)


def check_acp(record):
    definitions = load(ROOT / "node_modules/@agentclientprotocol/sdk/schema/schema.json")["$defs"]
    for method, message in exchanges(record):
        part = next(part for part in ("params", "result", "error") if part in message)
        names = (name for name, definition in definitions.items() if definition.get("x-method") == method)
        names = (name for name in names if name.endswith("Response") == (part == "result"))
        (name,) = ["Error"] if part == "error" else names
        check(Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions}), message[part], method)


def check_exec(events):
    """The TypeScript SDK has typings and no schema, so the compiler is the validator."""
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        source = Path(folder) / "events.ts"
        typed = f"export const events: import('@openai/codex-sdk').ThreadEvent[] = {json.dumps(events, indent=1)};"
        source.write_text(typed)
        options = ["--ignoreConfig", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext"]
        done = subprocess.run([TOOLS / "tsc", *options, source], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + typed


@cache
def load(path):
    return json.loads(path.read_text())
