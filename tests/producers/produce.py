"""Publishes with libraries that know nothing of currier: produce.py LIBRARY URL DESTINATION."""

import sys

from celery import Celery
from cloudevents.core.bindings.rabbitmq import to_structured
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from kombu import Connection


def celery_tasks(url: str, exchange: str) -> None:
    app = Celery(broker=url)
    app.conf.broker_transport_options = {"confirm_publish": True}
    for task, task_id, compression in [
        ("billing.charge", "task-0", None),
        ("desk.triage", "task-1", None),
        ("desk.triage", "task-2", "gzip"),
    ]:
        app.send_task(
            task,
            kwargs={"text": f"Grüße from {task_id}"},
            task_id=task_id,
            compression=compression,
            exchange=exchange,
            routing_key=task,
            declare=[],
        )


def cloud_events(url: str, exchange: str) -> None:
    with Connection(url, transport_options={"confirm_publish": True}) as connection:
        for source, kind in [
            ("/desk", "ticket.closed"),
            ("/desk", "ticket.created"),
            ("/desk", "ticket.created"),
            ("/shop", "ticket.created"),
        ]:
            data = {"description": "Help", "org": "Acme", "seats": 12, "ticket": source}
            event = CloudEvent({"id": "1", "source": source, "type": kind}, data)
            message = to_structured(event, JSONFormat())
            connection.Producer().publish(
                message.body, exchange=exchange, routing_key=kind, content_type=message.content_type
            )


def compressed_items(url: str, queue: str) -> None:
    with Connection(url, transport_options={"confirm_publish": True}) as connection:
        for item_id, text in [("small", "Help"), ("large", "x" * 100_000)]:
            item = {"id": item_id, "hide": {"text": text}}
            connection.Producer().publish(item, routing_key=queue, compression="gzip")


if __name__ == "__main__":
    library, url, destination = sys.argv[1:]
    producers = {"celery": celery_tasks, "cloudevents": cloud_events, "kombu": compressed_items}
    producers[library](url, destination)
