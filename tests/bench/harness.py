"""A scratch project with a model server, and measuring a process from outside."""

import json
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RELEASE = Path(__file__).resolve().parents[2] / "target" / "release"
FORKCAST = str(RELEASE / "forkcast")
FLOOR = str(RELEASE / "forkcast-floor")
MESSAGE_BYTES = 400
NO_CAP = ["--budget-tokens", "1000000M"]
MISSED: list[str] = []


@dataclass
class Measurement:
    wall_s: float
    cpu_s: float
    peak_mib: float
    stdout: str

    def parse_json(self) -> Any:  # noqa: ANN401
        return json.loads(self.stdout)


@dataclass
class Project:
    directory: Path
    url: str

    def write(self, name: str, text: str) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)

    def write_pipeline(self, body: str) -> None:
        self.write("p.dot", f"digraph p {{\nstart [shape=Mdiamond]; exit [shape=Msquare]\n{body}\n}}\n")

    def measure_command(self, *command: str, status: int = 0) -> Measurement:
        """Through `forkcast-floor measure`, since a child of Python would be charged Python's memory."""
        with tempfile.NamedTemporaryFile() as usage, tempfile.TemporaryFile("w+") as out:
            measuring = [FLOOR, "measure", usage.name, *command]
            done = subprocess.run(
                measuring, cwd=self.directory, stdout=out, stderr=subprocess.PIPE, text=True, check=False
            )
            if done.returncode != status:
                raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stderr[-2000:]}")
            out.seek(0)
            wall_s, cpu_s, peak_mib = map(float, Path(usage.name).read_text().split())
            return Measurement(wall_s, cpu_s, peak_mib, out.read())

    def run_forkcast(self, *arguments: str, status: int = 0) -> Measurement:
        return self.measure_command(FORKCAST, *arguments, "--json", status=status)

    def count_requests(self) -> int:
        with urllib.request.urlopen(self.url.removesuffix("/v1") + "/stats") as stats:
            return int(json.load(stats)["requests"])

    def measure_disk_mb(self, name: str) -> float:
        """Blocks in use, so that many small files count for what they cost."""
        paths = [self.directory / name, *(self.directory / name).rglob("*")]
        return sum(path.lstat().st_blocks for path in paths) * 512 / 1e6


@contextmanager
def create_project(delay_ms: int = 0) -> Iterator[Project]:
    """Its default model, `lab/small`, answers with 400 new bytes after `delay_ms`."""
    command = [str(RELEASE / "forkcast-model-server"), f"--delay-ms={delay_ms}", f"--reply-bytes={MESSAGE_BYTES}"]
    # Beside the build and not in /tmp, which may be in memory and would make every sync free.
    directory = Path(tempfile.mkdtemp(dir=RELEASE.parent))
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        assert server.stdout
        scratch = Project(directory, server.stdout.readline().strip())
        provider = f'[providers.lab]\napi = "openai-chat"\nbase_url = "{scratch.url}"\nmax_concurrency = 100000\n'
        scratch.write("forkcast.toml", f'model = "lab/small"\n{provider}[prices."lab/small"]\ninput = 1\noutput = 2\n')
        yield scratch
    finally:
        server.kill()
        server.wait()
        shutil.rmtree(directory)


def build_chain(count: int, prompt_bytes: int = 20) -> str:
    """Nodes n1 to nCOUNT in a row, each one call with a prompt of its own."""
    nodes = "".join(f'n{node} [prompt="{generate_text(node, prompt_bytes)}"]\n' for node in range(1, count + 1))
    return f"node [tools=none]\n{nodes}start -> {''.join(f'n{node} -> ' for node in range(1, count + 1))}exit"


def generate_text(number: int, length: int) -> str:
    return (f"Message {number} says something else. " * length)[:length]


def measure_median(measure: Callable[[], Measurement], times: int = 3) -> Measurement:
    """The run with the middle wall time. Each starts on a disk with nothing left to write."""
    runs = []
    for _ in range(times):
        subprocess.run(["sync"], check=True)
        time.sleep(0.1)
        runs.append(measure())
    return sorted(runs, key=lambda run: run.wall_s)[times // 2]


def report_figure(
    name: str, value: float, unit: str, at_most: float | None = None, at_least: float | None = None
) -> None:
    goal = "" if at_most is None else f"  (goal: at most {at_most:g})"
    goal += "" if at_least is None else f"  (goal: at least {at_least:g})"
    missed = (at_most is not None and value > at_most) or (at_least is not None and value < at_least)
    MISSED.extend([name] * missed)
    digits = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    print(f"{name:<66}{digits:>9} {unit}{goal}{'  MISSED' * missed}", flush=True)
