"""A large experiment, its report, and the price of looking after every case."""

import json
import shutil

from harness import NO_CAP, Measurement, build_chain, create_project, generate_text, measure_median, report_figure

CASES = 3000
TWINS = '[twins.a]\n[twins.b]\ntemperature = 0.5\n[scores.digit]\nmatches = "^[0-9]*[0-4] "\n'


def run_benchmarks() -> None:
    with create_project() as scratch:
        scratch.write_pipeline(f'goal="$question"\n{build_chain(3)}')
        cases = (json.dumps({"id": f"c{case}", "question": generate_text(case, 200)}) for case in range(CASES))
        scratch.write("cases.jsonl", "\n".join(cases))
        scratch.write("twins.toml", TWINS)

        def run_experiment(*flags: str) -> Measurement:
            shutil.rmtree(scratch.directory / "job", ignore_errors=True)
            files = ["p.dot", "--cases", "cases.jsonl", "--twins", "twins.toml", "--logs-root", "job"]
            measured = scratch.run_forkcast("experiment", *files, *NO_CAP, *flags)
            assert measured.parse_json()["usage"]["turns"] == CASES * 2 * 3
            return measured

        fixed = measure_median(run_experiment)
        report_figure("experiment of 6,000 three-call runs: CPU", fixed.cpu_s, "s", at_most=5)
        report_figure("experiment of 6,000 three-call runs: peak memory", fixed.peak_mib, "MiB", at_most=200)
        reading = measure_median(lambda: scratch.run_forkcast("report", "job"))
        report_figure("its report, process start to exit", reading.wall_s, "s", at_most=1)
        report_figure("its report: CPU", reading.cpu_s, "s")

        # Every reply matches, so the twins tie, no verdict comes, and all cases are looked at.
        scratch.write("twins.toml", TWINS.replace("^[0-9]*[0-4] ", "."))
        looking = measure_median(lambda: run_experiment("--stop-when-decided"))
        report_figure("the same with --stop-when-decided, never decided: CPU", looking.cpu_s, "s", at_most=5)
