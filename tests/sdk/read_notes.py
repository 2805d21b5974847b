"""Asks for one tool call through each protocol, and prints each reply as JSON.

Usage: read_notes.py stream|document PROTOCOL...
"""

import json
import sys
from typing import Any

PROMPT = "Call read_file on notes.txt. Use the tool."
MESSAGES = [{"role": "user", "content": PROMPT}]
TOOL = {"name": "read_file", "description": "Reads a text file."}
# Without `enum`, the small model invents a path, and sometimes reaches the output limit before its end.
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "enum": ["notes.txt"]}}, "required": ["path"]}
OUTPUT_LIMIT = 40
SETTINGS = {"model": "source", "extra_body": {"temperature": 0}}


def call_chat(is_streaming: bool) -> dict[str, Any]:
    from openai import OpenAI

    completions = OpenAI(max_retries=0).chat.completions
    tools = [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]
    arguments = {**SETTINGS, "messages": MESSAGES, "tools": tools, "max_tokens": OUTPUT_LIMIT}
    if is_streaming:
        with completions.stream(**arguments) as stream:
            message = stream.until_done().current_completion_snapshot.choices[0].message
    else:
        message = completions.create(**arguments).choices[0].message
    calls = [[call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls or []]
    return {"text": message.content or "", "calls": calls}


def call_responses(is_streaming: bool) -> dict[str, Any]:
    from openai import OpenAI

    responses = OpenAI(max_retries=0).responses
    tools = [{"type": "function", **TOOL, "parameters": SCHEMA}]
    arguments = {**SETTINGS, "input": MESSAGES, "tools": tools, "max_output_tokens": OUTPUT_LIMIT}
    if is_streaming:
        response = list(responses.create(**arguments, stream=True))[-1].response
    else:
        response = responses.create(**arguments)
    calls = [[item.name, json.loads(item.arguments)] for item in response.output if item.type == "function_call"]
    return {"text": response.output_text, "calls": calls}


def call_anthropic(is_streaming: bool) -> dict[str, Any]:
    from anthropic import Anthropic

    messages = Anthropic(max_retries=0).messages
    tools = [{**TOOL, "input_schema": SCHEMA}]
    arguments = {**SETTINGS, "messages": MESSAGES, "tools": tools, "max_tokens": OUTPUT_LIMIT}
    if is_streaming:
        with messages.stream(**arguments) as stream:
            blocks = stream.get_final_message().content
    else:
        blocks = messages.create(**arguments).content
    calls = [[block.name, block.input] for block in blocks if block.type == "tool_use"]
    return {"text": "".join(block.text for block in blocks if block.type == "text"), "calls": calls}


def call_gemini(is_streaming: bool) -> dict[str, Any]:
    from google import genai

    tools = [{"function_declarations": [{**TOOL, "parameters": SCHEMA}]}]
    arguments = {"model": "source", "contents": PROMPT, "config": {"tools": tools, "max_output_tokens": OUTPUT_LIMIT}}
    with genai.Client() as client:
        models = client.models
        chunks = models.generate_content_stream(**arguments) if is_streaming else [models.generate_content(**arguments)]
        parts = [part for chunk in chunks for part in chunk.parts]
    calls = [[part.function_call.name, part.function_call.args] for part in parts if part.function_call]
    return {"text": "".join(part.text or "" for part in parts), "calls": calls}


CALLERS = {"chat": call_chat, "responses": call_responses, "anthropic": call_anthropic, "gemini": call_gemini}
for protocol in sys.argv[2:]:
    print(json.dumps(CALLERS[protocol](sys.argv[1] == "stream")))
