"""An agent on Pydantic AI, with Anthropic's protocol."""

import asyncio

from ledger import SYSTEM_PROMPT, TASKS, Ledger
from pydantic_ai import Agent, Tool

agent = Agent("anthropic:source", instructions=SYSTEM_PROMPT, tools=[Tool(Ledger().add_amount, name="add")])


async def main() -> None:
    history = []
    for task in TASKS:
        if task.is_streaming:
            async with agent.run_stream(task.prompt, message_history=history) as result:
                print(await result.get_output())
        else:
            result = await agent.run(task.prompt, message_history=history)
            print(result.output)
        history = result.all_messages()


asyncio.run(main())
