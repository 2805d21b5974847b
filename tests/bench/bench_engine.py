"""The engine at large sizes, and whether its cost grows faster than the work."""

import shutil
import time

from bench_langgraph import CALLS, prepare_pipeline_fork
from harness import NO_CAP, Measurement, build_chain, create_project, generate_text, measure_median, report_figure


def measure_thread_growth() -> None:
    sizes = []
    for turns in (200, 2000):
        with create_project() as scratch:
            scratch.write_pipeline(f"default_fidelity=full\n{build_chain(turns)}")
            scratch.run_forkcast("run", "p.dot", "--logs-root", "job", *NO_CAP)
            sizes.append((scratch.directory / "job/journal.jsonl").stat().st_size / turns)
            report_figure(f"journal of a {turns}-turn thread", sizes[-1], "bytes a turn")
    report_figure("journal bytes a turn, 2,000 turns over 200", sizes[1] / sizes[0], "times", at_most=1.1)


def measure_twin_growth() -> None:
    figures = []
    for twins in (1000, 10_000):
        # Slow enough that every twin is in flight at once.
        with create_project(delay_ms=twins // 5) as scratch:
            measured = scratch.run_forkcast(*prepare_pipeline_fork(scratch, twins), "--logs-root", "job")
            assert measured.parse_json()["usage"]["turns"] == twins * CALLS
            figures.append((measured.cpu_s, measured.peak_mib, scratch.measure_disk_mb("job")))
    report_figure("10,000 twins in flight: peak memory", figures[1][1], "MiB", at_most=1024)
    for name, small, large in zip(("CPU", "memory", "disk"), *figures, strict=True):
        report_figure(
            f"10,000 twins over 1,000: {name} ({large:.3g} over {small:.3g})", large / small, "times", at_most=12
        )


def measure_large_graphs() -> None:
    with create_project() as scratch:
        scratch.write_pipeline(build_chain(10_000, 200))
        report_figure(
            "validate 10,000 nodes",
            measure_median(lambda: scratch.run_forkcast("validate", "p.dot")).wall_s * 1000,
            "ms",
            at_most=200,
        )
        branches = "".join(f'b{branch} [prompt="{branch}"]; split -> b{branch} -> join\n' for branch in range(1000))
        fan = "node [tools=none]; split [shape=component, max_parallel=64]; join [shape=tripleoctagon]"
        scratch.write_pipeline(f"{fan}\n{branches}start -> split; join -> exit")
        report_figure(
            "1,000-way fan-out, CPU a branch",
            measure_median(lambda: scratch.run_forkcast("run", "p.dot")).cpu_s,
            "ms",
            at_most=0.5,
        )


def measure_snapshots() -> None:
    with create_project() as scratch:
        for file in range(10_000):
            scratch.write(f"tree/directory{file % 200}/file{file}.txt", generate_text(file, 2000))
        # A file written this instant is always read again.
        time.sleep(3)

        def run_commands(count: int) -> Measurement:
            shutil.rmtree(scratch.directory / ".forkcast", ignore_errors=True)
            scratch.write_pipeline(
                f"node [shape=parallelogram, tool_command=true]; start -> {' -> '.join(f'c{n}' for n in range(count))} -> exit"
            )
            return scratch.run_forkcast("run", "p.dot", "--cwd", "tree")

        first, more = measure_median(lambda: run_commands(1)), measure_median(lambda: run_commands(41))
        report_figure("first snapshot of 10,000 files", first.wall_s * 1000, "ms")
        report_figure(
            "a command and a snapshot of 10,000 unchanged files",
            (more.wall_s - first.wall_s) * 1000 / 40,
            "ms",
            at_most=100,
        )


def measure_listing() -> None:
    with create_project() as scratch:
        scratch.write_pipeline(build_chain(1))
        for _ in range(1000):
            scratch.run_forkcast("run", "p.dot")
        report_figure("ls of 1,000 jobs", measure_median(lambda: scratch.run_forkcast("ls")).wall_s * 1000, "ms")


def run_benchmarks() -> None:
    for benchmark in (
        measure_thread_growth,
        measure_large_graphs,
        measure_snapshots,
        measure_listing,
        measure_twin_growth,
    ):
        benchmark()
