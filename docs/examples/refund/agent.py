"""A refund agent with its own tools and its own state. It knows nothing of forkcast."""

import json
import os
import sys
import urllib.request
from pathlib import Path

SYSTEM_PROMPT = """You handle refunds. Reply with one line: `lookup ORDER`, `refund ORDER AMOUNT` or `done MESSAGE`.
Refund the order's total."""
ORDERS_FILE = Path("orders.json")
REFUNDS_FILE = Path("refunds.log")
MAX_CALLS = 8


def request_reply(messages: list[dict[str, str]]) -> str:
    """Sends one Chat Completions request, configured by the same variables as the openai package."""
    request = urllib.request.Request(
        os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions",
        data=json.dumps({"model": "small", "messages": messages}).encode(),
        headers={"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


def run_tool(name: str, arguments: list[str]) -> str:
    """Looks an order up, or appends a refund to REFUNDS_FILE."""
    if name == "lookup":
        return json.dumps(json.loads(ORDERS_FILE.read_text())[arguments[0]])
    with REFUNDS_FILE.open("a") as refunds:
        print(*arguments, file=refunds)
    return f"refunded {arguments[1]}"


def run_agent(task: str) -> str:
    """Returns the model's final message."""
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": task}]
    for _ in range(MAX_CALLS):
        reply = request_reply(messages)
        name, *arguments = reply.split()
        if name == "done":
            return " ".join(arguments)
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": run_tool(name, arguments)}]
    sys.exit(f"no answer after {MAX_CALLS} calls")


if __name__ == "__main__":
    print(run_agent(sys.argv[1]))
