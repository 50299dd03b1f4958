"""DBOS for Python on PostgreSQL, fed through one of its queues."""

import json
from collections.abc import Sequence

import installs
import postgres
from harness import Peer, item_text


def enqueue(item: str) -> str:
    """DBOS's own SQL function, which takes far less CPU than its Python client."""
    return (
        f"select dbos.enqueue_workflow('agent', 'items', array['{json.dumps(item_text(item))}'::json],"
        f" workflow_id => '{item}', application_name => 'bench');"
    )


class Driver(Peer):
    w1_items = 600
    _has_schema = False

    @staticmethod
    def install() -> None:
        installs.python_packages("dbos")

    def version(self) -> str:
        return f"{installs.python_version('dbos')}, PostgreSQL {postgres.version()}"

    def start_server(self) -> None:
        postgres.start(self)

    def start_worker(self) -> None:
        argv = [installs.python("dbos"), "-m", "dbos_worker"]
        worker = self.spawn_worker(argv, {"DATABASE_URL": postgres.URL})
        if not self._has_schema:
            # This fails until the worker has made its tables and registered its queue.
            worker.wait_ready(lambda: postgres.ask("select 1 / count(*) from dbos.queues"))
            self._has_schema = True

    def submit(self, items: Sequence[str]) -> None:
        postgres.ask("\n".join(map(enqueue, items)))

    def done(self) -> int:
        sql = "select count(*) from dbos.workflow_status where status = 'SUCCESS'"
        return int(postgres.ask(sql))
