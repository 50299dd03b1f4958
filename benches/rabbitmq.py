"""A private RabbitMQ node, and what reads its queues."""

import os
import time
from collections.abc import Callable, Hashable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import pika

from amqp_producer import Producer
from harness import MOCK_PORT, Peer, program

AMQP_PORT, DIST_PORT, EPMD_PORT = (MOCK_PORT + n for n in (50, 51, 52))
URL = f"amqp://guest:guest@127.0.0.1:{AMQP_PORT}/%2f"
# A blocking connection sends no heartbeats while the harness is waiting.
PARAMETERS = pika.URLParameters(f"{URL}?heartbeat=0")


def start(peer: Peer) -> None:
    """Starts a node among the peer's servers, and returns when it listens."""
    # Debian's rabbitmq-server on PATH is a wrapper that switches to the system node's user.
    server = program("RABBITMQ_SERVER", "/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
    home = peer.directory / "rabbitmq"
    home.mkdir()
    (home / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{AMQP_PORT}\n")
    (home / "plugins").write_text("[].\n")
    env = {
        "HOME": home,
        "PATH": f"{server.parent}{os.pathsep}{os.environ['PATH']}",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": EPMD_PORT,
        "RABBITMQ_NODENAME": "bench@localhost",
        "RABBITMQ_DIST_PORT": DIST_PORT,
        "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": home / "plugins",
        "RABBITMQ_MNESIA_BASE": home / "data",
        "RABBITMQ_LOG_BASE": home / "log",
        # These two do not exist; naming them keeps the files in /etc/rabbitmq out.
        "RABBITMQ_CONF_ENV_FILE": home / "rabbitmq-env.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": home / "advanced.config",
    }
    # Left to Erlang, epmd would detach and outlive the run.
    peer.spawn("server", ["epmd"], env).wait_port(EPMD_PORT)
    peer.spawn("server", [server], env).wait_port(AMQP_PORT)


def version() -> str:
    with closing(Producer(AMQP_PORT)) as producer:
        return producer.broker_version


class Queues:
    def __init__(self) -> None:
        self._channel = pika.BlockingConnection(PARAMETERS).channel()
        self._seen: set[Hashable] = set()

    def declare(self, queue: str) -> None:
        self._channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum"})

    def depth(self, queue: str) -> int:
        return self._channel.queue_declare(queue, passive=True).method.message_count or 0

    def purge(self, queue: str) -> None:
        self._channel.queue_purge(queue)

    def count_distinct(self, queue: str, key: Callable[[bytes], Hashable]) -> int:
        """Empties the queue. A crash may deliver an output twice, so depth would hide a loss."""
        while body := self._channel.basic_get(queue, auto_ack=True)[2]:
            self._seen.add(key(body))
        return len(self._seen)


class Delivery(NamedTuple):
    queue: str
    message_id: str | bytes | None
    body: bytes


class Consumer:
    def __init__(self, *queues: str) -> None:
        self._connection = pika.BlockingConnection(PARAMETERS)
        self._arrived: list[Delivery] = []
        channel = self._connection.channel()
        for queue in queues:
            channel.basic_consume(queue, partial(self._note, queue), auto_ack=True)

    def take(self, timeout: float) -> list[Delivery]:
        """Returns as soon as anything has arrived, or with nothing at the timeout."""
        deadline = time.monotonic() + timeout
        while not self._arrived and (left := deadline - time.monotonic()) > 0:
            self._connection.process_data_events(left)
        taken, self._arrived = self._arrived, []
        return taken

    def _note(
        self,
        queue: str,
        _channel: object,
        _method: object,
        properties: pika.BasicProperties,
        body: bytes,
    ) -> None:
        self._arrived.append(Delivery(queue, properties.message_id, body))
