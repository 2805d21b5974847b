"""Reading 1 GB of spans: `plan` on OTLP JSON in which each call repeats its conversation so far."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import create_project, generate_text, measure_median, report_figure

TOTAL_BYTES = 10**9
TEXT_BYTES = 400
REQUEST_START = '{"resourceSpans": [{"scopeSpans": [{"spans": ['
REQUEST_END = "]}]}]}"


@dataclass
class Workload:
    convention: str
    turn_count: int
    """With one turn, no call repeats another, so the reader must parse every call."""
    is_one_line: bool
    """One JSON document, which a reader cannot split at newlines, or else a request a line, as a collector writes."""


WORKLOADS = [
    Workload("GenAI", turn_count=8, is_one_line=True),
    Workload("OpenInference", turn_count=8, is_one_line=True),
    Workload("GenAI", turn_count=1, is_one_line=False),
]


def build_attributes(messages: list[dict[str, str]], convention: str) -> dict[str, str]:
    """The attributes of the call whose reply is the last of `messages`."""
    if convention == "GenAI":
        converted = [{"role": it["role"], "parts": [{"type": "text", "content": it["content"]}]} for it in messages]
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(converted[:-1]),
            "gen_ai.output.messages": json.dumps(converted[-1:]),
        }
    attributes = {"openinference.span.kind": "LLM", "input.value": json.dumps({"messages": messages[:-1]})}
    for prefix, part in (("llm.input_messages", messages[:-1]), ("llm.output_messages", messages[-1:])):
        for index, message in enumerate(part):
            attributes |= {f"{prefix}.{index}.message.{name}": text for name, text in message.items()}
    return attributes


def generate_spans(workload: Workload) -> Iterator[dict[str, Any]]:
    """One conversation: a request's span and a call within it for each turn. `@ID@` stands for its number."""
    messages = [{"role": "system", "content": generate_text(0, 2000)}]
    request = {"http.request.method": "POST", "url.path": "/chat", "server.address": "localhost"}
    settings = {"session.id": "c@ID@", "gen_ai.request.model": "small", "gen_ai.provider.name": "openai"}
    for turn in range(workload.turn_count):
        for role in ("user", "assistant"):
            messages.append({"role": role, "content": f"#@ID@# {generate_text(turn, TEXT_BYTES)}"})
        call = build_attributes(messages, workload.convention) | settings
        for number, (name, attributes) in enumerate((("POST /chat", request), ("chat small", call)), 1):
            yield {
                "traceId": f"{turn:026}@ID@",
                "spanId": f"{number:010}@ID@",
                "parentSpanId": f"{1:010}@ID@" if attributes is call else "",
                "name": name,
                "startTimeUnixNano": str((1_800_000_000 + 2 * turn) * 10**9),
                "endTimeUnixNano": str((1_800_000_001 + 2 * turn) * 10**9),
                "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
            }


def write_spans(path: Path, workload: Workload, total_bytes: int) -> int:
    """Writes at least `total_bytes` to `path`, and returns the number of conversations."""
    template = ",".join(json.dumps(span) for span in generate_spans(workload))
    separator = "," if workload.is_one_line else f"{REQUEST_END}\n{REQUEST_START}"
    conversation_count = total_bytes // len(template) + 1
    with path.open("w") as file:
        file.write(REQUEST_START)
        for number in range(conversation_count):
            file.write(separator * (number > 0) + template.replace("@ID@", f"{number:06}"))
        file.write(REQUEST_END)
    return conversation_count


def measure_workload(workload: Workload) -> None:
    with create_project() as scratch:
        path = scratch.directory / "spans.json"
        conversation_count = write_spans(path, workload, TOTAL_BYTES)
        scratch.write("twins.toml", '[twins.a]\n[twins.b]\n[[triggers]]\npattern = "^#00000[0-9]#"\n')
        measurement = measure_median(lambda: scratch.run_forkcast("plan", path.name, "--twins", "twins.toml"))
        summary = measurement.parse_json()["import"]
        expected_counts = (conversation_count, conversation_count * workload.turn_count)
        assert (summary["conversations"], summary["model_turns"]) == expected_counts, summary
        name = f"1 GB of {workload.convention} spans, {workload.turn_count} turn(s) each"
        rate = path.stat().st_size / 1e6 / measurement.wall_s
        report_figure(f"{name}: rate", rate, "MB/s", at_least=100)
        report_figure(f"{name}: peak memory", measurement.peak_mib, "MiB", at_most=300)


def run_benchmarks() -> None:
    for workload in WORKLOADS:
        measure_workload(workload)
