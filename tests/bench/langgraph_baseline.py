"""The benchmarks' work in LangGraph at its leanest: synced SQLite checkpoints, DeltaChannel, a bare aiohttp client.

Usage: langgraph_baseline.py forks|steps COUNT URL DATABASE
"""

import asyncio
import sys
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import aiohttp
from harness import MESSAGE_BYTES, generate_text
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

HISTORY, CALLS = 40, 9
# Plain texts, whose roles alternate: the least that a checkpoint can hold.
Messages = list[str]
ROLES = ["user", "assistant"]


def append_messages(messages: Messages, writes: Sequence[Messages]) -> Messages:
    return messages + [message for write in writes for message in write]


class State(TypedDict, total=False):
    messages: Annotated[Messages, DeltaChannel(append_messages)]
    calls_left: int


async def main(work: str, count: int, url: str, database: str) -> None:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector) as http, AsyncSqliteSaver.from_conn_string(database) as saver:
        await saver.conn.execute("PRAGMA synchronous=FULL")

        async def call_model(state: State) -> State:
            texts = state["messages"] if work == "forks" else ["Go on."]
            messages = [{"role": ROLES[(len(texts) - 1 - at) % 2], "content": text} for at, text in enumerate(texts)]
            async with http.post(f"{url}/chat/completions", json={"model": "small", "messages": messages}) as response:
                reply = (await response.json())["choices"][0]["message"]["content"]
            return {"messages": [reply], "calls_left": state["calls_left"] - 1}

        builder = StateGraph(State).add_node("call", call_model).add_edge(START, "call")
        builder.add_conditional_edges("call", lambda state: "call" if state["calls_left"] else END)
        graph: Any = builder.compile(checkpointer=saver)
        source: RunnableConfig = {"configurable": {"thread_id": "source"}, "recursion_limit": count + CALLS + 9}
        if work == "steps":
            await graph.ainvoke({"messages": [], "calls_left": count}, source, durability="sync")
            return

        history = [generate_text(number, MESSAGE_BYTES) for number in range(HISTORY)]
        await graph.ainvoke({"messages": history, "calls_left": CALLS}, source, interrupt_before=["call"])
        fork_point = (await graph.aget_state(source)).config

        async def run_twin() -> None:
            own = await graph.aupdate_state(fork_point, {"calls_left": CALLS})
            assert len((await graph.ainvoke(None, own, durability="sync"))["messages"]) == HISTORY + CALLS

        await asyncio.gather(*(run_twin() for _ in range(count)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4]))
