"""A script that searches the directory `argv[1]`.

Each line of stdin is a JSON object of arguments. Each line of stdout is a JSON array: whether the
search succeeded, and its matches or its error message.
"""

import asyncio
import json
import sys

from anthropic.lib.tools import ToolError, agent_toolset


def main() -> None:
    grep_tool = agent_toolset.beta_grep_tool(agent_toolset.AgentToolContext(workdir=sys.argv[1]))
    for line in sys.stdin.buffer:
        try:
            response = [True, asyncio.run(grep_tool.call(json.loads(line)))]
        # `re.compile` raises the last two for a huge repeat count and for deep nesting.
        except (ToolError, ValueError, OverflowError, RecursionError) as error:
            response = [False, str(error)]
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main()
