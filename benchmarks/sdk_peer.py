"""The SDK's own agent loop, and the least that any loop could do. Run as a script."""

import asyncio
import json
import sys

import anthropic
from anthropic.lib.tools.agent_toolset import AgentToolContext, BashSession, beta_bash_tool

REQUEST = {"model": "claude-opus-5-6", "max_tokens": 8000, "stream": True}
TASK = {"role": "user", "content": "work"}


async def run_tool_runner(**options):
    async with AgentToolContext(workdir=".") as context:
        runner = anthropic.AsyncAnthropic().beta.messages.tool_runner(
            tools=[beta_bash_tool(context)], messages=[TASK], **REQUEST, **options
        )
        await runner.until_done()


async def run_minimal_loop():
    """The SDK's client and shell, each message serialised once, and an append to a file."""
    client = anthropic.AsyncAnthropic()
    shell = await BashSession.start(".")
    head = json.dumps(REQUEST | {"tools": []})[:-1].encode() + b',"messages":['
    history = json.dumps(TASK).encode()
    with open("journal", "ab", buffering=0) as journal:  # noqa: PTH123
        while True:
            stream = await client.post(
                "/v1/messages",
                cast_to=object,
                content=head + history + b"]}",
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
            deltas = [event["delta"] async for event in stream if "delta" in event]
            if deltas[-1]["stop_reason"] != "tool_use":
                return await shell.close()
            call = json.loads("".join(delta.get("partial_json", "") for delta in deltas))
            output, _ = await shell.exec(call["command"])
            build_step = (
                b"," + json.dumps({"role": "user", "content": f"{'x' * 600}{output}"}).encode()
            )
            journal.write(build_step)
            history += build_step


LOOPS = {
    "default": run_tool_runner,
    "no-thread": lambda: run_tool_runner(thread=False),
    "floor": run_minimal_loop,
}
if __name__ == "__main__":
    asyncio.run(LOOPS[sys.argv[1]]())
