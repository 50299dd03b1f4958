"""The memory that it takes to show a model 200 images of 5 MiB, 64 runs at a time."""

import base64
import json
import random
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import capped
import solo
from currier_settings import store_mib, write_definitions
from harness import MIB, BenchError, Trial
from report import Figures

ITEMS = 200
CONCURRENCY = 64
PRODUCERS = 8
# Uncompressed, at three bytes a pixel, this is just over 5 MiB.
WIDTH, HEIGHT = 1600, 1093


def png(seed: int) -> bytes:
    """Noise, so that no two items share a hide."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(WIDTH * 3) for _ in range(HEIGHT))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    )


def post(number: int, timeout: float) -> None:
    file = {"name": "scan.png", "base64": base64.b64encode(png(number)).decode()}
    item = {"id": f"item-{number}", "hide": {"text": "What is this?", "files": [file]}}
    solo.send("POST", "/v1/queues/items/items", [json.dumps(item).encode()], timeout)


def measure(trial: Trial) -> Figures:
    count = trial.items or ITEMS
    seen: list[int] = []
    all_posted = threading.Event()

    def script(messages: list[solo.Message]) -> solo.Message:
        parts = [part for part in messages[-1]["content"] if "image_url" in part]
        seen.extend(len(part["image_url"]["url"]) for part in parts)
        # So every slot fills, however slow the producers are.
        all_posted.wait()
        return solo.answer("Noise.")

    write_definitions(trial.directory, "Describe the image.", [], {})
    with capped.serve(trial.directory, script, CONCURRENCY) as worker:
        start = time.monotonic()
        try:
            with ThreadPoolExecutor(PRODUCERS) as producers:
                list(producers.map(lambda number: post(number, trial.timeout), range(count)))
        finally:
            all_posted.set()
        capped.wait_for(worker, "completed", count, trial.timeout)
        if len(seen) != count or min(seen) < 5 * MIB * 4 // 3:
            raise BenchError(f"the model was shown {len(seen)} of {count} images, or not all whole")
        return {
            "worker_rss_mib": worker.own_peak_rss_mib(),
            "elapsed_s": time.monotonic() - start,
            "store_mib": store_mib(trial.directory),
        }
