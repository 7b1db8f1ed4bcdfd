"""The other side of the comparison: the least that can be called an agent."""

import json
import time
import urllib.request
from typing import Any

from rig import Attempt, Rig
from server import HTTP, MODEL

INSTRUCTIONS = "You are a coding agent: use the shell tool to do what the user asks, then answer briefly."
SHELL = {
    "type": "function",
    "name": "shell",
    "description": "Run a shell command and get its output.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}
MAX_OUTPUT_CHARACTERS = 2500


def turn(rig: Rig, prompt: str) -> Attempt:
    """Asks the model until it makes no call, within the time that Threadkeep gets too."""
    attempt = Attempt()
    history: list[dict[str, Any]] = [{"type": "message", "role": "user", "content": prompt}]
    deadline = time.monotonic() + rig.timeout
    while (seconds_left := deadline - time.monotonic()) > 0:
        try:
            reply = ask(rig.base_url, history, seconds_left)
        except OSError as error:
            attempt.failure = str(error)
            return attempt
        for kind in "input_tokens", "output_tokens":
            attempt.usage[kind] = attempt.usage.get(kind, 0) + reply.get("usage", {}).get(kind, 0)
        output = reply.get("output") or []
        history += output
        calls = [item for item in output if item["type"] == "function_call"]
        if not calls:
            messages = [item for item in output if item["type"] == "message"]
            attempt.answer = "".join(part["text"] for message in messages for part in message["content"])
            return attempt
        for call in calls:
            result = run_call(rig, call["arguments"], attempt)
            history.append({"type": "function_call_output", "call_id": call["call_id"], "output": result})
    attempt.failure = "timed out"
    return attempt


def ask(base_url: str, history: list[dict[str, Any]], timeout: float) -> dict[str, Any]:
    body = {"model": MODEL, "instructions": INSTRUCTIONS, "tools": [SHELL], "input": history}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{base_url}/responses", json.dumps(body).encode(), headers)
    with HTTP.open(request, timeout=timeout) as response:
        reply: dict[str, Any] = json.load(response)
    return reply


def run_call(rig: Rig, arguments: str, attempt: Attempt) -> str:
    try:
        command = str(json.loads(arguments)["command"])
    except (ValueError, KeyError, TypeError):
        return "The call needs a `command`."
    attempt.calls.append(command)
    code, output = rig.confined(command)
    return output[:MAX_OUTPUT_CHARACTERS] or f"Exit code: {code}"
