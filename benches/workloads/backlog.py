"""Whether throughput or memory depends on how many items wait in the broker."""

from collections.abc import Sequence
from pathlib import Path

import currier_api
from harness import BenchError, Process, Trial
from measure import W1, timed, warm_up
from peers.currier import Driver, running
from report import Figures, side_by_side

ITEMS = 3000


def work_off(peer: Driver, mock: Process, items: Sequence[str], timeout: float) -> Figures:
    """Publishes every item while the queue is paused, and times from its resumption."""
    currier_api.control("pause")
    peer.submit(items)
    if (depth := peer.queues.depth("items")) != len(items):
        raise BenchError(f"only {depth} of {len(items)} items wait in the paused queue")
    return timed(peer, mock, items, timeout, begin=lambda _: currier_api.control("resume"))


def _with_backlog(count: int, directory: Path, timeout: float) -> Figures:
    with running(directory, W1) as (peer, mock):
        warm_up(peer, [f"warm{n}" for n in range(W1.warm_up)], timeout)
        return work_off(peer, mock, [f"i{n}" for n in range(count)], timeout)


def measure(trial: Trial) -> Figures:
    count = trial.items or ITEMS
    short = _with_backlog(count, trial.directory / "short", trial.timeout)
    long = _with_backlog(10 * count, trial.directory / "long", trial.timeout)
    return {"short_items": count, **side_by_side(short=short, long=long)}
