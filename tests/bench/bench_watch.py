"""`watch` on a million messages: how fast it takes them in, its memory, and how soon a trigger reaches a model."""

import json
import os
import queue
import random
import signal
import socket
import statistics
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import FORKCAST, NO_CAP, Project, create_project, generate_text, report_figure

MESSAGES = 1_000_000
CONVERSATION_LENGTH = 10
CONCURRENT_CONVERSATION_COUNT = 1000
TRIGGERS = 50
TIMEOUT_S = 600
REPLY = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}]})
ARRIVALS: queue.Queue[float] = queue.Queue()


class TimestampingHandler(BaseHTTPRequestHandler):
    """A model that notes when each request arrives."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        ARRIVALS.put(time.perf_counter())
        self.rfile.read(int(self.headers["content-length"]))
        head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(REPLY)}\r\n\r\n"
        self.wfile.write((head + REPLY).encode())


def derive_uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def build_message(conversation: int, turn: int) -> str:
    content = {
        "id": derive_uuid(f"{conversation}.{turn}"),
        "conversation_id": derive_uuid(str(conversation)),
        "content": generate_text(conversation + turn, 120),
        "type": ["human", "ai"][turn % 2],
        "timing_metadata": {"simulated_timestamp": 1780000000.0 + turn, "pause_time": 0.0, "typing_time": 9.5},
        "created_at": "2026-03-31T14:05:00.653537",
    }
    return json.dumps({"origin": "shop", "model_type": "message", "content": content})


def build_trigger(conversation: int) -> str:
    content = {"message_id": derive_uuid(f"{conversation}.{CONVERSATION_LENGTH - 2}"), "activity": "escalation"}
    return json.dumps({"origin": "classifier", "model_type": "touchpoint", "content": content})


def generate_traffic() -> Iterator[str]:
    for first in range(0, MESSAGES // CONVERSATION_LENGTH, CONCURRENT_CONVERSATION_COUNT):
        for turn in range(CONVERSATION_LENGTH):
            yield from (build_message(first + offset, turn) for offset in range(CONCURRENT_CONVERSATION_COUNT))


def encode_xadd(stream: str, payload: str) -> bytes:
    words = ["XADD", stream, "*", "payload", payload]
    return ("*5\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode()


@contextmanager
def start_redis(directory: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = int(free.getsockname()[1])
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            next(line for line in server.stdout if "Ready to accept" in line)
            yield port
        finally:
            server.kill()


def measure_source(scratch: Project, name: str, source: str, send_touchpoint: Callable[[str], object]) -> None:
    """The source holds the backlog. A trigger on its last conversation tells when all of it is in."""
    last = MESSAGES // CONVERSATION_LENGTH - 1
    send_touchpoint(build_trigger(last))
    subprocess.run(["sync"], check=True)
    command = [FORKCAST, "watch", "--twins", "twins.toml", "--source", source, "--json", *NO_CAP]
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=scratch.directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
        try:
            wall_s = ARRIVALS.get(timeout=TIMEOUT_S) - started
            ticks = Path(f"/proc/{watch.pid}/stat").read_text().split()[13:15]
            latencies_ms = []
            for conversation in random.Random(7).sample(range(last), TRIGGERS):
                time.sleep(0.1)
                touchpoint, sent = build_trigger(conversation), time.perf_counter()
                send_touchpoint(touchpoint)
                latencies_ms.append((ARRIVALS.get(timeout=TIMEOUT_S) - sent) * 1000)
            peak_kib = int(Path(f"/proc/{watch.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        finally:
            watch.send_signal(signal.SIGINT)
        if (forks := json.loads(watch.communicate()[0])["planned_runs"]) != TRIGGERS + 1:
            raise RuntimeError(f"{TRIGGERS + 1} triggers gave {forks} forks")
    cpu_s = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    report_figure(f"{name}: messages taken in", MESSAGES / wall_s, "/s", at_least=20_000)
    report_figure(f"{name}: CPU for each message", cpu_s / MESSAGES * 1e6, "µs")
    report_figure(
        f"{name}: from a trigger to its first request, median", statistics.median(latencies_ms), "ms", at_most=20
    )
    report_figure(f"{name}: the same, 90th percentile", statistics.quantiles(latencies_ms, n=10)[-1], "ms")
    report_figure(f"{name}: peak memory after a million messages", peak_kib / 1024, "MiB", at_most=200)


def run_benchmarks() -> None:
    with create_project() as scratch, ThreadingHTTPServer(("127.0.0.1", 0), TimestampingHandler) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{model.server_port}/v1"
        scratch.write(
            "forkcast.toml", f'model = "lab/small"\n[providers.lab]\napi = "openai-chat"\nbase_url = "{url}"\n'
        )
        scratch.write(
            "twins.toml", '[twins.only]\n[user]\nmax_exchanges = 1\n[[triggers]]\ntouchpoint = "escalation"\n'
        )
        path = scratch.directory / "live.jsonl"
        with path.open("w") as file:
            file.writelines(f"{payload}\n" for payload in generate_traffic())
            measure_source(scratch, "a file", "live.jsonl", lambda touchpoint: print(touchpoint, file=file, flush=True))

        with start_redis(scratch.directory) as port, socket.create_connection(("127.0.0.1", port)) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loading = ["redis-cli", "-p", str(port), "--pipe"]
            with (
                subprocess.Popen(loading, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as loader,
                path.open() as file,
            ):
                assert loader.stdin
                loader.stdin.writelines(encode_xadd("msg_channel", line[:-1]) for line in file if '"shop"' in line)
            measure_source(
                scratch,
                "Redis",
                f"redis://127.0.0.1:{port}",
                lambda entry: client.sendall(encode_xadd("tp_channel", entry)),
            )
        model.shutdown()
