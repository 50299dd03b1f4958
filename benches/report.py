"""Figures, and the JSON lines that they are printed as."""

import json
import statistics
from collections.abc import Mapping, Sequence

Figures = dict[str, float]


def emit(labels: Mapping[str, object], figures: Figures) -> None:
    rounded = {key: round(value, 3) for key, value in figures.items()}
    print(json.dumps({**labels, **rounded}), flush=True)


def medians(runs: Sequence[Figures]) -> Figures:
    return {key: statistics.median(figures[key] for figures in runs) for key in runs[0]}


def side_by_side(**sides: Figures) -> Figures:
    """Two runs of W1, and the ratios of the second to the first."""
    first, second = sides.values()
    compared = ("items_per_s", "worker_rss_mib")
    shown = (*compared, "worker_cpu_ms", "server_cpu_ms", "other_cores_busy")
    figures = {f"{name}_{key}": side[key] for key in shown for name, side in sides.items()}
    return figures | {f"{key}_ratio": second[key] / first[key] for key in compared}
