"""What 100,000 sleeping runs cost in memory and at a start, and how 10,000 that fall due together wake.

The store's page cache is bounded, and fills under any load. So some runs complete first, and the
figure is what the sleepers add to that.
"""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import solo
from currier_settings import base_settings, write_definitions
from harness import BenchError, Process, Trial, program
from report import Figures

SLEEPERS = 100_000
PRODUCERS = 16
STARTS = 5
DAY_S = 24 * 3600


def _script(messages: list[solo.Message]) -> solo.Message:
    """An input that is a Unix time is slept until."""
    last = messages[-1]
    if last["role"] == "user" and last["content"].isdigit():
        return solo.call("call_1", "wait", {"until": last["content"]})
    return solo.answer("Done.")


def _write_project(directory: Path) -> None:
    write_definitions(
        directory, "You are a benchmark agent.", [{"name": "wait", "sleep": True}], {}
    )
    other = {"name": "other", "agent": "bench", "queue": "other"}
    (directory / "other.curing.yaml").write_text(json.dumps(other))
    (directory / "currier.yaml").write_text(json.dumps(base_settings(PRODUCERS)))


@contextmanager
def _serving(directory: Path) -> Iterator[Process]:
    worker = Process(
        "worker", [program("CURRIER", "currier"), "serve"], directory, {"RUST_LOG": "warn"}
    )
    try:
        worker.wait_ready(lambda: solo.get("/readyz"))
        yield worker
        worker.stop()
    finally:
        worker.kill()


def _start_s(directory: Path) -> float:
    def once() -> float:
        start = time.monotonic()
        with _serving(directory):
            return time.monotonic() - start

    return statistics.median(once() for _ in range(STARTS))


def _submit(queue: str, item_id: str, text: str, timeout: float) -> None:
    item = {"id": item_id, "hide": {"text": text}}
    solo.send("POST", f"/v1/queues/{queue}/items", [json.dumps(item).encode()], timeout)


def _count(queue: str, status: str) -> int:
    queues = json.loads(solo.get("/v1/queues"))["queues"]
    return int(next(each for each in queues if each["name"] == queue)["runs"][status])


def _wait_for(queue: str, status: str, count: int, timeout: float, pause: float = 0.2) -> None:
    seen, deadline = -1, 0.0
    while (now := _count(queue, status)) < count:
        if now > seen:
            seen, deadline = now, time.monotonic() + timeout
        if time.monotonic() > deadline:
            raise BenchError(f"only {now} of {count} runs of {queue} are {status}")
        time.sleep(pause)


def _fill(text: str, status: str, count: int, timeout: float) -> None:
    before = _count("items", status)
    with ThreadPoolExecutor(PRODUCERS) as producers:
        # `map` holds a future for each of its inputs.
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            list(producers.map(lambda n: _submit("items", f"{text}-{n}", text, timeout), numbers))
    _wait_for("items", status, before + count, timeout)


def _other_item_s(timeout: float) -> float:
    """The time that one item on the other queue takes."""
    done = _count("other", "completed")
    start = time.monotonic()
    _submit("other", str(done), "Answer.", timeout)
    _wait_for("other", "completed", done + 1, timeout, pause=0.002)
    return time.monotonic() - start


def _wake_together(count: int, fill_s: float, timeout: float) -> Figures:
    due = int(time.time() + 2 * fill_s + 5)
    completed = _count("items", "completed")
    _fill(str(due), "waiting", count, timeout)
    quiet = [_other_item_s(timeout) for _ in range(20)]
    if time.time() > due:
        raise BenchError("the runs fell due before they were all asleep")
    time.sleep(due - time.time())
    busy, woken, deadline = [], 0, time.monotonic() + timeout
    while woken < count:
        busy.append(_other_item_s(timeout))
        if (now := _count("items", "completed") - completed) > woken:
            woken, deadline = now, time.monotonic() + timeout
        if time.monotonic() > deadline:
            raise BenchError(f"only {woken} of {count} runs woke")
        time.sleep(0.05)
    return {
        "woken": woken,
        "all_woken_s": time.time() - due,
        "other_quiet_ms": statistics.median(quiet) * 1000,
        "other_busy_ms": statistics.median(busy) * 1000,
        "other_worst_ms": max(busy) * 1000,
    }


def _after_retention_mib(worker: Process, trial: Trial) -> float:
    """Retention's first pass comes a minute after a start, and looks at every run."""
    time.sleep(2 * trial.seconds)
    return worker.pss_mib()


def measure(trial: Trial) -> Figures:
    sleepers = trial.items or SLEEPERS
    tenth = max(sleepers // 10, 1)
    _write_project(trial.directory)
    with solo.mock(_script):
        with _serving(trial.directory):
            _fill("First.", "completed", tenth, trial.timeout)
        start_s = _start_s(trial.directory)
        with _serving(trial.directory) as worker:
            idle = _after_retention_mib(worker, trial)
            _fill("Second.", "completed", tenth, trial.timeout)
            before = worker.pss_mib()
            start = time.monotonic()
            _fill(str(int(time.time()) + DAY_S), "waiting", sleepers, trial.timeout)
            fill_s = time.monotonic() - start
            after = worker.pss_mib()
        figures: Figures = {
            "sleepers": sleepers,
            "before_mib": before,
            "added_mib": after - before,
            "start_s": start_s,
            "start_with_sleepers_s": _start_s(trial.directory),
        }
        with _serving(trial.directory) as worker:
            figures["added_after_retention_mib"] = _after_retention_mib(worker, trial) - idle
            return figures | _wake_together(tenth, fill_s * tenth / sleepers, trial.timeout)
