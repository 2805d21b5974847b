"""forkcast beside LangGraph and beside the floor, with the same work and the same durability."""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness import (
    FLOOR,
    MESSAGE_BYTES,
    NO_CAP,
    Measurement,
    Project,
    build_chain,
    create_project,
    generate_text,
    measure_median,
    report_figure,
)

TWINS, CALLS, DELAY_MS = 1000, 9, 200


def measure_new_job(scratch: Project, calls: int, measure: Callable[[], Measurement], times: int = 3) -> Measurement:
    """Each time with nothing in `out`, and checked against the server's count."""

    def measure_once() -> Measurement:
        shutil.rmtree(scratch.directory / "out", ignore_errors=True)
        (scratch.directory / "out").mkdir()
        before = scratch.count_requests()
        measured = measure()
        assert scratch.count_requests() - before == calls
        return measured

    return measure_median(measure_once, times)


def run_langgraph(scratch: Project, work: str, count: int) -> Measurement:
    side = str(Path(__file__).with_name("langgraph_baseline.py"))
    return scratch.measure_command(sys.executable, side, work, str(count), scratch.url, "out/checkpoints.db")


def prepare_pipeline_fork(scratch: Project, twins: int) -> list[str]:
    """A 20-node thread is the 40 messages."""
    scratch.write_pipeline(f"default_fidelity=full\n{build_chain(20 + CALLS, MESSAGE_BYTES)}")
    scratch.run_forkcast("run", "p.dot", "--logs-root", "source", "--budget-turns", "20", status=3)
    scratch.write("twins.toml", f"repeats = {twins // 2}\n[twins.a]\n[twins.b]\n")
    return ["fork", "source", "--at", "n21", "--twins", "twins.toml", "--concurrency", str(twins), *NO_CAP]


def prepare_conversation_fork(scratch: Project, twins: int) -> list[str]:
    """Five replies of the bot and four of the simulated user."""
    messages = [
        {"role": ["assistant", "user"][at % 2], "content": generate_text(at, MESSAGE_BYTES)} for at in range(40)
    ]
    scratch.write("chat.jsonl", json.dumps({"id": "chat", "persona": "A customer.", "messages": messages}))
    rules = '[[triggers]]\npattern = "^Message 39 "\n[user]\nmax_exchanges = 5\n'
    scratch.write("chat.toml", f"repeats = {twins // 2}\n[twins.a]\n[twins.b]\n{rules}")
    return ["fork", "chat.jsonl", "--twins", "chat.toml", "--concurrency", str(twins), *NO_CAP]


def measure_forks() -> None:
    with create_project(DELAY_MS) as scratch:
        calls = TWINS * CALLS
        floor = measure_new_job(
            scratch, calls, lambda: scratch.measure_command(FLOOR, "forks", scratch.url, str(TWINS), str(CALLS))
        )
        report_figure("forks: bare reqwest client, CPU", floor.cpu_s, "s")
        report_figure("forks: bare reqwest client, wall", floor.wall_s, "s")
        theirs = measure_new_job(scratch, calls, lambda: run_langgraph(scratch, "forks", TWINS), times=1)
        their_disk = scratch.measure_disk_mb("out")
        report_figure("forks: LangGraph, CPU", theirs.cpu_s, "s")
        report_figure("forks: LangGraph, wall", theirs.wall_s, "s")
        report_figure("forks: LangGraph, peak memory", theirs.peak_mib, "MiB")
        report_figure("forks: LangGraph, disk", their_disk, "MB")
        for kind, prepare in [("a pipeline", prepare_pipeline_fork), ("a conversation", prepare_conversation_fork)]:
            command = [*prepare(scratch, TWINS), "--logs-root", "out"]
            ours = measure_new_job(scratch, calls, lambda command=command: scratch.run_forkcast(*command))  # type: ignore[misc]
            name, disk = f"forks of {kind}", scratch.measure_disk_mb("out")
            report_figure(f"{name}: CPU ({ours.cpu_s:.2f} s)", ours.cpu_s / theirs.cpu_s, "of LangGraph's", at_most=0.1)
            report_figure(f"{name}: wall", ours.wall_s, "s", at_most=1.5 * CALLS * DELAY_MS / 1000)
            memory_share = ours.peak_mib / theirs.peak_mib
            report_figure(f"{name}: peak memory ({ours.peak_mib:.0f} MiB)", memory_share, "of LangGraph's", at_most=0.5)
            report_figure(f"{name}: disk ({disk:.1f} MB)", disk / their_disk, "of LangGraph's", at_most=0.5)


def measure_steps(count: int, share: float) -> None:
    with create_project() as scratch:
        scratch.write_pipeline(f"default_fidelity=truncate\n{build_chain(count)}")
        times = 5 if count > 10 else 11
        floor = measure_new_job(
            scratch, count, lambda: scratch.measure_command(FLOOR, "steps", scratch.url, str(count), "out/log"), times
        )
        theirs = measure_new_job(scratch, count, lambda: run_langgraph(scratch, "steps", count))
        ours = measure_new_job(
            scratch, count, lambda: scratch.run_forkcast("run", "p.dot", "--logs-root", "out"), times
        )
        report_figure(f"{count} steps: bare call, append and sync", floor.wall_s * 1000, "ms")
        report_figure(f"{count} steps: LangGraph", theirs.wall_s * 1000, "ms")
        name = f"{count} steps: forkcast ({ours.wall_s * 1000:.0f} ms)"
        report_figure(name, ours.wall_s / theirs.wall_s, "of LangGraph's", at_most=round(share, 3))
        if count > 10:
            report_figure(
                "a durable step, beyond the floor", (ours.wall_s - floor.wall_s) * 1000 / count, "ms", at_most=0.3
            )
        else:
            report_figure(f"{count} steps, from process start to exit", ours.wall_s * 1000, "ms", at_most=40)


def run_benchmarks() -> None:
    measure_steps(3, 1 / 20)
    measure_steps(1000, 1 / 3)
    measure_forks()
