"""Runs a workload, and prints one JSON line per run and one of medians per peer.

An item is a 4 KiB text, for which the agent makes three model calls and two tool calls.
The workloads `rounds` and `hide` measure currier alone, on one very long run and one large hide.
`throttle` measures it against a model with a rate limit, and `fleet` one daemon against four.
`parked` measures the memory of runs that wait for approval.
"""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import shutil
import signal
import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import fleet
import large_hide
import long_run
import measure
import parked
import peers
import throttle
from harness import BenchError, Peer, Workload, mock_stats, start_mock

WORKLOADS = {
    "w1": Workload(items=None, concurrency=64, warm_up=200),
    "w2": Workload(items=1000, concurrency=1000, model_ms=1000),
    # At 224 of the 500 calls, the first 64 items are around their fourth.
    "crash": Workload(items=100, concurrency=64, model_ms=200, tool_ms=200, kill_at_calls=224),
}
RATIOS = {
    "w1": ("items_per_s", "cpu_ms_per_item"),
    "w2": ("wall_s", "worker_rss_mib"),
    "crash": ("recovery_s",),
}
SOLO_WORKLOADS = {
    "rounds": long_run.measure,
    "hide": large_hide.measure,
    "parked": parked.measure,
    "throttle": throttle.measure,
}
MEDIANS = (
    "items_per_s",
    "worker_rss_mib",
    "cpu_ms_per_item",
    "worker_cpu_ms",
    "server_cpu_ms",
    "database_cpu_ms",
    "wal_bytes_per_item",
    "stored_bytes_per_item",
    "mock_cpu_ms",
    "harness_cpu_ms",
    "wall_s",
    "wall_to_floor",
    "recovery_s",
    "other_cores_busy",
)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def parse_arguments() -> argparse.Namespace:
    names = [module.name for module in pkgutil.iter_modules(peers.__path__)]
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("workload", choices=[*WORKLOADS, "fleet", *SOLO_WORKLOADS])
    parser.add_argument("--runs", type=positive, help="runs per peer (default: 3; fleet: 1)")
    parser.add_argument("--store", choices=["redb", "postgres"], help="for w1, w2 and crash")
    parser.add_argument("--peers", nargs="+", choices=names, default=["currier"])
    parser.add_argument("--items", type=positive, help="items per run; fleet: per daemon")
    parser.add_argument("--timeout", type=positive, default=60, help="seconds to wait for results")
    parser.add_argument("--data-dir", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data")
    args = parser.parse_args()
    if args.store and args.workload not in WORKLOADS:
        parser.error(f"{args.workload} takes no --store")
    args.runs = args.runs or (1 if args.workload == "fleet" else 3)
    return args


def driver(name: str) -> type[Peer]:
    found: type[Peer] = importlib.import_module(f"peers.{name}").Driver
    return found


def isolate() -> None:
    """Restarts in a network namespace with only loopback: no port clashes, and nothing gets out."""
    os.environ["BENCH_ISOLATED"] = "1"
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    os.execvp("unshare", ["unshare", "--net", *user, *with_loopback, sys.executable, *sys.argv])


@contextmanager
def scratch(parent: Path | None, keep: bool) -> Iterator[Path]:
    """A fresh folder, which a failed run leaves behind for its logs."""
    directory = Path(tempfile.mkdtemp(prefix="run-", dir=parent)).absolute()
    try:
        yield directory
        if not keep:
            shutil.rmtree(directory)
    finally:
        if directory.exists():
            print(f"logs and data kept in {directory}", file=sys.stderr)


def run_once(name: str, args: argparse.Namespace) -> tuple[str, measure.Figures]:
    """Returns the peer's version and the figures of one run on fresh data."""
    workload = dataclasses.replace(WORKLOADS[args.workload], store=args.store or "redb")
    with scratch(args.data_dir, args.keep) as directory, ExitStack() as cleanup:
        peer = driver(name)(directory, workload)
        cleanup.callback(peer.kill_all)
        mock = start_mock(directory, workload, cleanup)
        peer.start_server()
        peer.start_worker()

        measure.warm_up(peer, [f"warm{n}" for n in range(workload.warm_up)], args.timeout)

        items = [f"i{n}" for n in range(args.items or workload.items or peer.w1_items)]
        if workload.kill_at_calls is None:
            figures = measure.timed(peer, mock, items, args.timeout)
            if workload.floor_s:
                figures["wall_to_floor"] = figures["wall_s"] / workload.floor_s
        else:
            figures = measure.crash(peer, items, workload.kill_at_calls, args.timeout)
        return peer.version(), {"items": len(items), **figures, **mock_stats()}


def emit(labels: Mapping[str, object], figures: measure.Figures) -> None:
    rounded = {key: round(value, 2) for key, value in figures.items()}
    print(json.dumps({**labels, **rounded}), flush=True)


def measure_alone(args: argparse.Namespace) -> None:
    labels = {"peer": "currier", "workload": args.workload}
    runs = []
    for run in range(1, args.runs + 1):
        with scratch(args.data_dir, args.keep) as directory:
            if args.workload == "fleet":
                runs.append(fleet.compare(directory, args.timeout, args.items))
            else:
                runs.append(SOLO_WORKLOADS[args.workload](directory, args.timeout))
        emit({**labels, "run": run}, runs[-1])
    medians = {key: statistics.median(figures[key] for figures in runs) for key in runs[0]}
    emit({**labels, "median_of": len(runs)}, medians)


def compare_peers(args: argparse.Namespace) -> None:
    results: dict[str, list[measure.Figures]] = {name: [] for name in args.peers}
    # Peers take turns, so that drift in the machine's speed falls on all of them.
    for run in range(1, args.runs + 1):
        for name, runs in results.items():
            version, figures = run_once(name, args)
            emit({"peer": name, "version": version, "workload": args.workload, "run": run}, figures)
            runs.append(figures)
    medians = {}
    for name, runs in results.items():
        medians[name] = {
            key: statistics.median(figures[key] for figures in runs)
            for key in MEDIANS
            if key in runs[0]
        }
        emit({"peer": name, "workload": args.workload, "median_of": len(runs)}, medians[name])
    if (ours := medians.pop("currier", None)) and medians:
        ratios = {
            f"{key}_to_{name}": ours[key] / theirs[key]
            for name, theirs in medians.items()
            for key in RATIOS[args.workload]
        }
        floor = {key: ours[key] for key in ours.keys() & {"wall_to_floor"}}
        emit({"ratios_of": "currier", "workload": args.workload}, floor | ratios)


def main() -> None:
    args = parse_arguments()
    if not os.environ.get("BENCH_ISOLATED"):
        for name in args.peers:
            driver(name).install()
        isolate()
    # The children have sessions of their own, so only unwinding ends them.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    if args.workload in WORKLOADS:
        compare_peers(args)
    else:
        measure_alone(args)


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"error: {error}")
