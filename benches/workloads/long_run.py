"""Whether storage is linear in a run's length, and a checkpoint's cost constant.

A round is one model call and one tool call, whose result is 1 KiB.
"""

import re
import time
from pathlib import Path
from typing import NamedTuple

import solo
from currier_settings import store_mib
from harness import MIB, BenchError, Trial
from report import Figures

SHORT, LONG = 200, 2000
SAMPLE_ROUNDS = 100


class Mark(NamedTuple):
    """The daemon's totals, read while the run waits for its model."""

    at: float
    commits: float
    commit_seconds: float


def mark() -> Mark:
    page = solo.get("/metrics").decode()
    totals = dict(re.findall(r"(?m)^currier_store_commit_seconds_(count|sum) (\S+)$", page))
    return Mark(time.monotonic(), float(totals["count"]), float(totals["sum"]))


def between(name: str, first: Mark, last: Mark) -> Figures:
    commit_s = (last.commit_seconds - first.commit_seconds) / (last.commits - first.commits)
    return {
        f"{name}_commit_ms": commit_s * 1000,
        f"{name}_round_ms": (last.at - first.at) / SAMPLE_ROUNDS * 1000,
    }


def run_of(rounds: int, directory: Path, timeout: float) -> Figures:
    marks: dict[int, Mark] = {}

    def script(messages: list[solo.Message]) -> solo.Message:
        # Old rounds leave the view, so the newest call's id carries the count.
        done = int(messages[-1].get("tool_call_id", "call_0").removeprefix("call_"))
        if done in (0, SAMPLE_ROUNDS, rounds - SAMPLE_ROUNDS, rounds):
            marks[done] = mark()
        if done == rounds:
            return solo.answer("Done.")
        return solo.call(f"call_{done + 1}", "lookup", {"round": done})

    with solo.serve(directory, f"tool_rounds: {rounds + 1}", script) as worker:
        run = solo.complete(worker, {"hide": {"text": "Go."}}, timeout)
        if [event["outcome"] for event in run["tool_events"]] != ["ok"] * rounds:
            raise BenchError(f"the run did not make {rounds} successful calls")
        journal = solo.get(f"/v1/runs/{run['run_id']}/events")
        # A stop moves the latest commits from the log into the file that is measured.
        worker.stop()
        return {
            "journal_mib": len(journal) / MIB,
            "store_mib": store_mib(directory),
            **between("early", marks[0], marks[SAMPLE_ROUNDS]),
            **between("late", marks[rounds - SAMPLE_ROUNDS], marks[rounds]),
        }


def measure(trial: Trial) -> Figures:
    short = run_of(SHORT, trial.directory / "short", trial.timeout)
    long = run_of(LONG, trial.directory / "long", trial.timeout)
    return {
        **{f"{key}_{SHORT}": value for key, value in short.items()},
        **{f"{key}_{LONG}": value for key, value in long.items()},
        "journal_ratio": long["journal_mib"] / short["journal_mib"],
        "store_ratio": long["store_mib"] / short["store_mib"],
        "commit_ratio": long["late_commit_ms"] / short["late_commit_ms"],
    }
