"""Output items and stream events of the Responses API."""

import itertools
import json
from typing import Any

Json = dict[str, Any]

_serials = itertools.count(1)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{next(_serials)}"


def _event(kind: str, **fields: object) -> bytes:
    name = f"response.{kind}"
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()


def message(text: str) -> Json:
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": content}


def call(name: str, **arguments: object) -> Json:
    ids = {"id": _new_id("fc"), "call_id": _new_id("call")}
    return {"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)}


def created() -> bytes:
    return _event("created", response={"id": _new_id("resp"), "status": "in_progress"})


def added(item: Json, index: int = 0) -> bytes:
    empty = {**item, "content": []} if item["type"] == "message" else item
    return _event("output_item.added", output_index=index, item=empty)


def delta(item: Json, text: str) -> bytes:
    return _event("output_text.delta", item_id=item["id"], output_index=0, content_index=0, delta=text)


def done(item: Json, index: int = 0) -> bytes:
    return _event("output_item.done", output_index=index, item=item)


def whole(*items: Json) -> bytes:
    return b"".join(added(item, index) + done(item, index) for index, item in enumerate(items))


def completed(input_tokens: int) -> bytes:
    usage = {"input_tokens": input_tokens, "output_tokens": 20, "total_tokens": input_tokens + 20}
    return _event("completed", response={"id": _new_id("resp"), "status": "completed", "usage": usage})


def failed(reason: str) -> bytes:
    return _event(
        "failed", response={"status": "failed", "error": {"code": "server_error", "message": reason}}
    )
