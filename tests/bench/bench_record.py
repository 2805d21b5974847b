"""What `forkcast record` adds to each streamed call of a program, beside timefork."""

import json
import os
import random
import statistics
import sys
import tempfile
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import FORKCAST, NO_CAP, Project, create_project, report_figure

CALL_COUNT = 100
CHUNK_COUNT = 200
HISTORY_BYTES = 400_000
REPEAT_COUNT = 5
PROGRAM = [sys.executable, str(Path(__file__).with_name("recorded_program.py"))]
TIMEFORK = str(Path(sys.executable).with_name("timefork"))
RECORDERS = {"direct": [], "forkcast": [FORKCAST, "record", *NO_CAP, "--"], "timefork": [TIMEFORK, "record", "--"]}


class StreamHandler(BaseHTTPRequestHandler):
    """Answers each request with new text, in CHUNK_COUNT events that are written one at a time."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        generator = random.Random(len(body))
        envelope = f'"id":"chatcmpl-{len(body)}","object":"chat.completion.chunk","created":1,"model":"small"'
        deltas = [f'{{"content":" {generator.randbytes(2).hex()}"}},"finish_reason":null' for _ in range(CHUNK_COUNT)]
        for delta in [*deltas, '{},"finish_reason":"stop"']:
            self.write_event(f'{{{envelope},"choices":[{{"index":0,"delta":{delta}}}]}}')
        if b'"include_usage"' in body[-100:]:
            usage = f'{{"prompt_tokens":{len(body) // 4},"completion_tokens":{CHUNK_COUNT}}}'
            self.write_event(f'{{{envelope},"choices":[],"usage":{usage}}}')
        self.write_event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def write_event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Keeps each request out of the benchmark's output."""


@dataclass
class RecordingCost:
    """The CPU time is the recorder's alone. The peak memory is that of the largest process, which can be the program."""

    cpu_ms: float
    latency_ms: float
    disk_mb: float
    peak_mib: float


def prepare_command(scratch: Project, recorder: str, url: str, call_count: int, history_bytes: int) -> list[str]:
    """Writes the settings into `scratch`, and returns the command that runs the program under `recorder`."""
    provider = f'[providers.openai]\napi = "openai-chat"\nbase_url = "{url}/v1"\n'
    scratch.write("forkcast.toml", f'{provider}[prices."openai/small"]\ninput = 1\noutput = 2\n')
    variables = [
        f"PATH={os.environ['PATH']}",
        f"HOME={scratch.directory}",
        "OPENAI_API_KEY=sk-benchmark",
        f"OPENAI_BASE_URL={url}/v1",
        f"TIMEFORK_UPSTREAM_OPENAI={url}",
        f"TIMEFORK_UPSTREAM_DEFAULT={url}",
        f"TIMEFORK_TAPE={scratch.directory / '.timefork'}",
    ]
    return ["env", "-i", *variables, *RECORDERS[recorder], *PROGRAM, str(call_count), str(history_bytes), "result.json"]


def measure_recording(recorder: str, url: str, call_count: int, history_bytes: int) -> RecordingCost:
    with create_project() as scratch:
        command = prepare_command(scratch, recorder, url, call_count, history_bytes)
        os.sync()
        measurement = scratch.measure_command(*command)
        result = json.loads((scratch.directory / "result.json").read_text())
        return RecordingCost(
            cpu_ms=1000 * (measurement.cpu_s - result["cpu_seconds"]),
            latency_ms=1000 * result["call_seconds"],
            disk_mb=0 if recorder == "direct" else scratch.measure_disk_mb(f".{recorder}"),
            peak_mib=measurement.peak_mib,
        )


def count_syncs(recorder: str, url: str, call_count: int) -> int:
    """Returns the number of `fsync` and `fdatasync` calls in one recording."""
    with create_project() as scratch, tempfile.NamedTemporaryFile("r") as trace:
        tracer = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=fsync,fdatasync", f"--output={trace.name}"]
        scratch.measure_command(*tracer, *prepare_command(scratch, recorder, url, call_count, HISTORY_BYTES))
        return trace.read().count("sync(")


def measure_calls(url: str) -> dict[str, RecordingCost]:
    """Returns each recorder's medians for CALL_COUNT calls, less the times of a one-call recording, as start-up."""
    startups: dict[str, list[RecordingCost]] = {recorder: [] for recorder in RECORDERS}
    samples: dict[str, list[RecordingCost]] = {recorder: [] for recorder in RECORDERS}
    # The recorders alternate, so that a change in the machine's load affects them alike.
    for _ in range(REPEAT_COUNT):
        for recorder in RECORDERS:
            startups[recorder].append(measure_recording(recorder, url, 1, 100))
            samples[recorder].append(measure_recording(recorder, url, CALL_COUNT + 1, HISTORY_BYTES))
    costs = {recorder: compute_medians(samples[recorder]) for recorder in RECORDERS}
    for recorder, cost in costs.items():
        startup = compute_medians(startups[recorder])
        cost.cpu_ms -= startup.cpu_ms
        cost.latency_ms -= startup.latency_ms
    return costs


def compute_medians(costs: list[RecordingCost]) -> RecordingCost:
    return RecordingCost(**{name: statistics.median(vars(cost)[name] for cost in costs) for name in vars(costs[0])})


def report_comparison(url: str) -> RecordingCost:
    """Returns forkcast's cost."""
    costs = measure_calls(url)
    for recorder in ("forkcast", "timefork"):
        cost = costs[recorder]
        cost.latency_ms -= costs["direct"].latency_ms
        is_forkcast = recorder == "forkcast"
        report_figure(f"{recorder}: added CPU per call", cost.cpu_ms / CALL_COUNT, "ms")
        report_figure(f"{recorder}: added latency per call", cost.latency_ms / CALL_COUNT, "ms")
        report_figure(
            f"{recorder}: disk", cost.disk_mb, "MB", at_most=costs["timefork"].disk_mb if is_forkcast else None
        )
        report_figure(f"{recorder}: peak memory", cost.peak_mib, "MiB", at_most=60 if is_forkcast else None)
        syncs_per_call = (count_syncs(recorder, url, CALL_COUNT + 1) - count_syncs(recorder, url, 1)) / CALL_COUNT
        report_figure(f"{recorder}: syncs per call", syncs_per_call, "", at_least=1 if is_forkcast else None)
    forkcast, timefork = costs["forkcast"], costs["timefork"]
    report_figure("forkcast's share of timefork's CPU", 100 * forkcast.cpu_ms / timefork.cpu_ms, "%", at_most=10)
    latency_share = 100 * forkcast.latency_ms / timefork.latency_ms
    report_figure("forkcast's share of timefork's latency", latency_share, "%", at_most=20)
    return forkcast


def run_benchmarks() -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), StreamHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        base_cost = report_comparison(url)
        # Each reply adds 1 kB, so 1,000 calls need a longer history, and send 100 times the bytes.
        for name, call_count, max_ratio in [("history", CALL_COUNT, 10), ("history and calls", 10 * CALL_COUNT, 100)]:
            cost = measure_recording("forkcast", url, call_count, 10 * HISTORY_BYTES)
            report_figure(f"10 times the {name}: CPU", cost.cpu_ms / base_cost.cpu_ms, "times", at_most=max_ratio)
            report_figure(f"10 times the {name}: disk", cost.disk_mb / base_cost.disk_mb, "times", at_most=12)
            report_figure(f"10 times the {name}: peak memory", cost.peak_mib, "MiB", at_most=60)
        server.shutdown()
