"""One currier on embedded queues, with a model that a workload scripts in Python."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from currier_settings import API_PORT, base_settings, write_definitions
from harness import MOCK_PORT, MOCK_URL, BenchError, Process, program, request

TOOL_RESULT = b"r" * 1024

Message = dict[str, Any]
Script = Callable[[list[Message]], Message]


class Throttled(Exception):
    """Raised by a script to answer 429."""


def answer(text: str) -> Message:
    return {"role": "assistant", "content": text}


def call(call_id: str, tool: str, arguments: Mapping[str, object]) -> Message:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {
        "role": "assistant",
        "tool_calls": [{"id": call_id, "type": "function", "function": function}],
    }


@contextlib.contextmanager
def mock(script: Script) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = TOOL_RESULT
            if self.path != "/tool":
                try:
                    choice = {"message": script(body["messages"]), "finish_reason": "stop"}
                except Throttled:
                    self.send_response_only(429)
                    self.send_header("retry-after", "1")
                    self.send_header("content-length", "0")
                    self.end_headers()
                    return
                reply = json.dumps({"choices": [choice]}).encode()
            self.send_response_only(200)
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", MOCK_PORT), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def send(method: str, path: str, body: Iterable[bytes], timeout: float) -> None:
    with contextlib.closing(HTTPConnection("127.0.0.1", API_PORT, timeout=timeout)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        if response.status >= 300:
            raise BenchError(f"{method} {path} answered {response.status}: {response.read()!r}")


def get(path: str) -> bytes:
    return request(API_PORT, "GET", path)


def write_project(directory: Path, agent_keys: str, concurrency: int, needs_approval: bool) -> None:
    lookup = {
        "name": "lookup",
        "effect": "idempotent",
        "approval": needs_approval,
        "http": {"method": "POST", "url": f"{MOCK_URL}/tool"},
    }
    write_definitions(directory, "You are a benchmark agent.", [lookup], {}, agent_keys)
    (directory / "currier.yaml").write_text(json.dumps(base_settings(concurrency)))


@contextlib.contextmanager
def serve(
    directory: Path,
    agent_keys: str,
    script: Script,
    concurrency: int = 4,
    needs_approval: bool = False,
) -> Iterator[Process]:
    write_project(directory, agent_keys, concurrency, needs_approval)
    with mock(script):
        argv = [program("CURRIER", "currier"), "serve"]
        worker = Process("worker", argv, directory, {"RUST_LOG": "warn"})
        try:
            worker.wait_ready(lambda: get("/readyz"))
            yield worker
        finally:
            worker.kill()


def complete(worker: Process, item: Mapping[str, object], timeout: float) -> dict[str, Any]:
    """Runs the item to its end, and returns the run's record."""
    send("POST", "/v1/queues/items/items", [json.dumps(item).encode()], timeout)
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        worker.check_alive()
        # Asking by status spares the daemon from folding a long journal for each poll.
        for run in json.loads(get("/v1/runs?status=dead"))["runs"]:
            raise BenchError(f"the run died: {run['detail']}")
        for run in json.loads(get("/v1/runs?status=completed"))["runs"]:
            return dict(run)
        time.sleep(0.05)
    raise BenchError(f"the run did not end in {timeout:g} s")
