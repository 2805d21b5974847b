"""The program that `bench_bisect.py` records: 20 model calls in one conversation. It fails unless the last reply is fine.

It starts once for each probe, so it uses a bare socket: importing an HTTP client would take longer than its calls.
"""

import json
import os
import socket
import sys

STEP_COUNT = 20


def request_reply(messages: list[dict[str, str]]) -> str:
    address, _, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").partition("/")
    host, port = address.split(":")
    body = json.dumps({"model": "small", "max_tokens": 16, "messages": messages})
    # An HTTP/1.0 response is never chunked, and ends with the connection.
    request = (
        f"POST /{path}/chat/completions HTTP/1.0\r\nhost: {address}\r\ncontent-type: application/json\r\n"
        f"authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    )
    with socket.socket() as connection:
        connection.connect((host, int(port)))
        connection.sendall(request.encode())
        response = connection.makefile("rb").read()
    return str(json.loads(response.partition(b"\r\n\r\n")[2])["choices"][0]["message"]["content"])


def main() -> int:
    messages = []
    for step in range(1, STEP_COUNT + 1):
        messages.append({"role": "user", "content": f"Do step {step}."})
        reply = request_reply(messages)
        messages.append({"role": "assistant", "content": reply})
    print(reply)
    return 0 if reply == "fine" else 1


if __name__ == "__main__":
    sys.exit(main())
