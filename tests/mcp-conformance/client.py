"""The client that the conformance suite runs: a user who signs in when told to, and a model that tries everything."""

import json
import os
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "clients"))
from rpc import Rpc, RpcError  # noqa: E402
from world import BINARY, World, call  # noqa: E402

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
# The address that the suite expects. Nothing fetches it.
CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json"
EXAMPLES = {"string": "plum", "number": 2, "integer": 2, "boolean": True}
MAX_SIGN_INS = 2


def settings(url):
    oauth = {"client_metadata_url": CLIENT_METADATA_URL}
    oauth |= {key: CONTEXT[key] for key in ("client_id", "client_secret") if key in CONTEXT}
    server = {"url": url, "default_tools_approval_mode": "approve", "startup_timeout_sec": 20}
    server |= {f"oauth.{key}": value for key, value in oauth.items()}
    return [word for key, value in server.items() for word in ("-c", f"mcp_servers.s.{key}={json.dumps(value)}")]


def sign_in(client):
    login = client.call("mcpServer/oauth/login", name="s")
    # The suite's authorization page sends the browser straight back.
    with suppress(OSError):
        urllib.request.urlopen(login["authorizationUrl"])
    ended = client.wait("mcpServer/oauthLogin/completed")
    if not ended["success"]:
        raise RpcError(ended["error"])


def steps(server):
    calls = CONTEXT.get("toolCalls") or [
        {"name": name, "arguments": example(tool["inputSchema"], server)} for name, tool in server["tools"].items()
    ]
    reads = [call("read_mcp_resource", server="s", uri=resource["uri"]) for resource in server["resources"]]
    return [{"reply": [{"call": {"name": "call_mcp_tool", "arguments": one}}]} for one in calls] + reads


def example(schema, server):
    properties = schema.get("properties", {})
    if "schema" in properties:
        # This tool wants to be shown the schema of the other one as it arrived.
        return {
            "schema": next(tool["inputSchema"] for tool in server["tools"].values() if tool["inputSchema"] != schema)
        }
    return {name: EXAMPLES.get(properties[name].get("type")) for name in schema.get("required", [])}


def fill_in(question):
    schema = question.get("requestedSchema") or {}
    fields = {name: field for name, field in schema.get("properties", {}).items() if "default" not in field}
    return {"action": "accept", "content": {name: EXAMPLES.get(field.get("type")) for name, field in fields.items()}}


def use(world, client):
    """Returns whether the server wants a sign-in."""
    (server,) = client.call("mcpServerStatus/list")["data"]
    if server["authStatus"] == "notLoggedIn":
        return True
    if server["toolsError"]:
        raise RpcError(server["toolsError"])
    world.script(*steps(server))
    thread = client.call("thread/start")["thread"]["id"]
    client.turn(thread, "Try everything")
    items = json.dumps(client.turns(thread))
    print(items)
    for prompt in client.call("mcpServer/prompt/list", threadId=thread)["data"]:
        client.call("mcpServer/prompt/get", threadId=thread, server="s", name=prompt["name"])
    return "threadkeep mcp login" in items


def main(url):
    with tempfile.TemporaryDirectory() as root:
        world = World(Path(root).resolve())
        try:
            client = Rpc(world, BINARY, *settings(url), answer=fill_in)
            for _ in range(MAX_SIGN_INS):
                if not use(world, client):
                    return
                sign_in(client)
            use(world, client)
        finally:
            world.close()


main(sys.argv[-1])
