"""The memory and CPU of a new daemon that is connected to the broker and has nothing to do."""

import time

from currier_settings import API_PORT
from harness import Trial, request
from measure import W1
from peers.currier import running
from report import Figures

SETTLE_S = 2


def measure(trial: Trial) -> Figures:
    with running(trial.directory, W1) as (peer, _):
        time.sleep(SETTLE_S)
        before, start = peer.worker.exact_cpu(), time.monotonic()
        time.sleep(trial.seconds)
        used, seconds = peer.worker.exact_cpu() - before, time.monotonic() - start
        figures = {
            "seconds": seconds,
            "rss_mib": peer.worker.rss_mib(),
            "pss_mib": peer.worker.pss_mib(),
            "file_backed_mib": peer.worker.file_backed_mib(),
            "percent_of_a_core": 100 * used / seconds,
        }
        # It must still be connected.
        request(API_PORT, "GET", "/readyz")
        return figures
