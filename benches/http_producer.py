"""Posts over many connections at once, for a tenth of the CPU that an HTTP library takes."""

import re
import selectors
import socket
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from harness import MAX_UNCONFIRMED, BenchError

TIMEOUT_S = 120
CONTENT_LENGTH = re.compile(rb"(?i)\ncontent-length: *(\d+)")


def post(path: str, body: bytes, headers: Mapping[str, str] | None = None) -> bytes:
    fields = {"host": "localhost", "content-type": "application/json", "content-length": len(body)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in {**fields, **(headers or {})}.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def send(port: int, posts: Iterable[bytes]) -> None:
    """Returns when every post has had a 2xx answer."""
    waiting = iter(posts)
    with selectors.DefaultSelector() as selector, ExitStack() as cleanup:
        lanes = {}
        for _, first in zip(range(MAX_UNCONFIRMED), waiting, strict=False):
            lane = cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
            lane.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            lane.sendall(first)
            selector.register(lane, selectors.EVENT_READ, lane)
            lanes[lane] = b""
        while lanes:
            if not (ready := selector.select(TIMEOUT_S)):
                raise BenchError(f"port {port} did not answer in {TIMEOUT_S} s")
            for key, _ in ready:
                lane = key.data
                if not (chunk := lane.recv(65536)):
                    raise BenchError(f"port {port} closed a connection")
                lanes[lane] += chunk
                if not _is_whole(lanes[lane]):
                    continue
                if following := next(waiting, None):
                    lanes[lane] = b""
                    lane.sendall(following)
                else:
                    selector.unregister(lane)
                    del lanes[lane]


def _is_whole(answer: bytes) -> bool:
    head, blank, body = answer.partition(b"\r\n\r\n")
    if not blank:
        return False
    if not head.startswith(b"HTTP/1.1 2") or not (length := CONTENT_LENGTH.search(head)):
        raise BenchError(f"a post was answered with {answer!r}")
    return len(body) >= int(length[1])
