"""How quickly the server's pages answer in a large project, and that a stalled event reader slows no run."""

import http.client
import json
import os
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import FORKCAST, NO_CAP, Project, build_chain, create_project, report_figure

TOKEN = "benchmark"
JOBS = 5000
RUNS = 10_000
GOAL_MS = 100


@dataclass
class Server:
    port: int

    def send_request(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, text, {"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        answer = response.read()
        if response.status != http.client.OK:
            raise RuntimeError(f"{path} gave {response.status}: {answer[-500:]!r}")
        return answer

    def measure_latency_ms(self, path: str, times: int = 9) -> float:
        def measure_once() -> float:
            started = time.perf_counter()
            self.send_request(path)
            return (time.perf_counter() - started) * 1000

        return statistics.median(measure_once() for _ in range(times))

    def is_busy(self) -> bool:
        return bool(json.loads(self.send_request("/pipelines?limit=1"))["jobs"][0]["status"] == "running")


@contextmanager
def start_server(scratch: Project) -> Iterator[Server]:
    command, environment = [FORKCAST, "serve", "--listen=0", "--json"], {**os.environ, "FORKCAST_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=scratch.directory, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Server(urlsplit(json.loads(process.stdout.readline())["url"]).port or 0)
        finally:
            process.kill()


def measure_many_jobs() -> None:
    with create_project() as scratch:
        scratch.write_pipeline('ask [prompt="About $topic", tools=none]; start -> ask -> exit')
        job = Path(scratch.run_forkcast("run", "p.dot", "--param=topic=tides").parse_json()["logs_dir"])
        summary = json.loads((job / "summary.json").read_text())
        for copy in range(1, JOBS):
            directory = shutil.copytree(job, Path(f"{job}-{copy}"), ignore=shutil.ignore_patterns("snapshots"))
            summary["details"]["params"]["topic"] = f"topic-{copy:04}"
            (directory / "summary.json").write_text(json.dumps(summary))
        started = time.perf_counter()
        with start_server(scratch) as server:
            report_figure(f"{JOBS} jobs: the server's start", (time.perf_counter() - started) * 1000, "ms")
            first_search_ms = server.measure_latency_ms("/?search=topic-0042", 1)
            report_figure(f"{JOBS} jobs: the first search", first_search_ms, "ms", at_most=GOAL_MS)
            assert json.loads(server.send_request("/pipelines"))["total"] == JOBS
            assert json.loads(server.send_request("/pipelines?search=topic-0042"))["total"] == 1
            pages = {
                "a search": "/?search=topic-00&status=success",
                "the list": "/",
                "a job": f"/jobs/{job.name}",
                "workers": "/cluster",
            }
            for name, path in pages.items():
                report_figure(f"{JOBS} jobs: {name}", server.measure_latency_ms(path), "ms", at_most=GOAL_MS)


def measure_large_job(twins: int) -> None:
    cases = RUNS // twins
    name = f"{twins} twins on {cases} case(s)"
    # The server starts before the job, so that it has not read the journal ahead.
    with create_project() as scratch, start_server(scratch) as server:
        scratch.write_pipeline('ask [prompt="Case $number, in tone $tone", tools=none]; start -> ask -> exit')
        scratch.write("cases.csv", "number\n" + "".join(f"{case}\n" for case in range(cases)))
        tables = "".join(f"[twins.t{twin}]\nparams.tone = {twin}\n" for twin in range(twins))
        scratch.write("twins.toml", f'{tables}[scores.even]\nmatches = "[02468] "\n')
        scratch.run_forkcast("experiment", "p.dot", "--cases=cases.csv", "--twins=twins.toml", *NO_CAP)
        started = time.perf_counter()
        first_view = server.send_request("/jobs/last")
        first_view_ms = (time.perf_counter() - started) * 1000
        assert b"than t0 on even" in first_view
        report_figure(f"{name}: the first view, with the verdict", first_view_ms, "ms", at_most=GOAL_MS)
        report_figure(f"{name}: the complete page after it", server.measure_latency_ms("/jobs/last", 1), "ms")
        pages = {"comparison": "", "side by side": "/cases?all=true", "runs": "/runs", "one run": "/runs/9999"}
        for page, path in pages.items():
            report_figure(f"{name}: {page}", server.measure_latency_ms(f"/jobs/last{path}"), "ms", at_most=GOAL_MS)
        report_figure(
            f"{name}: the report's size", len(server.send_request("/pipelines/last/report")) / 1e6, "MB", at_most=5
        )


def measure_stalled_reader() -> None:
    def measure_seconds(server: Server, *, with_reader: bool) -> float:
        started = time.perf_counter()
        job = json.loads(server.send_request("/experiments", request))["id"]
        with socket.socket() as reader:
            if with_reader:
                reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                reader.connect(("127.0.0.1", server.port))
                headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
                reader.sendall(f"GET /pipelines/{job}/events HTTP/1.1\r\n{headers}\r\n".encode())
                assert reader.recv(12) == b"HTTP/1.1 200"
            while server.is_busy():
                time.sleep(0.01)
        return time.perf_counter() - started

    request = {"file": "p.dot", "twins": "repeats = 1000\n[twins.only]", "budget": {"tokens": "1000000M"}}
    with create_project() as scratch, start_server(scratch) as server:
        scratch.write_pipeline(build_chain(5))
        ratios = [
            measure_seconds(server, with_reader=True) / measure_seconds(server, with_reader=False) for _ in range(3)
        ]
        report_figure("a job's time with a stalled event reader", statistics.median(ratios), "times", at_most=1.15)


def run_benchmarks() -> None:
    measure_many_jobs()
    measure_large_job(twins=2)
    measure_large_job(twins=RUNS)
    measure_stalled_reader()
