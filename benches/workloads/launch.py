"""What confinement adds to one launch of a command tool.

One run calls /bin/true many times, in replies of 100 calls. Secrets lie where the package has them,
so that the same large folders get a rule for each entry. `plain` has no secret outside its project.
In `changing`, a folder gets a new file all the time, so that no launch reuses the last one's rules.
"""

import json
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from currier_settings import base_settings, write_definitions
from harness import BenchError, Process, Trial, program
from report import Figures
from solo import Message, answer, call, complete, get, mock

LAUNCHES = 1000
CALLS_IN_A_REPLY = 100
ROUNDS = 3
# Hiding a file in a folder makes a rule for each of the folder's entries.
SECRETS = ["/etc/shells", "/var/lib/dpkg/arch-native"]
SANDBOXES: dict[str, dict[str, object]] = {
    "off": {"sandbox": False},
    "plain": {},
    "usual": {},
    "changing": {},
    "list_offline": {"sandbox": {"read": [], "network": False}},
}


@contextmanager
def _changing(directory: Path) -> Iterator[None]:
    """Rules are never reused within 50 ms of a change."""
    done = threading.Event()

    def change() -> None:
        while not done.wait(0.02):
            if directory.is_dir():
                (directory / "passing").touch()
                (directory / "passing").unlink()

    thread = threading.Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _ms_per_launch(
    directory: Path, keys: dict[str, object], secrets: list[str], trial: Trial
) -> float:
    launches = trial.items or LAUNCHES

    def script(messages: list[Message]) -> Message:
        done = sum(message["role"] == "tool" for message in messages)
        numbers = range(done, min(done + CALLS_IN_A_REPLY, launches))
        calls = [call(f"c{n}", "nothing", {"n": n})["tool_calls"][0] for n in numbers]
        return {"role": "assistant", "tool_calls": calls} if calls else answer("Done.")

    present = [path for path in secrets if Path(path).is_file()]
    env = {f"SECRET_{n}": "{{file:" + path + "}}" for n, path in enumerate(present)}
    tool = {"name": "nothing", "command": {"program": "/bin/true", "env": env, **keys}}
    agent_keys = "tool_rounds: 1000\ncontext_window: 1000000"
    write_definitions(directory, "You are a benchmark agent.", [tool], {}, agent_keys)
    (directory / "currier.yaml").write_text(json.dumps(base_settings(1)))
    with mock(script):
        worker = Process("worker", [program("CURRIER", "currier"), "serve"], directory, {})
        try:
            worker.wait_ready(lambda: get("/readyz"))
            start = time.monotonic()
            run = complete(worker, {"id": "one", "hide": {"text": "Go."}}, trial.timeout)
            seconds = time.monotonic() - start
        finally:
            worker.kill()
    if [event["outcome"] for event in run["tool_events"]] != ["ok"] * launches:
        raise BenchError("a launch failed")
    return seconds * 1000 / launches


def measure(trial: Trial) -> Figures:
    times: dict[str, list[float]] = {name: [] for name in SANDBOXES}
    for number in range(ROUNDS):
        for name, keys in SANDBOXES.items():
            directory = trial.directory / f"{name}{number}"
            secrets = [] if name == "plain" else SECRETS
            with _changing(directory) if name == "changing" else nullcontext():
                times[name].append(_ms_per_launch(directory, keys, secrets, trial))
    ms = {name: statistics.median(measured) for name, measured in times.items()}
    return {
        "unconfined_ms": ms["off"],
        "plain_adds_ms": ms["plain"] - ms["off"],
        "usual_adds_ms": ms["usual"] - ms["off"],
        "changing_adds_ms": ms["changing"] - ms["off"],
        "list_offline_adds_ms": ms["list_offline"] - ms["off"],
        "entries_in_etc": len(list(Path("/etc").iterdir())),
    }
