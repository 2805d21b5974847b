"""An agent on the anthropic package."""

from typing import Any

from anthropic import Anthropic
from anthropic.types import Message
from ledger import SYSTEM_PROMPT, TASKS, TOOL_DESCRIPTION, TOOL_SCHEMA, Ledger

client = Anthropic(max_retries=0)
ledger = Ledger()
tool = {"name": "add", "description": TOOL_DESCRIPTION, "input_schema": TOOL_SCHEMA}
messages: list[Any] = []


def call_model(is_streaming: bool) -> Message:
    arguments = {"model": "source", "max_tokens": 500, "system": SYSTEM_PROMPT, "messages": messages, "tools": [tool]}
    if not is_streaming:
        return client.messages.create(**arguments)
    with client.messages.stream(**arguments) as stream:
        return stream.get_final_message()


for task in TASKS:
    messages.append({"role": "user", "content": task.prompt})
    while True:
        message = call_model(task.is_streaming)
        messages.append({"role": "assistant", "content": message.content})
        if message.stop_reason != "tool_use":
            break
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": ledger.add_amount(**block.input)}
            for block in message.content
            if block.type == "tool_use"
        ]
        messages.append({"role": "user", "content": results})
    print("".join(block.text for block in message.content if block.type == "text"))
