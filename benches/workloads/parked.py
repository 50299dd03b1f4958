"""What 10,000 runs that wait for approval add to the daemon's memory.

The store's page cache is bounded, and fills under any load. So as many runs complete first, and the
figure is what the parked ones add to that.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import solo
from harness import BenchError, Trial
from report import Figures

RUNS = 10_000
PRODUCERS = 16


def script(messages: list[solo.Message]) -> solo.Message:
    if messages[-1]["content"] == "Park.":
        return solo.call("call_1", "lookup", {})
    return solo.answer("Done.")


def fill(text: str, status: str, timeout: float) -> None:
    def submit(number: int) -> None:
        item = {"id": f"{status}-{number}", "hide": {"text": text}}
        solo.send("POST", "/v1/queues/items/items", [json.dumps(item).encode()], timeout)

    with ThreadPoolExecutor(PRODUCERS) as producers:
        list(producers.map(submit, range(RUNS)))
    deadline = time.monotonic() + timeout
    while json.loads(solo.get("/v1/queues"))["queues"][0]["runs"][status] < RUNS:
        if time.monotonic() > deadline:
            raise BenchError(f"the runs were not {status} in {timeout:g} s")
        time.sleep(0.2)


def measure(trial: Trial) -> Figures:
    with solo.serve(trial.directory, "", script, needs_approval=True) as worker:
        idle = worker.pss_mib()
        fill("Answer.", "completed", trial.timeout)
        before = worker.pss_mib()
        fill("Park.", "parked", trial.timeout)
        after = worker.pss_mib()
        return {
            "idle_mib": idle,
            "before_mib": before,
            "after_mib": after,
            "added_mib": after - before,
        }
