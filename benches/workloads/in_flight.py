"""The memory of 10,000 runs in flight. The mock answers none until they have all called it."""

import resource
import time
from collections.abc import Sequence

from harness import MOCK_PORT, BenchError, Trial, Workload, mock_stats, request
from measure import timed, wait_until
from peers.currier import running
from report import Figures

RUNS = 10_000
SPARE_DESCRIPTORS = 100


def measure(trial: Trial) -> Figures:
    count = trial.items or RUNS
    # The daemon gets fewer than the mock, which holds the other end of each socket.
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS
    if limit < count + SPARE_DESCRIPTORS:
        raise BenchError(f"{count} runs need more than {limit} descriptors: raise `ulimit -Hn`")
    workload = Workload(items=count, concurrency=count, model_ms=1000)
    held: Figures = {}
    with running(trial.directory, workload) as (peer, mock):
        peer.worker.limit_descriptors(limit)

        def gather(items: Sequence[str]) -> None:
            request(MOCK_PORT, "POST", "/hold")
            peer.submit(items)
            deadline = time.monotonic() + trial.timeout
            if not wait_until(peer, lambda: mock_stats()["started"] == count, deadline, 0.1):
                raise BenchError(f"only {mock_stats()['started']} of {count} runs called the model")
            held["held_rss_mib"] = peer.worker.rss_mib()
            held["held_descriptors"] = peer.worker.descriptors()
            request(MOCK_PORT, "POST", "/release")

        figures = timed(peer, mock, [f"i{n}" for n in range(count)], trial.timeout, begin=gather)
        shown = ("worker_rss_mib", "worker_descriptors", "wall_s")
        return {
            **held,
            **{key: figures[key] for key in shown},
            "descriptor_limit": limit,
            **mock_stats(),
        }
