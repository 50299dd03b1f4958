"""Celery's gevent pool on RabbitMQ, with quorum queues, late acknowledgements and confirms."""

import json
from collections.abc import Sequence
from contextlib import closing

import installs
import rabbitmq
from amqp_producer import Message, Producer
from harness import Peer, item_text

QUEUE = "celery"


def task(item: str) -> Message:
    """What Celery's client would send, in version 2 of its protocol, for far less CPU."""
    body = json.dumps([[item_text(item)], {}, {}]).encode()
    return Message(body, {"lang": "py", "task": "agent", "id": item, "ignore_result": True})


class Driver(Peer):
    w1_items = 2000

    @staticmethod
    def install() -> None:
        installs.python_packages("celery")

    def version(self) -> str:
        return f"{installs.python_version('celery')}, RabbitMQ {rabbitmq.version()}"

    def start_server(self) -> None:
        rabbitmq.start(self)
        self._queues = rabbitmq.Queues()
        for queue in (QUEUE, "results"):
            self._queues.declare(queue)

    def start_worker(self) -> None:
        argv = [installs.python("celery"), "-m", "celery", "-A", "celery_worker", "worker"]
        pool = ["--pool=gevent", f"--concurrency={self.workload.concurrency}"]
        quiet = [
            "--loglevel=warning",
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
        self.spawn_worker([*argv, *pool, *quiet], {"BROKER_URL": rabbitmq.URL})

    def submit(self, items: Sequence[str]) -> None:
        with closing(Producer(rabbitmq.AMQP_PORT)) as producer:
            producer.publish(QUEUE, map(task, items))

    def done(self) -> int:
        if self.workload.kill_at_calls is None:
            return self._queues.depth("results")
        return self._queues.count_distinct("results", lambda answer: answer)
