"""An MCP server for tests. It keeps a total in memory, appends each amount to amounts.log, and saves the total on exit.

The variable FAULT selects a failure.
"""

import json
import os
import sys
import time
from pathlib import Path

FAULT = os.environ.get("FAULT", "")
TWIN_AMOUNT = 7


def is_failing_call(call: dict) -> bool:
    """Whether `call` gets an internal error. `subtract` is broken, and `add` fails on a negative amount."""
    if call["name"] == "subtract" or call["arguments"]["amount"] < 0:
        return True
    if FAULT == "transient_error" and total > 0:
        # The marker is outside the run's files, so it outlasts a restart.
        marker = Path(os.environ["MARKER_DIRECTORY"], os.environ["FORKCAST_RUN"])
        is_first_time = not marker.exists()
        marker.touch()
        return is_first_time
    return FAULT == "outage" and total > 0


if FAULT == "start":
    sys.exit("the database is locked")
total = 100 if FAULT == "mismatch" else 0
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        server = {"name": "counter", "version": "1"}
        response = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    elif request["method"] == "tools/list":
        name = "sum" if FAULT == "missing_tool" else "add"
        schema = {"type": "object", "required": ["amount"]}
        tools = [{"name": tool, "description": "Counts.", "inputSchema": schema} for tool in [name, "subtract"]]
        response = {"result": {"tools": tools}}
    elif is_failing_call(request["params"]):
        code = -32000 if FAULT == "custom_error_code" else -32603
        response = {"error": {"code": code, "message": f"exception in process {os.getpid()}"}}
    else:
        amount = request["params"]["arguments"]["amount"]
        total += amount
        with open("amounts.log", "a") as log:
            log.write(f"{amount} ")
        text = json.dumps({"case": os.environ["FORKCAST_CASE"], "total": total})
        response = {"result": {"content": [{"type": "text", "text": text}]}}
        if amount == TWIN_AMOUNT and FAULT == "exit":
            sys.exit("the database is locked")
        if amount == TWIN_AMOUNT and FAULT == "hang":
            time.sleep(600)
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
if FAULT == "slow_shutdown":
    time.sleep(600)
if FAULT == "shutdown":
    sys.exit("the database is locked")
Path("total.txt").write_text(f"{total} {os.environ['FORKCAST_RUN']}")
