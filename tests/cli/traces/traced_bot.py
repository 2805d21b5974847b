"""Holds a three-turn chat with a tool call, and exports its spans with the OpenTelemetry SDK.

Usage: traced_bot.py pydantic-ai|openinference MODEL_URL OTLP_URL
"""

import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

SYSTEM_PROMPT = "You track orders."


def find_order(order: str) -> str:
    """Looks up an order."""
    return f"{order} is late"


def run_pydantic_ai(provider: TracerProvider, model_url: str, questions: list[str]) -> None:
    from pydantic_ai import Agent, InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    model = OpenAIChatModel("live", provider=OpenAIProvider(base_url=model_url, api_key="unused"))
    agent = Agent(model, instructions=SYSTEM_PROMPT, tools=[find_order])
    history = []
    for question in questions:
        history = agent.run_sync(question, message_history=history).all_messages()


def run_openinference(provider: TracerProvider, model_url: str, questions: list[str]) -> None:
    from openai import OpenAI
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument(tracer_provider=provider)
    client = OpenAI(base_url=model_url, api_key="unused")
    parameters = {"type": "object", "properties": {"order": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "find_order", "parameters": parameters}}]
    messages = [{"role": "system", "content": SYSTEM_PROMPT}]
    for question in questions:
        messages.append({"role": "user", "content": question})
        while messages[-1]["role"] != "assistant":
            reply = client.chat.completions.create(model="live", messages=messages, tools=tools).choices[0].message
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls or []:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": find_order("A7")})


def main() -> None:
    framework, model_url, otlp_url = sys.argv[1:]
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(endpoint=otlp_url)))
    run_chat = {"pydantic-ai": run_pydantic_ai, "openinference": run_openinference}[framework]
    run_chat(provider, model_url, ["Where is A7?", f"Person, {framework}", "Bye"])
    provider.shutdown()


main()
