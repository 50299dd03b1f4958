"""What a member costs in groups of three sizes, from its submission until its group has run."""

import time

import capped
from currier_settings import write_definitions
from harness import Trial
from report import Figures

# Each size is measured on at least 3,000 members.
GROUPS_OF_SIZE = {300: 10, 3000: 1, 10_000: 1}


def _measure_size(trial: Trial, size: int, groups: int) -> Figures:
    directory = trial.directory / str(size)
    write_definitions(directory, "You add up.", [], {"collect_size": size}, "reflection: false")
    members = size * groups
    with capped.serve(directory) as worker:
        cpu_before = worker.exact_cpu()
        start = time.monotonic()
        capped.submit(
            {"id": f"m{n}", "correlation_id": f"g{n // size}", "hide": {"text": f"Part {n}."}}
            for n in range(members)
        )
        capped.wait_for(worker, "completed", groups, trial.timeout)
        return {
            f"cpu_ms_of_{size}": (worker.exact_cpu() - cpu_before) * 1000 / members,
            f"ms_of_{size}": (time.monotonic() - start) * 1000 / members,
            f"mib_of_{size}": worker.own_peak_rss_mib(),
        }


def measure(trial: Trial) -> Figures:
    figures: Figures = {}
    for size, groups in GROUPS_OF_SIZE.items():
        figures |= _measure_size(trial, size, groups)
    return figures
