"""A LangGraph graph with two parallel branches. They send identical requests, and each has its own ledger."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from ledger import SYSTEM_PROMPT, TASKS, TOOL_DESCRIPTION, Ledger

model = ChatOpenAI(model="source", max_retries=0)


class State(TypedDict):
    prompt: str
    answers: Annotated[list[str], operator.add]


def build_branch(name: str) -> Callable[[State], dict[str, list[str]]]:
    add_tool = tool("add", description=TOOL_DESCRIPTION)(Ledger(name).add_amount)
    model_with_tool = model.bind_tools([add_tool])

    def run_branch(state: State) -> dict[str, list[str]]:
        messages: list[Any] = [("system", SYSTEM_PROMPT), ("user", state["prompt"])]
        while (reply := model_with_tool.invoke(messages)).tool_calls:
            messages += [reply, *map(add_tool.invoke, reply.tool_calls)]
        return {"answers": [reply.text]}

    return run_branch


builder = StateGraph(State)
for branch in ("left", "right"):
    builder.add_node(branch, build_branch(branch))
    builder.add_edge(START, branch)
graph = builder.compile()

for task in TASKS:
    # The `messages` mode makes the model's calls stream.
    modes = ["values", "messages"] if task.is_streaming else ["values"]
    states = [state for mode, state in graph.stream({"prompt": task.prompt}, stream_mode=modes) if mode == "values"]
    left_answer, right_answer = states[-1]["answers"]
    assert left_answer == right_answer
    print(left_answer)
