"""A currier whose memory is capped, for the workloads that try to make it grow."""

import contextlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import http_producer
import solo
from currier_api import runs
from currier_settings import API_PORT, base_settings
from harness import MIB, BenchError, Process, program

# Caps writable memory. A cap on the address space would count what the C library only reserves.
WRAPPER = ("prlimit", f"--data={1024 * MIB}")


def say_done(_: list[solo.Message]) -> solo.Message:
    return solo.answer("Done.")


@contextlib.contextmanager
def serve(
    directory: Path,
    script: solo.Script = say_done,
    concurrency: int = 8,
    settings: Mapping[str, object] | None = None,
) -> Iterator[Process]:
    """Serves the definitions that are in `directory`."""
    all_settings = {**base_settings(concurrency), **(settings or {})}
    (directory / "currier.yaml").write_text(json.dumps(all_settings))
    with solo.mock(script):
        argv = [*WRAPPER, program("CURRIER", "currier"), "serve"]
        worker = Process("worker", argv, directory, {"RUST_LOG": "error"})
        try:
            worker.wait_ready(lambda: solo.get("/readyz"))
            yield worker
        finally:
            worker.kill()


def submit(items: Iterable[Mapping[str, object]], port: int = API_PORT) -> None:
    bodies = (json.dumps(item, separators=(",", ":")).encode() for item in items)
    http_producer.send(port, (http_producer.post("/v1/queues/items/items", body) for body in bodies))


def wait_for(worker: Process, status: str, count: int, timeout: float) -> None:
    """Waits until that many runs have the status, for as long as anything changes."""
    last: dict[str, int] = {}
    deadline = 0.0
    while (now := runs())[status] < count:
        worker.check_alive()
        if now != last:
            last = now
            deadline = time.monotonic() + timeout
        if time.monotonic() > deadline:
            raise BenchError(f"{count} runs were to be {status}: {now}")
        time.sleep(0.05)
