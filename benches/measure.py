"""The two measurements: a timed batch, and recovery from SIGKILL."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil

from harness import MOCK_PORT, BenchError, Peer, Process, Workload, mock_stats, request
from report import Figures

W1 = Workload(items=None, concurrency=64, warm_up=200)


def wait_until(peer: Peer, condition: Callable[[], bool], deadline: float, poll: float) -> bool:
    while not condition():
        for process in peer.processes:
            process.check_alive()
        if time.monotonic() > deadline:
            return False
        time.sleep(poll)
    return True


def wait_done(peer: Peer, count: int, earlier: int, timeout: float) -> None:
    """Watches the mock first, since asking the peer would cost it CPU."""
    finished = 0

    def progressed() -> bool:
        nonlocal finished
        before, finished = finished, mock_stats(once_finished=count)["finished"]
        return finished > before

    while finished < count and wait_until(peer, progressed, time.monotonic() + timeout, 0):
        pass
    deadline = time.monotonic() + timeout
    if finished < count or not wait_until(
        peer, lambda: peer.done() - earlier >= count, deadline, 0.01
    ):
        raise BenchError(
            f"{peer.done() - earlier} of {count} items finished, and then none for {timeout:g} s; "
            f"the mock saw {mock_stats()}"
        )


def warm_up(peer: Peer, items: Sequence[str], timeout: float) -> None:
    request(MOCK_PORT, "POST", "/reset")
    earlier = peer.done()
    peer.submit(items)
    wait_done(peer, len(items), earlier, timeout)
    request(MOCK_PORT, "POST", "/reset")


def cpu_seconds(peer: Peer, mock: Process) -> Figures:
    machine = psutil.cpu_times()
    return {
        "worker": sum(process.cpu() for process in peer.with_role("worker")),
        "server": sum(process.cpu() for process in peer.with_role("server")),
        "database": sum(process.cpu() for process in peer.with_role("database")),
        "mock": mock.cpu(),
        "harness": sum(os.times()[:4]),
        "machine": machine.user + machine.nice + machine.system + machine.irq + machine.softirq,
        "stolen": machine.steal,
    }


def sample_peaks(peer: Peer, stop: threading.Event) -> Figures:
    pss, descriptors, last = 0.0, 0, False
    while not last:
        last = stop.wait(1)
        pss = max(pss, sum(process.pss_mib() for process in peer.processes))
        descriptors = max(descriptors, *(each.descriptors() for each in peer.with_role("worker")))
    return {"total_pss_mib": pss, "worker_descriptors": descriptors}


def timed(
    peer: Peer,
    mock: Process,
    items: Sequence[str],
    timeout: float,
    begin: Callable[[Sequence[str]], None] | None = None,
) -> Figures:
    """From `begin` until the last result is durable. By default it submits, so intake counts."""
    stop, earlier, counted = threading.Event(), peer.done(), peer.counters()
    with ThreadPoolExecutor(1) as pool:
        peaks = pool.submit(sample_peaks, peer, stop)
        try:
            before, start = cpu_seconds(peer, mock), time.monotonic()
            (begin or peer.submit)(items)
            submitted = time.monotonic() - start
            wait_done(peer, len(items), earlier, timeout)
            wall = time.monotonic() - start
            used = {key: value - before[key] for key, value in cpu_seconds(peer, mock).items()}
        finally:
            stop.set()
    stolen = used.pop("stolen")
    others = used.pop("machine") - sum(used.values())
    ms_per_item = 1000 / len(items)
    return {
        "wall_s": wall,
        "submit_s": submitted,
        "items_per_s": len(items) / wall,
        "cpu_ms_per_item": (used["worker"] + used["server"] + used["database"]) * ms_per_item,
        **{f"{role}_cpu_ms": seconds * ms_per_item for role, seconds in used.items()},
        **{
            f"{name}_per_item": (total - counted[name]) / len(items)
            for name, total in peer.counters().items()
        },
        "worker_rss_mib": sum(process.peak_rss_mib() for process in peer.with_role("worker")),
        **peaks.result(),
        "other_cores_busy": max(others, 0) / wall,
        "stolen_cores": stolen / wall,
    }


def crash(peer: Peer, items: Sequence[str], kill_at_calls: int, timeout: float) -> Figures:
    """Kills the worker in mid-batch, and times from its restart to the last result."""

    def calls() -> int:
        stats = mock_stats()
        return stats["model_calls"] + stats["tool_calls"]

    # The mock holds its answers, so that every item is accepted before the kill.
    request(MOCK_PORT, "POST", "/hold")
    peer.submit(items)
    time.sleep(2)
    request(MOCK_PORT, "POST", "/release")
    if not wait_until(peer, lambda: calls() >= kill_at_calls, time.monotonic() + timeout, 0.005):
        raise BenchError(f"only {calls()} of {kill_at_calls} calls arrived in {timeout:g} s")
    peer.kill("worker")
    calls_at_kill, start = calls(), time.monotonic()
    peer.start_worker()
    wait_done(peer, len(items), peer.workload.warm_up, timeout)
    return {"calls_at_kill": calls_at_kill, "recovery_s": time.monotonic() - start}
