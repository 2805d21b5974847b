"""The same jobs through the command line, the HTTP API and the Rust API, and messages posted to a watch."""

import json
import time
from collections.abc import Callable

from bench_pages import Server, start_server
from harness import RELEASE, Project, build_chain, create_project, generate_text, report_figure

RUST_API = str(RELEASE / "examples" / "rust_api")


def wait_for_end(server: Server, job: str) -> None:
    """The stream of events closes with the job."""
    server.send_request(f"/pipelines/{job}/events")
    assert json.loads(server.send_request(f"/pipelines/{job}"))["status"] == "success"


def time_command_line(scratch: Project, jobs: int) -> float:
    return sum(scratch.run_forkcast("run", "p.dot").wall_s for _ in range(jobs))


def time_http_api(scratch: Project, jobs: int) -> float:
    with start_server(scratch) as server:
        started = time.perf_counter()
        for _ in range(jobs):
            wait_for_end(server, json.loads(server.send_request("/pipelines", {"file": "p.dot"}))["id"])
        return time.perf_counter() - started


def time_rust_api(scratch: Project, jobs: int) -> float:
    return scratch.measure_command(RUST_API, str(jobs)).wall_s


def measure_interfaces(steps: int, jobs: int) -> None:
    interfaces: dict[str, Callable[[Project, int], float]] = {
        "the command line": time_command_line,
        "the HTTP API": time_http_api,
        "the Rust API": time_rust_api,
    }
    for name, interface in interfaces.items():
        with create_project() as scratch:
            scratch.write_pipeline(f"default_fidelity=truncate\n{build_chain(steps)}")
            milliseconds = interface(scratch, jobs) * 1000 / jobs
            assert scratch.count_requests() == steps * jobs
            report_figure(f"a job of {steps} steps through {name}", milliseconds, "ms", at_most=40 + steps)


def measure_posted_messages(batch: int, batches: int) -> None:
    with create_project() as scratch, start_server(scratch) as server:
        twins = '[twins.a]\n[[triggers]]\npattern = "real person"\n[user]\nmax_exchanges = 1\n'
        route = f"/pipelines/{json.loads(server.send_request('/watches', {'twins': twins}))['id']}/messages"
        messages = [
            {"conversation_id": f"c{at // 20}", "id": f"m{at}", "role": "user", "content": generate_text(at, 200)}
            for at in range(batch * batches)
        ]
        messages[-1]["content"] = "A real person, please."
        started = time.perf_counter()
        for first in range(0, len(messages), batch):
            server.send_request(route, {"messages": messages[first : first + batch]})
        while not scratch.count_requests():
            time.sleep(0.002)
        report_figure(f"messages posted {batch} at a time", len(messages) / (time.perf_counter() - started), "a second")


def run_benchmarks() -> None:
    measure_interfaces(3, 50)
    measure_interfaces(1000, 5)
    measure_posted_messages(1, 1000)
    measure_posted_messages(1000, 100)
