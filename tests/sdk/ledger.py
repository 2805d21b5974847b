"""The stateful tool that every agent in this directory uses, and the tasks that they run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

SYSTEM_PROMPT = "Be thorough. Use the add tool."
TOOL_DESCRIPTION = "Adds an amount to the total."
TOOL_SCHEMA: dict[str, Any] = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


@dataclass
class Task:
    prompt: str
    is_streaming: bool


# A fork in the second task replays and runs both kinds of call.
TASKS = [Task(f"Add {number}", is_streaming=number % 2 == 0) for number in range(1, 5)]


class Ledger:
    """Keeps one total in memory and another in a file, so that a result shows whether both were rebuilt."""

    def __init__(self, name: str = "ledger") -> None:
        self.total = 0
        self.path = Path(f"{name}.txt")

    def add_amount(self, amount: int) -> str:
        self.total += amount
        with self.path.open("a") as file:
            print(amount, file=file)
        return f"memory={self.total} file={sum(map(int, self.path.read_text().split()))}"
