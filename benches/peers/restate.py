"""One Restate node, which syncs its log by default, and a service on its TypeScript SDK."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil

import http_producer
import installs
from harness import MOCK_PORT, BenchError, Peer, Workload, item_text, request

INGRESS_PORT, ADMIN_PORT, FABRIC_PORT, WORKER_PORT = (MOCK_PORT + n for n in (20, 21, 22, 23))
PARTITIONS = 1  # its default, 24, is slower on two cores
NODE_MAJOR = 22
FOLDER = installs.HOME / "restate"
PACKAGES = FOLDER / "node_modules/@restatedev"
SETTINGS = f"""
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-address = "127.0.0.1:{FABRIC_PORT}"
advertised-host = "127.0.0.1"
advertised-address = "http://127.0.0.1:{FABRIC_PORT}"
default-num-partitions = {PARTITIONS}
log-filter = "warn"
disable-prometheus = true
rocksdb-perf-level = "disable"
[worker.storage]
rocksdb-disable-statistics = true
[log-server]
rocksdb-disable-statistics = true
[admin]
bind-address = "127.0.0.1:{ADMIN_PORT}"
disable-web-ui = true
[ingress]
bind-address = "127.0.0.1:{INGRESS_PORT}"
"""


class Driver(Peer):
    w1_items = 4000

    @staticmethod
    def install() -> None:
        installs.node(NODE_MAJOR)
        installs.node_packages("restate")

    def __init__(self, directory: Path, workload: Workload) -> None:
        super().__init__(directory, workload)
        # The server asks GitHub for its latest release at every start, whatever its settings.
        if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
            raise BenchError("Restate may start only in a namespace that has loopback alone")
        self._binary = next(PACKAGES.glob("restate-server-*/bin/restate-server"))
        self._node = installs.node(NODE_MAJOR)
        self._registered = False

    def version(self) -> str:
        server = subprocess.check_output([self._binary, "--version"], text=True).strip()
        sdk = json.loads((PACKAGES / "restate-sdk/package.json").read_text())["version"]
        return f"{server}, TypeScript SDK {sdk}, {PARTITIONS} partition"

    def start_server(self) -> None:
        limit = f"[worker.invoker]\nconcurrent-invocations-limit = {self.workload.concurrency}\n"
        (self.directory / "restate.toml").write_text(SETTINGS + limit)
        argv = [self._binary, "--no-logo", "-c", "restate.toml"]
        server = self.spawn("server", argv, {"DO_NOT_TRACK": 1})
        server.wait_ready(self.done)
        server.wait_port(INGRESS_PORT)

    def start_worker(self) -> None:
        env = {"WORKER_PORT": WORKER_PORT, "RESTATE_LOGGING": "WARN", "NODE_ENV": "production"}
        worker = self.spawn_worker([self._node, FOLDER / "worker.mjs"], env)
        if not self._registered:
            worker.wait_port(WORKER_PORT)
            deployment = {"uri": f"http://127.0.0.1:{WORKER_PORT}"}
            worker.wait_ready(lambda: request(ADMIN_PORT, "POST", "/deployments", deployment))
            self._registered = True

    def submit(self, items: Sequence[str]) -> None:
        def post(item: str) -> bytes:
            body = json.dumps(item_text(item)).encode()
            return http_producer.post("/agent/run/send", body, {"idempotency-key": item})

        http_producer.send(INGRESS_PORT, map(post, items))

    def done(self) -> int:
        sql = "select count(*) as n from sys_invocation_status where completion_result = 'success'"
        answer = json.loads(request(ADMIN_PORT, "POST", "/query", {"query": sql}))
        return int(answer["rows"][0]["n"])
