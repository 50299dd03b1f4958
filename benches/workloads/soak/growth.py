"""What must not grow during the soak, and the tolerance of each."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from harness import BenchError
from measure import W1

MEMORY_TOLERANCE = 1.10
# With no retention, the second half would double the store.
STORE_TOLERANCE = 1.25
# A burst fills the pools of connections, by at most one for each slot.
SPARE_DESCRIPTORS = W1.concurrency


class Sample(NamedTuple):
    rss_mib: float
    peak_rss_mib: float
    descriptors: int
    store_mib: float


class Trend(NamedTuple):
    name: str
    early: float
    late: float
    allowed: float


def _halves(samples: Sequence[Sample]) -> tuple[Sequence[Sample], Sequence[Sample]]:
    if len(samples) < 10:
        raise BenchError("a part of the soak was too short to judge")
    return samples[: len(samples) // 2], samples[len(samples) // 2 :]


def trends(killed: Sequence[Sequence[Sample]], last: Sequence[Sample]) -> list[Trend]:
    under_kills = [sample for life in killed for sample in life]
    lives = _halves(under_kills)
    # In the first third of the last life, its caches are still filling.
    stretch = _halves(last[len(last) // 3 :])
    whole = _halves([*under_kills, *last])

    peak, late_peak = (max(sample.peak_rss_mib for sample in half) for half in lives)
    most, late_most = (max(sample.descriptors for sample in half) for half in lives)
    rss, late_rss = (statistics.median(sample.rss_mib for sample in half) for half in stretch)
    held, late_held = (statistics.median(sample.descriptors for sample in half) for half in stretch)
    size, late_size = (max(sample.store_mib for sample in half) for half in whole)
    return [
        Trend("lives_peak_rss_mib", peak, late_peak, peak * MEMORY_TOLERANCE),
        Trend("lives_peak_descriptors", most, late_most, most + SPARE_DESCRIPTORS),
        Trend("unkilled_rss_mib", rss, late_rss, rss * MEMORY_TOLERANCE),
        Trend("unkilled_descriptors", held, late_held, held + SPARE_DESCRIPTORS),
        Trend("store_mib", size, late_size, size * STORE_TOLERANCE),
    ]
