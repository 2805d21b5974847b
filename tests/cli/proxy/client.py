"""Streams replies with no SDK, and prints the text of each.

Usage: client.py PROTOCOL MODEL PROMPT... It appends each text fragment to the file $MARKERS/PROMPT as it arrives.
"""

import json
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any


def build_request(protocol: str, model: str, prompt: str) -> tuple[str, dict[str, Any]]:
    """Returns the path and the body."""
    messages = [{"role": "user", "content": prompt}]
    if protocol == "gemini":
        contents = [{"role": "user", "parts": [{"text": prompt}]}]
        return f"gemini/models/{model}:streamGenerateContent?alt=sse", {"contents": contents}
    if protocol == "responses":
        return "openai/responses", {"model": model, "stream": True, "input": messages}
    path = "anthropic/messages" if protocol == "anthropic" else "openai/chat/completions"
    return path, {"model": model, "stream": True, "max_tokens": 100, "messages": messages}


def get_text(protocol: str, event: dict[str, Any]) -> str:
    if protocol == "gemini":
        return event["candidates"][0]["content"]["parts"][0]["text"]
    if protocol == "responses":
        return event.get("delta", "")
    if protocol == "anthropic":
        return event.get("delta", {}).get("text", "")
    # The request does not ask for usage, so every chunk must have a choice.
    return event["choices"][0]["delta"].get("content") or ""


def stream_fragments(protocol: str, model: str, prompt: str) -> Iterator[str]:
    path, request = build_request(protocol, model, prompt)
    body = json.dumps(request)
    host, port = os.environ["FORKCAST_PROXY_URL"].removeprefix("http://").split(":")
    headers = f"Authorization: Bearer {os.environ['FORKCAST_PROXY_KEY']}\r\nContent-Length: {len(body)}"
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"POST /{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}".encode())
        lines = connection.makefile("rb")
        assert lines.readline().split()[1] == b"200", lines.read()
        for line in lines:
            if line.startswith(b"data: {"):
                yield get_text(protocol, json.loads(line[6:]))


def main() -> None:
    protocol, model, *prompts = sys.argv[1:]
    for prompt in prompts:
        text = ""
        for fragment in stream_fragments(protocol, model, prompt):
            text += fragment
            if "MARKERS" in os.environ:
                with open(f"{os.environ['MARKERS']}/{prompt}", "a") as marker:
                    marker.write(fragment)
        print(text.replace(os.getcwd(), "CWD"))


main()
