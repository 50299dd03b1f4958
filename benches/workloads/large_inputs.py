"""The memory that awkward and large inputs take, each on a fresh daemon under a cap."""

import json
import subprocess
import sys
import time
from pathlib import Path

import capped
import solo
from currier_settings import write_definitions
from harness import HERE, MIB, BenchError, Trial, program
from report import Figures

PROMPT = "You are a benchmark agent."
IDLE_S = 10


def _call_work_once(messages: list[solo.Message]) -> solo.Message:
    return solo.answer("Done.") if messages[-1]["role"] == "tool" else solo.call("c", "work", {})


def _submit_texts(count: int) -> None:
    capped.submit({"id": f"i{number}", "hide": {"text": "Go."}} for number in range(count))


def _expect_good_calls() -> None:
    for run in json.loads(solo.get("/v1/runs"))["runs"]:
        if [event["outcome"] for event in run["tool_events"]] != ["ok"]:
            raise BenchError(f"a call failed: {run['tool_events']}")


def _schema(directory: Path, timeout: float) -> Figures:
    branches = [
        {"type": "object", "properties": {"a": {"$ref": "#"}, "op": {"const": op}}}
        for op in ("neg", "abs", "not")
    ]
    keys = f"output_schema: {json.dumps({'oneOf': branches})}"
    write_definitions(directory, PROMPT, [], {}, keys)
    miss = '{"a":' * 45 + '{"op":"x"}' + "}" * 45
    with capped.serve(directory, lambda _: solo.answer(miss)) as worker:
        start = time.monotonic()
        _submit_texts(1)
        capped.wait_for(worker, "dead", 1, timeout)
        seconds = time.monotonic() - start
        if b"invalid_output" not in solo.get("/v1/dead-letters"):
            raise BenchError("the run died of something else")
        return {"schema_mib": worker.own_peak_rss_mib(), "schema_s": seconds}


def _payloads(directory: Path, timeout: float) -> Figures:
    route = {"queue": "out", "when": "payload.rows | length > 5"}
    write_definitions(directory, "{{ customer }} has {{ rows | length }}.", [], {"output": route})
    rows = [{"id": number, "sku": "a", "qty": 1} for number in range(449_500)]
    payload = {"customer": "Acme", "rows": rows}
    with capped.serve(directory) as worker:
        start = time.monotonic()
        capped.submit({"id": f"i{n}", "hide": {"text": "Go."}, "payload": payload} for n in range(8))
        capped.wait_for(worker, "completed", 8, timeout)
        return {
            "payload_mib": len(json.dumps(payload, separators=(",", ":"))) / MIB,
            "payloads_mib": worker.own_peak_rss_mib(),
            "payloads_s": time.monotonic() - start,
        }


def _results(directory: Path, timeout: float) -> Figures:
    script = "echo $$; yes a line of text | head -c 20000000"
    tool = {"name": "work", "command": {"program": "/bin/sh", "args": ["-c", script]}}
    write_definitions(directory, PROMPT, [tool], {})
    limits = {"limits": {"tool_result_bytes": "32MiB"}}
    with capped.serve(directory, _call_work_once, 64, limits) as worker:
        _submit_texts(64)
        capped.wait_for(worker, "completed", 64, timeout)
        _expect_good_calls()
        time.sleep(IDLE_S)
        return {"results_mib": worker.own_peak_rss_mib(), "results_idle_mib": worker.rss_mib()}


def _notifications(directory: Path, timeout: float, count: int) -> float:
    tool = {"name": "work", "effect": "read_only", "mcp": {"server": "noisy"}}
    write_definitions(directory, PROMPT, [tool], {})
    server = {"name": "noisy", "command": f"{sys.executable} {HERE / 'noisy_mcp.py'} {count}"}
    (directory / "mcp-servers.yaml").write_text(json.dumps({"servers": [server]}))
    with capped.serve(directory, _call_work_once) as worker:
        _submit_texts(8)
        capped.wait_for(worker, "completed", 8, timeout)
        _expect_good_calls()
        return worker.own_peak_rss_mib()


def _command(directory: Path, arguments: list[str]) -> tuple[str, float, float]:
    """Runs currier under the cap, and gives its errors, its seconds and its peak in MiB."""
    start = time.monotonic()
    peak_kib = 0
    with subprocess.Popen(
        [*capped.WRAPPER, program("CURRIER", "currier"), *arguments],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as child:
        while child.poll() is None:
            for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak_kib = int(line.split()[1])
            time.sleep(0.005)
        return child.communicate()[1], time.monotonic() - start, peak_kib / 1024


def _files(directory: Path) -> Figures:
    write_definitions(directory, PROMPT, [], {})
    with capped.serve(directory):
        solo.send("POST", "/v1/queues/items/pause", [b"{}"], 10)
        with (directory / "items.jsonl").open("w") as lines:
            for number in range(25_000):
                print(json.dumps({"id": f"i{number}", "hide": {"text": "x" * 20_000}}), file=lines)
        errors, _, jsonl_mib = _command(directory, ["submit", "items", "--jsonl", "items.jsonl"])
        if errors:
            raise BenchError(errors)
    with (directory / "huge").open("wb") as huge:
        huge.truncate(4096 * MIB)
    settings = json.loads((directory / "currier.yaml").read_text())
    settings["providers"]["default"]["api_key"] = "{{file:huge}}"
    (directory / "currier.yaml").write_text(json.dumps(settings))
    errors, refusal_s, _ = _command(directory, ["serve"])
    if "huge" not in errors:
        raise BenchError(f"the file was not refused: {errors}")
    return {"jsonl_mib": jsonl_mib, "huge_file_refusal_s": refusal_s}


def measure(trial: Trial) -> Figures:
    folder = trial.directory
    return {
        **_schema(folder / "schema", trial.timeout),
        **_payloads(folder / "payloads", trial.timeout),
        **_results(folder / "results", trial.timeout),
        "quiet_mcp_mib": _notifications(folder / "quiet", trial.timeout, 0),
        "noisy_mcp_mib": _notifications(folder / "noisy", trial.timeout, 200_000),
        **_files(folder / "files"),
    }
