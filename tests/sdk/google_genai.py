"""An agent on the google-genai package."""

from google import genai
from google.genai import types
from ledger import SYSTEM_PROMPT, TASKS, TOOL_DESCRIPTION, TOOL_SCHEMA, Ledger

client = genai.Client()
ledger = Ledger()
declaration = types.FunctionDeclaration(name="add", description=TOOL_DESCRIPTION, parameters_json_schema=TOOL_SCHEMA)
config = types.GenerateContentConfig(
    system_instruction=SYSTEM_PROMPT, tools=[types.Tool(function_declarations=[declaration])]
)
contents: list[types.Content] = []


def call_model(is_streaming: bool) -> list[types.Part]:
    arguments = {"model": "source", "contents": contents, "config": config}
    models = client.models
    chunks = models.generate_content_stream(**arguments) if is_streaming else [models.generate_content(**arguments)]
    return [part for chunk in chunks for part in chunk.parts or [] if part.function_call or part.text]


def run_tool(call: types.FunctionCall) -> types.Part:
    response = {"output": ledger.add_amount(**call.args)}
    return types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response=response))


for task in TASKS:
    contents.append(types.UserContent(task.prompt))
    while True:
        parts = call_model(task.is_streaming)
        contents.append(types.ModelContent(parts))
        results = [run_tool(part.function_call) for part in parts if part.function_call]
        if not results:
            break
        contents.append(types.UserContent(results))
    print("".join(part.text for part in parts if not part.thought))
