"""How much of the twins' input a real server reads from its prompt cache. LLAMA_URL names a running llama.cpp."""

import json
import os

from harness import MISSED, create_project, generate_text, report_figure

TWINS = 40


def run_benchmarks() -> None:
    url = os.environ.get("LLAMA_URL")
    if not url:
        MISSED.append("the share of cached input, which needs LLAMA_URL, such as http://127.0.0.1:8080/v1")
        return
    with create_project() as scratch:
        scratch.write(
            "forkcast.toml", f'model = "llama/any"\n[providers.llama]\napi = "openai-chat"\nbase_url = "{url}"\n'
        )
        # The directory's name makes the history one that the server has not seen.
        texts = [scratch.directory.name, *(generate_text(at, 240) for at in range(1, 20))]
        messages = [{"role": ["assistant", "user"][at % 2], "content": text} for at, text in enumerate(texts)]
        twin = 'max_output_tokens = 8\non_length = "accept"\n'
        rules = '[[triggers]]\npattern = "^Message 19 "\n[user]\nmax_exchanges = 1\n'
        scratch.write(
            "twins.toml", f"repeats = {TWINS // 2}\n[twins.a]\n{twin}[twins.b]\n{twin}temperature = 1\n{rules}"
        )
        for concurrency in ("1", "64"):
            scratch.write(
                "chat.jsonl", json.dumps({"id": "chat", "system": f"Job {concurrency}.", "messages": messages})
            )
            usage = scratch.run_forkcast(
                "fork", "chat.jsonl", "--twins", "twins.toml", "--concurrency", concurrency
            ).parse_json()["usage"]
            share = 100 * usage["cached_tokens"] / usage["input_tokens"]
            report_figure(f"{TWINS} twins of one fork, {concurrency} at a time: cached input", share, "%")
