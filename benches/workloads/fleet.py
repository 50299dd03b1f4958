"""One daemon against four, on one RabbitMQ and one PostgreSQL.

The model is slow and each daemon has few slots, so that slots are the limit and cores are not.
Four daemons get four times the items, so start-up and the tail weigh the same on both sides.
"""

from harness import Process, Trial, Workload, mock_stats
from measure import timed, warm_up
from peers.currier import Driver, running
from report import Figures

WORKLOAD = Workload(items=None, concurrency=4, model_ms=200, store="postgres")
# Thirty for each slot, one after another: about 20 s.
ITEMS_PER_DAEMON = 120


def _with_daemons(count: int, peer: Driver, mock: Process, items: int, timeout: float) -> Figures:
    while len(peer.with_role("worker")) < count:
        peer.start_worker()
    slots = count * WORKLOAD.concurrency
    warm_up(peer, [f"warm{count}-{n}" for n in range(slots)], timeout)
    figures = timed(peer, mock, [f"i{count}-{n}" for n in range(count * items)], timeout)
    return figures | mock_stats()


def measure(trial: Trial) -> Figures:
    items = trial.items or ITEMS_PER_DAEMON
    with running(trial.directory, WORKLOAD) as (peer, mock):
        one, four = (_with_daemons(count, peer, mock, items, trial.timeout) for count in (1, 4))
    cpu_ms = four["cpu_ms_per_item"] + four["mock_cpu_ms"] + four["harness_cpu_ms"]
    return {
        "items_per_daemon": items,
        "one_daemon_items_per_s": one["items_per_s"],
        "four_daemons_items_per_s": four["items_per_s"],
        "ratio": four["items_per_s"] / one["items_per_s"],
        # The rest is of the four.
        "database_cpu_ms": four["database_cpu_ms"],
        "wal_bytes_per_item": four["wal_bytes_per_item"],
        "repeated_calls": four["repeated_model"] + four["repeated_tool"],
        "cores_busy": cpu_ms * four["items_per_s"] / 1000,
        "other_cores_busy": four["other_cores_busy"],
    }
