"""An agent on the openai package's Chat Completions."""

import json
from typing import Any

from ledger import SYSTEM_PROMPT, TASKS, TOOL_DESCRIPTION, TOOL_SCHEMA, Ledger
from openai import OpenAI
from openai.types.chat import ChatCompletionMessage

client = OpenAI(max_retries=0)
ledger = Ledger()
tool = {"type": "function", "function": {"name": "add", "description": TOOL_DESCRIPTION, "parameters": TOOL_SCHEMA}}
messages: list[Any] = [{"role": "system", "content": SYSTEM_PROMPT}]


def call_model(is_streaming: bool) -> ChatCompletionMessage:
    arguments = {"model": "source", "messages": messages, "tools": [tool]}
    if not is_streaming:
        return client.chat.completions.create(**arguments).choices[0].message
    with client.chat.completions.stream(**arguments, stream_options={"include_usage": True}) as stream:
        return stream.get_final_completion().choices[0].message


for task in TASKS:
    messages.append({"role": "user", "content": task.prompt})
    while True:
        message = call_model(task.is_streaming)
        messages.append(message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = ledger.add_amount(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    print(message.content)
