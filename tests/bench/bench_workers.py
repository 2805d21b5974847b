"""Twins in worker processes: how throughput scales, what a turn gains, and where one coordinator saturates."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from harness import FORKCAST, NO_CAP, Measurement, Project, build_chain, create_project, measure_median, report_figure

TURNS = 10
CONCURRENCY = 16


@contextmanager
def start_cluster(scratch: Project, workers: int, concurrency: int) -> Iterator[str]:
    """Apart from the job, so that the job's CPU time is the coordinator's alone."""
    command = [FORKCAST, "cluster", f"--workers={workers}", f"--concurrency={concurrency}", "--json"]
    keeper = subprocess.Popen(
        command, cwd=scratch.directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    try:
        assert keeper.stdout
        yield json.loads(keeper.stdout.readline())["url"]
    finally:
        keeper.terminate()
        keeper.wait()


def run_experiment(scratch: Project, runs: int, turns: int, *flags: str) -> Measurement:
    scratch.write_pipeline(f"default_fidelity=truncate\n{build_chain(turns)}")
    scratch.write("cases.jsonl", "".join(f'{{"id": "c{case}"}}\n' for case in range(runs)))
    scratch.write("twins.toml", "[twins.only]\n")
    command = ["experiment", "p.dot", "--cases", "cases.jsonl", "--twins", "twins.toml", *NO_CAP, *flags]
    measured = measure_median(lambda: scratch.run_forkcast(*command))
    assert measured.parse_json()["usage"]["turns"] == runs * turns
    return measured


def measure_scaling() -> None:
    runs, rates = 12 * CONCURRENCY, []
    with create_project(delay_ms=100) as scratch:
        for workers in (1, 4):
            with start_cluster(scratch, workers, CONCURRENCY) as broker:
                rates.append(runs * TURNS / run_experiment(scratch, runs, TURNS, "--broker", broker).wall_s)
            report_figure(f"{workers} x {CONCURRENCY} runs in flight, 100 ms a call", rates[-1], "turns/s")
    report_figure("throughput of four workers over one", rates[1] / rates[0], "times", at_least=3.6)


def measure_added_latency() -> None:
    turns = 1000
    with create_project() as scratch, start_cluster(scratch, 1, 1) as broker:
        here, there = run_experiment(scratch, 1, turns), run_experiment(scratch, 1, turns, "--broker", broker)
    report_figure("a turn in one process, with an instant model", here.wall_s * 1000 / turns, "ms")
    report_figure("what a worker adds to a turn", (there.wall_s - here.wall_s) * 1000 / turns, "ms", at_most=2)


def measure_saturation() -> None:
    """Workers, Redis and the model server share this machine's cores, so the CPU figure is the one that carries over."""
    runs = 2000
    with create_project() as scratch:
        for concurrency in (4, 16, 64, 256):
            with start_cluster(scratch, 4, concurrency) as broker:
                measured = run_experiment(scratch, runs, TURNS, "--broker", broker)
            report_figure(f"4 x {concurrency} runs in flight, instant model", runs * TURNS / measured.wall_s, "turns/s")
    report_figure("the coordinator's CPU time a turn", measured.cpu_s * 1000 / (runs * TURNS), "ms")
    report_figure("a coordinator with one core to itself saturates at", runs * TURNS / measured.cpu_s, "turns/s")


def run_benchmarks() -> None:
    for benchmark in (measure_scaling, measure_added_latency, measure_saturation):
        benchmark()
