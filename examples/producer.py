"""Enqueue one item: AMQP_URL=amqp://... python3 producer.py QUEUE TEXT"""

import json
import os
import sys
import uuid

import pika

queue, text = sys.argv[1:]
item = {"id": str(uuid.uuid4()), "hide": {"text": text}}  # resending one id makes one run

with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()  # so that publishing raises unless the queue took the item
    persistent = pika.BasicProperties(content_type="application/json", delivery_mode=2)
    channel.basic_publish("", queue, json.dumps(item), persistent, mandatory=True)
print(item["id"])
