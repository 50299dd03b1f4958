"""A fake model that speaks the streaming Messages API, which both harnesses can use."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Answer:
    text: str


@dataclass
class Shell:
    command: str


@dataclass
class Read:
    path: str


@dataclass
class Create:
    path: str
    text: str


@dataclass
class RateLimit:
    seconds: int


Reply = Answer | Shell | Read | Create | RateLimit


def has_tool_call(request: Json) -> bool:
    return '"type": "tool_use"' in json.dumps(request["messages"])


def tool_call(request: Json, reply: Shell | Read | Create) -> tuple[str, Json]:
    """In the spelling of the harness that asks."""
    is_claude = request["tools"][0]["name"][0].isupper()
    if isinstance(reply, Shell):
        return "Bash" if is_claude else "bash", {"command": reply.command, "description": "A step"}
    if isinstance(reply, Read):
        return ("Read", {"file_path": reply.path}) if is_claude else ("read", {"filePath": reply.path})
    if is_claude:
        return "Edit", {"file_path": reply.path, "old_string": "", "new_string": reply.text}
    return "write", {"filePath": reply.path, "content": reply.text}


def events(request: Json, reply: Answer | Shell | Read | Create) -> list[Json]:
    block: Json
    if isinstance(reply, Answer):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": reply.text}
    else:
        name, arguments = tool_call(request, reply)
        # claude drops a call whose id the conversation already has.
        call_id = f"toolu_{len(request['messages'])}"
        block, stop = {"type": "tool_use", "id": call_id, "name": name, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    message = {
        "id": f"msg_{len(request['messages'])}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "usage": {"input_tokens": 100, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


class FakeModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Json] = []
        self.script: Callable[[Json], Reply] = lambda _: Answer("Sorted.")
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: FakeModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        reply = self.server.script(request)
        if isinstance(reply, RateLimit):
            error = {"type": "rate_limit_error", "message": "Rate limit exceeded."}
            body = json.dumps({"type": "error", "error": error})
            self.send_response(429)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after", str(reply.seconds))
        else:
            stream = events(request, reply)
            body = "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in stream)
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
