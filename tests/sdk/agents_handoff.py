"""Two agents on the OpenAI Agents SDK. The first hands each task to the second, which has the tool."""

import asyncio

from agents import Agent, Runner, function_tool
from ledger import SYSTEM_PROMPT, TASKS, Ledger

tool = function_tool(Ledger().add_amount, name_override="add")
accountant = Agent(name="accountant", model="source", instructions=SYSTEM_PROMPT, tools=[tool])
triage = Agent(name="triage", model="source", instructions="Be thorough. Hand off.", handoffs=[accountant])


async def main() -> None:
    for task in TASKS:
        if task.is_streaming:
            result = Runner.run_streamed(triage, task.prompt)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(triage, task.prompt)
        assert result.last_agent is accountant
        print(result.final_output)


asyncio.run(main())
