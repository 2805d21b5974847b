"""An agent on the openai package's Responses."""

import json
from typing import Any

from ledger import SYSTEM_PROMPT, TASKS, TOOL_DESCRIPTION, TOOL_SCHEMA, Ledger
from openai import OpenAI
from openai.types.responses import Response

client = OpenAI(max_retries=0)
ledger = Ledger()
tool = {"type": "function", "name": "add", "description": TOOL_DESCRIPTION, "parameters": TOOL_SCHEMA}
items: list[Any] = []


def call_model(is_streaming: bool) -> Response:
    arguments = {"model": "source", "instructions": SYSTEM_PROMPT, "input": items, "tools": [tool]}
    arguments["include"] = ["reasoning.encrypted_content"]
    if not is_streaming:
        return client.responses.create(**arguments)
    with client.responses.stream(**arguments) as stream:
        return stream.get_final_response()


for task in TASKS:
    items.append({"role": "user", "content": task.prompt})
    while True:
        response = call_model(task.is_streaming)
        items += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            break
        for call in calls:
            result = ledger.add_amount(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    print(response.output_text)
