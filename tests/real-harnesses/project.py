"""A project folder with one agent on a harness, and its daemon."""

import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fake_messages import Json

KEY = "made-up-key-0123456789"
DEADLINE_SECONDS = 240

T = TypeVar("T")


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while time.monotonic() < deadline:
        if found := probe():
            return found
        time.sleep(0.2)
    raise AssertionError(f"gave up waiting for {what}")


def runner_settings(runner: str, url: str) -> Json:
    if runner == "claude":
        return {"model": "m1", "env": {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}}
    provider = {
        "npm": "@ai-sdk/anthropic",
        "options": {"baseURL": f"{url}/v1", "apiKey": "{env:FAKE_KEY}"},
        "models": {"m1": {"limit": {"context": 1_000_000, "output": 4096}}},
    }
    config = {"enabled_providers": ["fake"], "provider": {"fake": provider}}
    return {"model": "fake/m1", "env": {"FAKE_KEY": KEY}, "config": config}


class Project:
    def __init__(self, folder: Path, runner: str, url: str) -> None:
        self.folder, self.address = folder, ""
        self.daemon: subprocess.Popen[bytes] | None = None
        self.settings: Json = {
            "api": {"listen": "127.0.0.1:0"},
            "log": {"format": "json"},
            "runners": {runner: runner_settings(runner, url) | {"retry_delay": "1s"}},
        }
        (folder / "triage.curing.yaml").write_text("name: triage\nagent: triage\nqueue: tickets\n")
        self.runner = runner

    def start(self, tools: str, turns: str = "", more: Json | None = None, keys: str = "") -> None:
        (self.folder / "currier.yaml").write_text(json.dumps(self.settings | (more or {})))
        keys = f"name: triage\nrunner: {self.runner}\ntools: [{tools}]\n{keys}"
        (self.folder / "triage.agent.md").write_text(
            f"---\n{keys}\n---\nYou sort tickets.\n{turns}"
        )
        log = self.folder / "log"
        with log.open("w") as stderr:
            self.daemon = subprocess.Popen(
                [os.environ["CURRIER"], "serve"],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"]},
                stderr=stderr,
            )

        def address() -> str | None:
            assert self.daemon and self.daemon.poll() is None, log.read_text()
            lines = (json.loads(line) for line in log.read_text().split("\n")[:-1])
            return next((one["address"] for one in lines if one["message"] == "listening"), None)

        self.address = eventually("the daemon to listen", address)

    def kill(self) -> None:
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()

    def ask(self, path: str, body: Json | None = None) -> str:
        data = json.dumps(body).encode() if body else None
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(f"http://{self.address}{path}", data, headers)
        with urllib.request.urlopen(request, timeout=DEADLINE_SECONDS) as response:
            return str(response.read().decode())

    def submit(self, text: str) -> None:
        self.ask("/v1/queues/tickets/items", {"id": "t-1", "hide": {"text": text}})

    def wait_for(self, status: str) -> Any:
        """The one run, once it has this status. A dead one ends the wait at once."""

        def found() -> Any:
            for run in json.loads(self.ask("/v1/runs"))["runs"]:
                assert run["status"] != "dead", (run["receipts"], self.transcript(run)[-2000:])
                if run["status"] == status:
                    return run
            return None

        return eventually(f"the run to be {status}", found)

    def transcript(self, run: Json) -> str:
        return self.ask(f"/v1/runs/{run['run_id']}/transcript")

    def events(self, run: Json) -> Any:
        return json.loads(self.ask(f"/v1/runs/{run['run_id']}/events"))["events"]

    def outcomes(self, run: Json) -> list[str]:
        """How each launch ended."""
        events = self.events(run)
        ends = (event["outcome"] for event in events if event["type"] == "runner_ended")
        return [end if isinstance(end, str) else next(iter(end)) for end in ends]
