"""The time from starting `resume` to its first model call, for jobs of 10,000 and of 1,000,000 events.

Running a million events would take minutes, so a short real job's journal is extended with copies of its own records.
"""

import json
import re
import shutil
import statistics
import subprocess
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import harness
from harness import NO_CAP, Project, build_chain, create_project, report_figure

EVENT_COUNTS = (10_000, 1_000_000)
SAMPLE_COUNT = 5
CALLS_PER_SAMPLE = 100
CALLS_PER_RUN = 3
CHECKSUM_FIELD_BYTES = len('{"crc":"00000000",')
KILL_TIMEOUT_S = 120


def get_journal_path(scratch: Project) -> Path:
    return scratch.directory / "job" / "journal.jsonl"


def replace_in_line(line: bytes, old: bytes, new: bytes) -> bytes:
    """Returns the journal line with its first `old` replaced by `new`, and with the matching checksum."""
    body = line[CHECKSUM_FIELD_BYTES:-1].replace(old, new, 1)
    return b'{"crc":"%08x",%s\n' % (zlib.crc32(body), body)


def extend_journal(scratch: Project, marker: bytes, pattern: bytes, first_number: int, event_count: int) -> None:
    """Truncates the journal after the lines that contain `marker`, and appends copies of them up to `event_count`.

    In each copy, `marker` is replaced by `pattern` formatted with a number that starts at `first_number`.
    """
    lines = get_journal_path(scratch).read_bytes().splitlines(keepends=True)
    template = [line for line in lines if marker in line]
    kept_count = lines.index(template[-1]) + 1
    copy_count = (event_count - kept_count) // len(template)
    with get_journal_path(scratch).open("wb") as journal:
        journal.writelines(lines[:kept_count])
        for number in range(first_number, first_number + copy_count):
            journal.writelines(replace_in_line(line, marker, pattern % number) for line in template)
    shutil.rmtree(scratch.directory / "job" / "snapshots")


def build_one_long_run(scratch: Project, event_count: int) -> None:
    loop = 'work [tools=none, prompt=x]; start -> work -> work; work -> exit [condition="outcome=skipped"]'
    scratch.write_pipeline(f"max_node_visits=999999; {loop}")
    scratch.run_forkcast("run", "p.dot", "--logs-root", "job", "--budget-turns", "3", *NO_CAP, status=3)
    extend_journal(scratch, b'"key":"work@2', b'"key":"work@%d', 3, event_count)


def build_many_runs(scratch: Project, event_count: int) -> None:
    # A case has about 36 events. The surplus cases are left for the resumes.
    case_count = event_count // 32 + 2 * SAMPLE_COUNT * CALLS_PER_SAMPLE
    scratch.write_pipeline(build_chain(CALLS_PER_RUN))
    scratch.write("cases.jsonl", "".join(json.dumps({"id": f"case{case}"}) + "\n" for case in range(case_count)))
    scratch.write("twins.toml", '[twins.a]\n[twins.b]\n[scores.replied]\nmatches = "."\n')
    inputs = ["p.dot", "--cases", "cases.jsonl", "--twins", "twins.toml", "--concurrency", "1"]
    scratch.run_forkcast("experiment", *inputs, "--logs-root", "job", "--budget-turns", "4", *NO_CAP, status=3)
    extend_journal(scratch, b'"run":0,', b'"run":%d,', 1, event_count)


def resume_until_cap(scratch: Project, turn_cap: int) -> None:
    scratch.run_forkcast("resume", "job", "--budget-turns", str(turn_cap), status=3)


def resume_until_killed(scratch: Project, turn_cap: int) -> None:
    expected_request_count = scratch.count_requests() + CALLS_PER_SAMPLE // 2
    deadline = time.monotonic() + KILL_TIMEOUT_S
    command = [harness.FORKCAST, "resume", "job", "--budget-turns", str(turn_cap + 100 * CALLS_PER_SAMPLE), "--json"]
    with subprocess.Popen(command, cwd=scratch.directory, stdout=subprocess.DEVNULL) as process:
        try:
            while scratch.count_requests() < expected_request_count:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} made fewer than {CALLS_PER_SAMPLE // 2} calls")
                time.sleep(0.02)
        finally:
            process.kill()


def measure_first_call_ms(scratch: Project, resume_job: Callable[[Project, int], None]) -> float:
    """Returns the time from the start of the process until it has the reply to its first call."""
    journal = get_journal_path(scratch).read_bytes()
    turn_cap = journal.count(b'"event":{"call_started"') + CALLS_PER_SAMPLE
    start_offset = journal.rfind(b"\n") + 1
    subprocess.run(["sync"], check=True)
    started_ms = time.time() * 1000
    resume_job(scratch, turn_cap)
    new_lines = get_journal_path(scratch).read_bytes()[start_offset:]
    first_reply = re.search(rb'"at":(\d+),[^\n]*"event":\{"call_finished"', new_lines)
    if first_reply is None:
        raise RuntimeError("the resume finished no call")
    return int(first_reply[1]) - started_ms


def run_benchmarks() -> None:
    for shape, build_job in (("one run", build_one_long_run), ("many runs", build_many_runs)):
        medians_ms: dict[str, list[float]] = {"stop": [], "kill": []}
        for event_count in EVENT_COUNTS:
            with create_project() as scratch:
                build_job(scratch, event_count)
                name = f"{event_count:,} events in {shape}"
                report_figure(f"{name}, with no snapshot", measure_first_call_ms(scratch, resume_until_cap), "ms")
                for ending, resume_job in (("stop", resume_until_cap), ("kill", resume_until_killed)):
                    # The first sample follows the previous kind of ending, so it is discarded.
                    samples_ms = [measure_first_call_ms(scratch, resume_job) for _ in range(SAMPLE_COUNT + 1)][1:]
                    medians_ms[ending].append(statistics.median(samples_ms))
                    report_figure(f"{name}, after a {ending}", medians_ms[ending][-1], "ms")
        for ending, (small_ms, large_ms) in medians_ms.items():
            report_figure(f"{shape}, after a {ending}: large over small", large_ms / small_ms, "times", at_most=2)
