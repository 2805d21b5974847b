"""An agent whose one tool keeps state in memory and in ledger.txt. AGENT_* variables and files make it misbehave."""

import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any


def send_request(body: bytes) -> tuple[int, bytes]:
    """Returns the status and the body of the response to one Chat Completions request."""
    # Importing http.client would double the time that each start of this program takes.
    address, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").split("/", 1)
    headers = f"Authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\nContent-Length: {len(body)}"
    with open_connection(address) as connection:
        connection.sendall(f"POST /{path}/chat/completions HTTP/1.0\r\n{headers}\r\n\r\n".encode() + body)
        head, _, response_body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), response_body


def open_connection(address: str) -> socket.socket:
    """Connects to `HOST:PORT`."""
    host, port = address.split(":")
    return socket.create_connection((host, int(port)))


def request_message(messages: list[Any]) -> dict[str, Any]:
    """Returns the model's message, or exits with the provider's error."""
    tools = [{"type": "function", "function": {"name": "append", "parameters": {"type": "object"}}}]
    request = {"model": "small", "max_tokens": 100, "messages": messages, "tools": tools}
    status, body = send_request(json.dumps(request).encode())
    if status != 200:
        sys.exit(f"status {status}: {body.decode()}")
    return json.loads(body)["choices"][0]["message"]


def run_agent(task: str) -> str:
    """Returns the model's final text."""
    words: list[str] = []
    messages: list[Any] = [{"role": "system", "content": "Be thorough."}, {"role": "user", "content": task}]
    while (message := request_message(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            words.append(json.loads(call["function"]["arguments"])["word"])
            with open("ledger.txt", "a") as ledger:
                ledger.write(words[-1] + " ")
            result = f"memory={','.join(words)} file={Path('ledger.txt').read_text().strip()} in {Path.cwd()}"
            if len(words) == 1:
                result += os.environ.get("AGENT_SUFFIX", "").format(now=time.time_ns())
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return str(message["content"])


if __name__ == "__main__":
    print(run_agent(sys.argv[1]))
