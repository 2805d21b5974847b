"""The accuracy and model calls of `forkcast bisect` and of timefork's, on one program with a planted mistake."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bisect_agent import STEP_COUNT
from harness import FORKCAST, report_figure

AGENT_COMMAND = [os.path.realpath(sys.executable), "-S", "bisect_agent.py"]
TIMEFORK = [sys.executable, "-m", "timefork"]
TWINS = '[twins.current]\n[scores.right]\nmatches = "fine"\n'


@dataclass
class FaultInjectingModel:
    """Makes one mistake while it is recorded. A rerun passes at `rate_after` if its history has the mistake."""

    planted_step: int = 1
    rate_before: float = 1
    rate_after: float = 0
    is_recording: bool = True
    rerun_call_count: int = 0
    generator: random.Random = field(default_factory=random.Random)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def generate_reply(self, replies: list[str]) -> str:
        step = len(replies) + 1
        if self.is_recording:
            return "lost" if step >= self.planted_step else "fine"
        with self.lock:
            self.rerun_call_count += 1
            is_lost = "lost" in replies
            if step == STEP_COUNT:
                is_lost = self.generator.random() >= (self.rate_after if is_lost else self.rate_before)
        return "lost" if is_lost else "fine"


class ModelServer(ThreadingHTTPServer):
    model = FaultInjectingModel()


class ChatHandler(BaseHTTPRequestHandler):
    server: ModelServer

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        replies = [message["content"] for message in messages if message["role"] == "assistant"]
        message = {"role": "assistant", "content": self.server.model.generate_reply(replies)}
        usage = {"prompt_tokens": 5 * len(messages), "completion_tokens": 1}
        body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage})
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


@dataclass
class Trial:
    directory: Path
    server: ModelServer

    def run_command(self, *command: str, check: bool = True) -> str:
        """Runs with a clean environment, in which every provider's address is the local server."""
        url = f"http://127.0.0.1:{self.server.server_port}"
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory.parent),
            "OPENAI_API_KEY": "sk-benchmark",
            "OPENAI_BASE_URL": f"{url}/v1",
        }
        environment |= {f"TIMEFORK_UPSTREAM_{name}": url for name in ["OPENAI", "ANTHROPIC", "GOOGLE"]}
        process = subprocess.run(
            command, cwd=self.directory, env=environment, capture_output=True, text=True, check=False
        )
        if check and process.returncode != 0:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{process.stderr[-2000:]}")
        return process.stdout


def bisect_with_forkcast(trial: Trial) -> int | None:
    (trial.directory / "twins.toml").write_text(TWINS)
    trial.run_command(FORKCAST, "record", "--", *AGENT_COMMAND, check=False)
    trial.server.model.is_recording = False
    # One probe at a time, so that the seeded draws reach the same probes in every execution.
    output = trial.run_command(FORKCAST, "bisect", "last", "--twins", "twins.toml", "--concurrency", "1", "--json")
    search = json.loads(output)["bisect"][0]
    return int(search["step"]) if search["outcome"] == "found" else None


def bisect_with_timefork(repeat_count: int, trial: Trial) -> int | None:
    trial.run_command(*TIMEFORK, "record", "--", *AGENT_COMMAND, check=False)
    trial.server.model.is_recording = False
    output = trial.run_command(*TIMEFORK, "bisect", "last", "--repeats", str(repeat_count), check=False)
    if "probes" not in output:
        raise RuntimeError(f"timefork did not bisect:\n{output}")
    match = re.search(r"step (\d+) is the step that broke it", output)
    # timefork counts steps from 0.
    return int(match[1]) + 1 if match else None


def measure_tool(name: str, bisect: Callable[[Trial], int | None], rates: tuple[float, float], trial_count: int) -> int:
    """Reports the figures of one tool, with the planted steps evenly spaced. Returns how many steps it named wrongly."""
    exact_count = wrong_step_count = call_count = 0
    with ModelServer(("127.0.0.1", 0), ChatHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for seed in range(trial_count):
            server.model = FaultInjectingModel(
                seed * STEP_COUNT // trial_count + 1, *rates, generator=random.Random(seed)
            )
            with tempfile.TemporaryDirectory() as home:
                directory = Path(home) / "project"
                directory.mkdir()
                shutil.copy(Path(__file__).with_name("bisect_agent.py"), directory)
                step = bisect(Trial(directory, server))
            exact_count += step == server.model.planted_step
            wrong_step_count += step not in (None, server.model.planted_step)
            call_count += server.model.rerun_call_count
        server.shutdown()
    label = f"{name}, passing at {rates[0]:g} then {rates[1]:g}"
    report_figure(f"{label}: exact", exact_count, f"of {trial_count}")
    report_figure(f"{label}: a wrong step", wrong_step_count, f"of {trial_count}")
    report_figure(f"{label}: model calls", call_count / trial_count, "a search")
    return wrong_step_count


def compare_tools() -> None:
    measure_tool("forkcast", bisect_with_forkcast, (1, 0), STEP_COUNT // 2)
    measure_tool("timefork", partial(bisect_with_timefork, 1), (1, 0), STEP_COUNT // 2)
    noisy_rates = (0.8, 0.1)
    wrong_count = measure_tool("forkcast", bisect_with_forkcast, noisy_rates, STEP_COUNT)
    peer_wrong_count = min(
        measure_tool(f"timefork -r {repeats}", partial(bisect_with_timefork, repeats), noisy_rates, STEP_COUNT)
        for repeats in [1, 3]
    )
    report_figure("forkcast's wrong steps with noise", wrong_count, "trials", at_most=peer_wrong_count / 5)


def run_benchmarks() -> None:
    simulations = ["cargo", "test", "-q", "--release", "-p", "forkcast-analysis", "--test=bisect", "--bench=retirement"]
    environment = os.environ | {"FORKCAST_TRIALS": "1000"}
    subprocess.run([*simulations, "--", "--nocapture"], env=environment, check=True)
    compare_tools()
