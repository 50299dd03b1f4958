"""Run a command beside a model server that gives a recording's replies in their order.

python3 play_replies.py RECORDING COMMAND...
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

recording = Path(sys.argv[1])
lines = recording.read_text().splitlines() if recording.exists() else []
replies = iter([line["reply"] for line in map(json.loads, lines) if "reply" in line])


def completion(reply: dict[str, Any]) -> dict[str, Any]:
    calls = [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": call["arguments"]},
        }
        for call in reply.get("calls", [])
    ]
    message = {"role": "assistant", "content": reply.get("text", ""), "tool_calls": calls}
    return {"choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps(completion(next(replies))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
model = {"MODEL_URL": f"http://127.0.0.1:{server.server_port}/v1", "MODEL": "scripted"}
sys.exit(subprocess.run(sys.argv[2:], env=os.environ | model, check=False).returncode)
