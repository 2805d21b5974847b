"""Every other feature, at two sizes: its time at the larger, and whether it grew faster than the work."""

import json
import random
from collections.abc import Callable
from functools import partial

from harness import FORKCAST, NO_CAP, Project, create_project, measure_median, report_figure

RANDOM = random.Random(1)
WORDS = ["".join(RANDOM.choices("abcdefghijklmnopqrstuvwxyz", k=RANDOM.randint(3, 9))) for _ in range(20_000)]
GROWTH = 10
TRIGGER = '[[triggers]]\npattern = "real person"\n[user]\nmax_exchanges = 1\n[scores.spoke]\nmatches = "twin"\n'


def generate_sentence(words: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=words))


def write_chats(scratch: Project, count: int) -> None:
    def build_chat(number: int) -> str:
        messages = [{"role": ["user", "assistant"][at % 2], "content": generate_sentence(30)} for at in range(20)]
        return json.dumps({"id": number, "messages": [*messages, {"role": "user", "content": "A real person!"}]})

    scratch.write("chats.jsonl", "\n".join(map(build_chat, range(count))))


def measure_conversations(scratch: Project, size: int) -> dict[str, float]:
    write_chats(scratch, 500 * size)
    scratch.write("twins.toml", f"[twins.a]\n[twins.b]\n{TRIGGER}")
    commands = {
        "plan of 5,000 conversations": ["plan", "chats.jsonl", "--twins", "twins.toml"],
        "fork of them into 10,000 runs": ["fork", "chats.jsonl", "--twins", "twins.toml", *NO_CAP],
        "report of that job": ["report", "last"],
        "report --html": ["report", "last", "--html", "report.html"],
        "show": ["show", "last"],
        "logs": ["logs", "last"],
        **{f"export as {form}": ["export", "last", "--format", form] for form in ("jsonl", "csv", "xes", "event-log")},
    }
    return {
        name: measure_median(partial(scratch.measure_command, FORKCAST, *command)).wall_s
        for name, command in commands.items()
    }


def measure_retrieval(scratch: Project, size: int) -> dict[str, float]:
    write_chats(scratch, 200)
    for document in range(500 * size):
        scratch.write(f"knowledge/{document}.md", "\n\n".join(generate_sentence(100) for _ in range(5)))
    scratch.write("twins.toml", f'[twins.a]\nknowledge = ["knowledge"]\n{TRIGGER}')
    seconds = scratch.run_forkcast("fork", "chats.jsonl", "--twins", "twins.toml", *NO_CAP).wall_s
    return {"200 replies with BM25 over 5,000 documents (18 MB)": seconds}


def measure_classification(scratch: Project, size: int) -> dict[str, float]:
    """Each conversation has 11 messages of the user's, and only its last is in the catalogue."""
    write_chats(scratch, 20 * size)
    labels = [
        {"label": "escalation", "examples": ["A real person!"], "pattern": "real person"},
        {"label": "other", "examples": [generate_sentence(30) for _ in range(5)]},
    ]
    scratch.write("labels.json", json.dumps(labels))
    seconds = {}
    for name, methods in [("patterns", '"regex"'), ("embeddings", '"embeddings"'), ("a model", '"regex", "model"')]:
        classifier = f'[classifier]\nuser_catalogue = "labels.json"\nmethods = [{methods}]\n'
        trigger = '[[triggers]]\ntouchpoint = "escalation"\n[user]\nmax_exchanges = 1\n'
        scratch.write("twins.toml", f"[twins.a]\n{classifier}{trigger}")
        forked = scratch.run_forkcast("fork", "chats.jsonl", "--twins", "twins.toml", *NO_CAP)
        assert forked.parse_json()["planned_runs"] == 20 * size
        seconds[f"2,200 messages labelled by {name}"] = forked.wall_s
    return seconds


def measure_embedded_model() -> None:
    with create_project() as scratch:

        def measure_seconds(words: int, limit: int) -> tuple[float, dict[str, int]]:
            settings = f'model="local/HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens={limit}, on_length=accept'
            scratch.write_pipeline(
                f'ask [{settings}, prompt="{generate_sentence(words)} Tell a long story."]; start -> ask -> exit'
            )
            run = scratch.run_forkcast("run", "p.dot").parse_json()["runs"][0]
            return run["latency_ms"] / 1000, run["usage"]

        took, usage = measure_seconds(250, 1)
        report_figure("the embedded model reads", usage["input_tokens"] / took, "tokens/s")
        took, usage = measure_seconds(0, 150)
        report_figure("the embedded model writes", usage["output_tokens"] / took, "tokens/s")


def measure_growth(measure: Callable[[Project, int], dict[str, float]]) -> None:
    with create_project() as small, create_project() as large:
        before, after = measure(small, 1), measure(large, GROWTH)
    for name, seconds in after.items():
        report_figure(f"{name} ({seconds:.2f} s)", seconds / before[name], "times a tenth of it", at_most=1.5 * GROWTH)


def run_benchmarks() -> None:
    measure_growth(measure_conversations)
    measure_growth(measure_retrieval)
    measure_growth(measure_classification)
    measure_embedded_model()
