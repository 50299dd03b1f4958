"""A private RabbitMQ node, and a producer that waits for confirms."""

import os
from collections.abc import Iterable

import pika
from pika.channel import Channel
from pika.connection import Connection
from pika.exceptions import ConnectionClosedByClient
from pika.frame import Method
from pika.spec import Basic

from harness import MAX_UNCONFIRMED, MOCK_PORT, BenchError, Peer, program

AMQP_PORT, DIST_PORT, EPMD_PORT = (MOCK_PORT + n for n in (50, 51, 52))
URL = f"amqp://guest:guest@127.0.0.1:{AMQP_PORT}/%2f"
# A blocking connection sends no heartbeats while the harness is waiting.
PARAMETERS = pika.URLParameters(f"{URL}?heartbeat=0")
CONFIRM_TIMEOUT_S = 120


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
    found: list[str] = []

    def opened(connection: Connection) -> None:
        found.append(str((connection.server_properties or {})["version"]))
        connection.close()

    connection = pika.SelectConnection(
        PARAMETERS, opened, on_close_callback=lambda *_: connection.ioloop.stop()
    )
    connection.ioloop.start()
    return found[0]


class Producer:
    """Publishes persistent messages with a window of confirms, which a blocking channel lacks."""

    _channel: Channel

    def __init__(self, queue: str, bodies: Iterable[bytes]) -> None:
        self._queue = queue
        self._bodies = enumerate(bodies, start=1)  # numbered as the broker numbers confirms
        self._unconfirmed: set[int] = set()
        self._error: object = None
        self._connection = pika.SelectConnection(
            PARAMETERS,
            on_open_callback=self._connected,
            on_open_error_callback=lambda _, error: self._stop(error),
            on_close_callback=lambda _, error: self._stop(error),
        )

    def run(self) -> None:
        """Returns when every message is confirmed."""
        loop = self._connection.ioloop
        loop.call_later(CONFIRM_TIMEOUT_S, lambda: self._stop("the confirms timed out"))
        loop.start()
        loop.close()
        if not isinstance(self._error, ConnectionClosedByClient):
            raise BenchError(f"cannot publish to {self._queue}: {self._error!r}")

    def _connected(self, connection: Connection) -> None:
        connection.channel(on_open_callback=self._opened)

    def _opened(self, channel: Channel) -> None:
        self._channel = channel
        channel.add_on_return_callback(lambda *_: self._stop("no such queue"))
        channel.confirm_delivery(self._confirmed, callback=lambda _: self._fill())

    def _fill(self) -> None:
        properties = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
        for tag, body in self._bodies:
            self._channel.basic_publish("", self._queue, body, properties, mandatory=True)
            self._unconfirmed.add(tag)
            if len(self._unconfirmed) >= MAX_UNCONFIRMED:
                return
        if not self._unconfirmed:
            self._connection.close()

    def _confirmed(self, frame: "Method[Basic.Ack | Basic.Nack]") -> None:
        ack = frame.method
        if not isinstance(ack, Basic.Ack):
            self._stop("the broker refused a message")
            return
        if ack.multiple:
            self._unconfirmed = {tag for tag in self._unconfirmed if tag > ack.delivery_tag}
        else:
            self._unconfirmed.discard(ack.delivery_tag)
        self._fill()

    def _stop(self, error: object) -> None:
        self._error = self._error or error
        self._connection.ioloop.stop()
