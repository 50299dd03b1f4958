"""Each item is an async DBOS workflow, and each model call and tool call a step."""

import asyncio
import functools
import os

import agent
import aiohttp
import uvloop
from dbos import DBOS

DBOS(
    config={
        "name": "bench",
        "system_database_url": os.environ["DATABASE_URL"],
        "application_version": "1",
        "log_level": "WARNING",
        "enable_otlp": False,
    }
)


@functools.cache
def session() -> aiohttp.ClientSession:
    unlimited = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=unlimited, headers=agent.HEADERS, raise_for_status=True)


async def post(path: str, body: str) -> str:
    async with session().post(agent.MOCK_URL + path, data=body) as response:
        return str(await response.text())


async def call_model(messages: list[agent.Message]) -> agent.Message:
    return agent.model_reply(await post(agent.MODEL_PATH, agent.model_request(messages)))


async def call_tool(arguments: str) -> str:
    return await post(agent.TOOL_PATH, arguments)


model_step, tool_step = DBOS.step()(call_model), DBOS.step()(call_tool)


async def run(text: str) -> str:
    messages = agent.opening(text)
    while (reply := await model_step(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = await tool_step(call["function"]["arguments"])
            messages.append(agent.tool_message(call, result))
    return str(reply["content"])


async def main() -> None:
    DBOS.workflow(name="agent")(run)
    DBOS.launch()
    await DBOS.register_queue_async(
        "items", worker_concurrency=agent.CONCURRENCY, polling_interval_sec=0.1
    )
    await asyncio.Event().wait()


uvloop.run(main())
