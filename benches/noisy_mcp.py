"""An MCP server whose tool logs as many notifications as the first argument says."""

import json
import sys

NOTE = {"level": "info", "data": "x" * 100}
LINE = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": NOTE}) + "\n"
RESULTS: dict[str, object] = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "logging": {}},
        "serverInfo": {"name": "noisy", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "Worked."}]},
}

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("method") == "tools/call":
            sys.stdout.writelines(LINE for _ in range(int(sys.argv[1])))
        if "id" in request:
            result = RESULTS.get(request.get("method"), {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
