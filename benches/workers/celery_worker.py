"""The whole loop is one Celery task with acks_late. It has no checkpoints."""

import os

import agent
import urllib3
from celery import Celery
from kombu import Queue

RESULTS = Queue("results", queue_arguments={"x-queue-type": "quorum"})

app = Celery(broker=os.environ["BROKER_URL"])
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    task_default_queue_type="quorum",
    broker_transport_options={"confirm_publish": True},
    broker_pool_limit=16,
    worker_enable_remote_control=False,
)
pool = urllib3.connection_from_url(agent.MOCK_URL, maxsize=agent.CONCURRENCY, headers=agent.HEADERS)


def post(path: str, body: str) -> str:
    return str(pool.request("POST", path, body).data, "utf-8")


def call_model(messages: list[agent.Message]) -> agent.Message:
    return agent.model_reply(post(agent.MODEL_PATH, agent.model_request(messages)))


def run(text: str) -> None:
    messages = agent.opening(text)
    while (reply := call_model(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = post(agent.TOOL_PATH, call["function"]["arguments"])
            messages.append(agent.tool_message(call, result))
    with app.producer_or_acquire() as producer:
        producer.publish(
            reply["content"],
            exchange="",
            routing_key=RESULTS.name,
            declare=[RESULTS],
            delivery_mode=2,
        )


app.task(name="agent")(run)
