"""The workloads that every peer can run, and the ratios of currier's figures to theirs."""

import argparse
import dataclasses
import importlib
from contextlib import ExitStack

import measure
from harness import Peer, Workload, mock_stats, scratch, start_mock
from report import Figures, emit, medians

WORKLOADS = {
    "w1": measure.W1,
    "w2": Workload(items=1000, concurrency=1000, model_ms=1000),
    # At 224 of the 500 calls, the first 64 items are around their fourth.
    "crash": Workload(items=100, concurrency=64, model_ms=200, tool_ms=200, kill_at_calls=224),
}
RATIOS = {
    "w1": ("items_per_s", "cpu_ms_per_item"),
    "w2": ("wall_s", "worker_rss_mib"),
    "crash": ("recovery_s",),
}


def driver(name: str) -> type[Peer]:
    found: type[Peer] = importlib.import_module(f"peers.{name}").Driver
    return found


def run_once(name: str, args: argparse.Namespace) -> tuple[str, Figures]:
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


def compare(args: argparse.Namespace) -> None:
    results: dict[str, list[Figures]] = {name: [] for name in args.peers}
    # Peers take turns, so that drift in the machine's speed falls on all of them.
    for run in range(1, args.runs + 1):
        for name, runs in results.items():
            version, figures = run_once(name, args)
            emit({"peer": name, "version": version, "workload": args.workload, "run": run}, figures)
            runs.append(figures)
    middles = {name: medians(runs) for name, runs in results.items()}
    for name, figures in middles.items():
        emit({"peer": name, "workload": args.workload, "median_of": args.runs}, figures)
    if (ours := middles.pop("currier", None)) and middles:
        floor = {key: ours[key] for key in ours.keys() & {"wall_to_floor"}}
        ratios = {
            f"{key}_to_{name}": ours[key] / theirs[key]
            for name, theirs in middles.items()
            for key in RATIOS[args.workload]
        }
        emit({"ratios_of": "currier", "workload": args.workload}, floor | ratios)
