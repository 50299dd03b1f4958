"""The memory that it takes to store a 200 MiB hide, and to search it to its end."""

import itertools
import re
import time

import solo
from currier_settings import store_mib
from harness import MIB, BenchError, Trial
from report import Figures

SIZE_MIB = 200
NEEDLE = "the needle"


def script(messages: list[solo.Message]) -> solo.Message:
    newest = messages[-1]
    if newest["role"] == "tool":
        return solo.answer(newest["content"])
    hide_id = re.findall(r"\[HIDE id=(\S+)", newest["content"])[0]
    return solo.call("call_1", "hide_search", {"hide_id": hide_id, "query": NEEDLE.upper()})


def measure(trial: Trial) -> Figures:
    hay = itertools.repeat(b"hay hay hay hay\n" * (MIB // 16), SIZE_MIB)
    with solo.serve(trial.directory, "reflection: false", script) as worker:
        idle, start = worker.peak_rss_mib(), time.monotonic()
        solo.send(
            "PUT", "/v1/hides/haystack", itertools.chain(hay, [NEEDLE.encode()]), trial.timeout
        )
        after_storing, stored = worker.peak_rss_mib(), time.monotonic()
        run = solo.complete(worker, {"hide_id": "haystack"}, trial.timeout)
        if NEEDLE not in run["output"]:
            raise BenchError("the search did not find the end of the hide")
        return {
            "idle_rss_mib": idle,
            "storing_rss_mib": after_storing,
            "worker_rss_mib": worker.peak_rss_mib(),
            "storing_s": stored - start,
            "searching_s": time.monotonic() - stored,
            "store_mib": store_mib(trial.directory),
        }
