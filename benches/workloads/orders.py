"""What a pause or a cancel through one daemon costs another that drives few runs, or many."""

import json
import time
from pathlib import Path

import capped
from currier_settings import API_PORT
from harness import MOCK_PORT, BenchError, Trial, Workload, mock_stats, request
from peers.currier import running
from report import Figures

ORDERS = 10
# Each order is seen by itself.
PAUSE_S = 0.6


def _cpu_ms_per_order(directory: Path, runs: int, timeout: float) -> float:
    workload = Workload(items=None, concurrency=runs, store="postgres")
    with running(directory, workload, wrapper=capped.WRAPPER) as (peer, _):
        driver = peer.worker
        request(MOCK_PORT, "POST", "/hold")
        peer.submit([f"i{number}" for number in range(runs)])
        deadline = time.monotonic() + timeout
        while mock_stats()["model_calls"] < runs:
            if time.monotonic() > deadline:
                raise BenchError("the runs did not all start")
            time.sleep(0.1)
        peer.start_worker()
        other = API_PORT + 1
        listed = json.loads(request(other, "GET", f"/v1/runs?limit={ORDERS // 2}"))["runs"]
        cancels = [f"/v1/runs/{run['run_id']}/cancel" for run in listed]
        cpu_before = driver.exact_cpu()
        for path in cancels + ["/v1/queues/items/pause"] * (ORDERS // 2):
            request(other, "POST", path, {})
            time.sleep(PAUSE_S)
        return (driver.exact_cpu() - cpu_before) * 1000 / ORDERS


def measure(trial: Trial) -> Figures:
    # PostgreSQL may run as another user.
    trial.directory.chmod(0o711)
    return {
        f"cpu_ms_with_{runs}_runs": _cpu_ms_per_order(trial.directory / str(runs), runs, trial.timeout)
        for runs in (10, 1000)
    }
