"""Prints, as one JSON list, what each provider's official SDK reads from the recorded responses.

Arguments: the JSONL file of exchanges, and the base URL of a server that serves response N for the model named N.
"""

import json
import sys
from typing import Any

import anthropic
import openai
from google import genai
from google.genai import errors as gemini_errors

ParsedResponse = dict[str, Any]
MESSAGES: list[Any] = [{"role": "user", "content": "Hello"}]


def build_parsed_response(
    text: str, tool_calls: list[tuple[str, Any]], usage: list[int | None] | None
) -> ParsedResponse:
    counts = [count or 0 for count in usage] if usage and usage[0] else None
    return {"text": text, "tool_calls": tool_calls, "usage": counts}


def get_detail_count(usage: object, details_name: str, count_name: str) -> int | None:
    return getattr(getattr(usage, details_name, None), count_name, None)


def extract_chat_text(content: str | list[dict[str, str]] | None) -> str:
    """Mistral's content can be a list of parts, which the SDK passes on unparsed."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def read_chat(client: openai.OpenAI, model: str, is_stream: bool) -> ParsedResponse:
    if is_stream:
        chunks = list(client.chat.completions.create(model=model, messages=MESSAGES, stream=True))
        messages = [choice.delta for chunk in chunks for choice in chunk.choices]
        usage = next((chunk.usage for chunk in reversed(chunks) if chunk.usage), None)
    else:
        completion = client.chat.completions.create(model=model, messages=MESSAGES)
        messages, usage = [completion.choices[0].message], completion.usage
    calls: dict[int, list[str]] = {}
    for message in messages:
        for position, call in enumerate(message.tool_calls or []):
            fields = calls.setdefault(call.index if is_stream else position, ["", ""])
            fields[0] += call.function.name or ""
            fields[1] += call.function.arguments or ""
    text = "".join(extract_chat_text(message.content) + (message.refusal or "") for message in messages)
    tool_calls = [(name, json.loads(arguments or "{}")) for name, arguments in calls.values()]
    if usage is None:
        return build_parsed_response(text, tool_calls, None)
    # DeepSeek, Mistral and Hugging Face report cache reads in fields of their own.
    cache_counts = [
        getattr(usage, name, 0) for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
    ]
    cache_counts.append(get_detail_count(usage, "prompt_tokens_details", "cached_tokens"))
    cache_read = max(count or 0 for count in cache_counts)
    reasoning = get_detail_count(usage, "completion_tokens_details", "reasoning_tokens")
    # Gemini counts reasoning only in the total.
    output = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
    return build_parsed_response(text, tool_calls, [usage.prompt_tokens, output, cache_read, reasoning])


def read_responses(client: openai.OpenAI, model: str, is_stream: bool) -> ParsedResponse:
    if is_stream:
        events = client.responses.create(model=model, input="Hello", stream=True)
        response = next(event.response for event in events if event.type == "response.completed")
    else:
        response = client.responses.create(model=model, input="Hello")
    calls = [
        (item.name, json.loads(item.arguments or "{}")) for item in response.output if item.type == "function_call"
    ]
    usage = response.usage
    counts = usage and [
        usage.input_tokens,
        usage.output_tokens,
        get_detail_count(usage, "input_tokens_details", "cached_tokens"),
        get_detail_count(usage, "output_tokens_details", "reasoning_tokens"),
    ]
    return build_parsed_response(response.output_text, calls, counts)


def read_anthropic(client: anthropic.Anthropic, model: str, is_stream: bool) -> ParsedResponse:
    if is_stream:
        with client.beta.messages.stream(model=model, messages=MESSAGES, max_tokens=100) as stream:
            message = stream.get_final_message()
    else:
        message = client.beta.messages.create(model=model, messages=MESSAGES, max_tokens=100)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    usage = message.usage
    input_tokens = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    reasoning = get_detail_count(usage, "output_tokens_details", "thinking_tokens")
    return build_parsed_response(
        text, calls, [input_tokens, usage.output_tokens, usage.cache_read_input_tokens, reasoning]
    )


def read_gemini(client: genai.Client, model: str, is_stream: bool) -> ParsedResponse:
    if is_stream:
        chunks = list(client.models.generate_content_stream(model=model, contents="Hello"))
    else:
        chunks = [client.models.generate_content(model=model, contents="Hello")]
    text = "".join(chunk.text or "" for chunk in chunks)
    calls = [(call.name, call.args or {}) for chunk in chunks for call in chunk.function_calls or []]
    usage = next((chunk.usage_metadata for chunk in reversed(chunks) if chunk.usage_metadata), None)
    counts = usage and [
        (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0),
        (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
        usage.cached_content_token_count,
        usage.thoughts_token_count,
    ]
    return build_parsed_response(text, calls, counts)


def main() -> None:
    path, base_url = sys.argv[1:]
    root_url = base_url.removesuffix("/v1")
    openai_client = openai.OpenAI(base_url=base_url, api_key="test", max_retries=0)
    readers: dict[str, tuple[Any, Any]] = {
        "openai-chat": (read_chat, openai_client),
        "openai-responses": (read_responses, openai_client),
        "anthropic": (read_anthropic, anthropic.Anthropic(base_url=root_url, api_key="test", max_retries=0)),
        "gemini": (read_gemini, genai.Client(api_key="test", http_options={"base_url": root_url})),
    }
    readings: list[ParsedResponse | None] = []
    with open(path, encoding="utf-8") as lines:
        for index, exchange in enumerate(map(json.loads, lines)):
            read_response, client = readers[exchange["api"]]
            try:
                readings.append(
                    read_response(client, str(index), exchange["content_type"].startswith("text/event-stream"))
                )
            except (openai.APIError, anthropic.APIError, gemini_errors.APIError):
                readings.append(None)
    json.dump(readings, sys.stdout)


if __name__ == "__main__":
    main()
