"""What workloads ask of a running daemon."""

import json
import time

from currier_settings import API_PORT
from harness import BenchError, request


def runs() -> dict[str, int]:
    """How many stored runs have each status, and as `depth` how many items are not yet runs."""
    queue = json.loads(request(API_PORT, "GET", "/v1/queues"))["queues"][0]
    return {**queue["runs"], "depth": queue["depth"] or 0}


def settle(timeout: float) -> int:
    """Waits until no work is left, and returns how many completed runs are stored."""
    deadline = time.monotonic() + timeout
    while any((now := runs())[state] for state in ("depth", "queued", "running", "waiting")):
        if time.monotonic() > deadline:
            raise BenchError(f"work is left after {timeout:g} s: {now}")
        time.sleep(0.05)
    if now["dead"]:
        raise BenchError(f"{now['dead']} runs died")
    return now["completed"]


def control(action: str) -> None:
    request(API_PORT, "POST", f"/v1/queues/items/{action}", {})
