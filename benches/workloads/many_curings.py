"""The time until a daemon is ready with many new curings, each of which has three quorum queues."""

import json
import time
from pathlib import Path

import capped
from currier_settings import API_PORT
from harness import Trial, Workload, request
from peers.currier import running
from report import Figures

WORKLOAD = Workload(items=None, concurrency=4)


def _add_curings(directory: Path, count: int) -> None:
    for number in range(count):
        name = f"new{number}"
        curing = {"name": name, "agent": "bench", "queue": name, "output": {"queue": f"{name}-out"}}
        (directory / "definitions" / f"{name}.curing.yaml").write_text(json.dumps(curing))


def _reload_s(directory: Path, count: int) -> float:
    with running(directory, WORKLOAD, wrapper=capped.WRAPPER) as (peer, _):
        _add_curings(directory, count)
        start = time.monotonic()
        request(API_PORT, "POST", "/v1/reload", {})
        peer.worker.wait_ready(lambda: request(API_PORT, "GET", "/readyz"))
        seconds = time.monotonic() - start
        # The broker refuses this for a queue that is missing.
        for number in range(count):
            for suffix in ("", "-dlq", "-out"):
                peer.queues.depth(f"new{number}{suffix}")
        return seconds


def _start_s(directory: Path, count: int) -> Figures:
    with running(directory, WORKLOAD, wrapper=capped.WRAPPER) as (peer, _):
        _add_curings(directory, count)
        figures = {}
        for name in ("first_start_s", "restart_s"):
            peer.stop_worker()
            start = time.monotonic()
            peer.start_worker()
            figures[name] = time.monotonic() - start
        return figures


def measure(trial: Trial) -> Figures:
    return {
        "reload_100_s": _reload_s(trial.directory / "100", 100),
        "reload_300_s": _reload_s(trial.directory / "300", 300),
        **_start_s(trial.directory / "start", 300),
    }
