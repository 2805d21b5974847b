"""A chat on the openai package that leaves its history with the provider, through `previous_response_id`."""

from ledger import TASKS
from openai import OpenAI

client = OpenAI(max_retries=0)
previous_id = None
for task in TASKS:
    arguments = {"model": "source", "input": task.prompt, "previous_response_id": previous_id}
    if task.is_streaming:
        with client.responses.stream(**arguments) as stream:
            response = stream.get_final_response()
    else:
        response = client.responses.create(**arguments)
    previous_id = response.id
    print(response.output_text)
