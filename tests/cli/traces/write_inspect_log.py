"""Runs one Inspect sample with a tool on a mock model. Usage: write_inspect_log.py DIRECTORY"""

import sys
from collections.abc import Awaitable, Callable

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool


@tool
def find_order() -> Callable[[str], Awaitable[str]]:
    async def execute(order: str) -> str:
        """Looks up an order.

        Args:
            order: The order's number.
        """
        return f"{order} is late"

    return execute


outputs = [
    ModelOutput.for_tool_call("mockllm/model", "find_order", {"order": "A7"}, content="Looking."),
    ModelOutput.from_content("mockllm/model", "It is late."),
]
for output in outputs:
    # Without a usage, the mock model downloads a tokenizer.
    output.usage = ModelUsage()
solver = [system_message("You track orders."), use_tools(find_order()), generate()]
task = Task(name="orders", dataset=[Sample(input="Where is A7?", target="late")], solver=solver)
model = get_model("mockllm/model", custom_outputs=outputs)
[log] = eval(task, model=model, log_dir=f"{sys.argv[1]}/eval", display="none")
write_eval_log(log, f"{sys.argv[1]}/log.json")
