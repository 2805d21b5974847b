"""The program that bench_record.py records: streamed Chat calls on a growing history, with no SDK.

Usage: recorded_program.py CALL_COUNT FINAL_BYTES RESULT_FILE
"""

import http.client
import json
import os
import random
import sys
import time
import urllib.parse
from pathlib import Path


def main() -> None:
    call_count, final_bytes = map(int, sys.argv[1:3])
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    generator = random.Random(1)
    vocabulary = [generator.randbytes(3).hex() for _ in range(5000)]
    messages: list[dict[str, str]] = []
    history_bytes = 0
    call_seconds = 0.0
    for number in range(1, call_count + 1):
        word_count = max(1, (final_bytes * number // call_count - history_bytes) // 7)
        messages.append({"role": "user", "content": " ".join(generator.choices(vocabulary, k=word_count))})
        body = json.dumps({"model": "small", "messages": messages, "max_tokens": 1000, "stream": True}).encode()
        start_time = time.perf_counter()
        connection.request("POST", f"{url.path}/chat/completions", body, headers)
        response = connection.getresponse()
        stream = response.read()
        call_seconds += time.perf_counter() - start_time
        if response.status != 200 or not stream.endswith(b"data: [DONE]\n\n"):
            sys.exit(f"call {number} got status {response.status}: {stream[-500:]!r}")
        events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
        reply = "".join(choice["delta"].get("content", "") for event in events for choice in event["choices"])
        messages.append({"role": "assistant", "content": reply})
        history_bytes = len(body) + len(reply)
    Path(sys.argv[3]).write_text(json.dumps({"call_seconds": call_seconds, "cpu_seconds": time.process_time()}))


if __name__ == "__main__":
    main()
