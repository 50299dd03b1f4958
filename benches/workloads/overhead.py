"""An item's time at concurrency 1, with a mock that answers at once.

With a backlog, the figure is the mean time for each item. On an idle daemon, it is the time from
publishing one item to receiving its output, which would show any polling.
"""

import random
import statistics
import time
from contextlib import closing

import rabbitmq
from amqp_producer import Producer
from harness import BenchError, Trial, Workload
from measure import warm_up
from peers.currier import message, running
from report import Figures
from workloads.backlog import work_off

WORKLOAD = Workload(items=None, concurrency=1, warm_up=200)
ITEMS = 1000
SINGLES = 100
# Uneven, so that the items cannot fall into step with a timer.
PAUSE_S = (0.02, 0.08)


def _latencies_ms(queue: str, outputs: rabbitmq.Consumer, timeout: float) -> list[float]:
    pauses, latencies = random.Random(0), []
    with closing(Producer(rabbitmq.AMQP_PORT)) as producer:
        for number in range(SINGLES):
            time.sleep(pauses.uniform(*PAUSE_S))
            start = time.monotonic()
            producer.publish(queue, [message(f"single{number}")])
            if len(outputs.take(timeout)) != 1:
                raise BenchError("an item did not give one output")
            latencies.append((time.monotonic() - start) * 1000)
    return latencies


def measure(trial: Trial) -> Figures:
    with running(trial.directory, WORKLOAD) as (peer, mock):
        warm_up(peer, [f"warm{n}" for n in range(WORKLOAD.warm_up)], trial.timeout)
        items = [f"i{n}" for n in range(trial.items or ITEMS)]
        backlog = work_off(peer, mock, items, trial.timeout)
        peer.queues.purge("results")
        outputs = rabbitmq.Consumer("results")
        latencies = _latencies_ms("items", outputs, trial.timeout)
        broker_alone = _latencies_ms("results", outputs, trial.timeout)
    return {
        "backlog_ms_per_item": 1000 / backlog["items_per_s"],
        **{key: backlog[key] for key in ("worker_cpu_ms", "mock_cpu_ms", "other_cores_busy")},
        "latency_median_ms": statistics.median(latencies),
        "latency_p95_ms": statistics.quantiles(latencies, n=20)[-1],
        # The latency includes two of these: the item's and the output's.
        "broker_hop_median_ms": statistics.median(broker_alone),
    }
