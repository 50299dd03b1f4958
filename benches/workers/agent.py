"""The agent's messages, for the Python workers."""

import json
import os
from pathlib import Path
from typing import Any

AGENT = json.loads(Path(os.environ["AGENT_FILE"]).read_text())
CONCURRENCY = int(os.environ["CONCURRENCY"])
MOCK_URL = os.environ["MOCK_URL"]
MODEL_PATH, TOOL_PATH = "/v1/chat/completions", "/tool"
HEADERS = {"content-type": "application/json"}

Message = dict[str, Any]


def opening(text: str) -> list[Message]:
    return [{"role": "system", "content": AGENT["system"]}, {"role": "user", "content": text}]


def model_request(messages: list[Message]) -> str:
    return json.dumps({"model": "mock", "messages": messages, "tools": AGENT["tools"]})


def model_reply(body: str) -> Message:
    reply: Message = json.loads(body)["choices"][0]["message"]
    return reply


def tool_message(call: Message, content: str) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
