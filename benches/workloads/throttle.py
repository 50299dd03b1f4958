"""How much of an unknown rate limit currier uses, and how many of its requests are refused.

The model allows 50 requests in any second, and answers 429 beyond that. No limit is configured.
"""

import json
import threading
import time
from collections import deque

import solo
from harness import BenchError, Trial
from report import Figures

PER_SECOND = 50
SECONDS = 30
CONCURRENCY = 64
# More than the allowance, so that the daemon never runs out of work.
ITEMS = PER_SECOND * (SECONDS + 5)


class Limit:
    def __init__(self) -> None:
        self.verdicts: list[tuple[float, bool]] = []
        self._passed: deque[float] = deque(maxlen=PER_SECOND)
        self._lock = threading.Lock()

    def reply(self, _: list[solo.Message]) -> solo.Message:
        with self._lock:
            now = time.monotonic()
            passes = len(self._passed) < PER_SECOND or now - self._passed[0] >= 1
            self.verdicts.append((now, passes))
            if not passes:
                raise solo.Throttled
            self._passed.append(now)
        return solo.answer("Done.")


def measure(trial: Trial) -> Figures:
    limit, filled = Limit(), threading.Event()

    def script(messages: list[solo.Message]) -> solo.Message:
        filled.wait()
        return limit.reply(messages)

    with solo.serve(trial.directory, "", script, CONCURRENCY) as worker:
        try:
            for _ in range(ITEMS):
                solo.send(
                    "POST", "/v1/queues/items/items", [b'{"hide":{"text":"Go."}}'], trial.timeout
                )
        finally:
            end = time.monotonic() + SECONDS
            filled.set()
        time.sleep(SECONDS)
        worker.check_alive()
        for run in json.loads(solo.get("/v1/runs?status=dead"))["runs"]:
            raise BenchError(f"a run died: {run['detail']}")
    verdicts = [passed for at, passed in limit.verdicts if at < end]
    return {
        "requests": len(verdicts),
        "allowance_used_percent": 100 * sum(verdicts) / (PER_SECOND * SECONDS),
        "refused_percent": 100 * verdicts.count(False) / len(verdicts),
    }
