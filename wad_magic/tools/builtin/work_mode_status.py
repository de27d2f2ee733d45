"""The `work_mode_status` tool."""

from wad_magic.descriptions.run_status import format_status_lines
from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal.event_store import EventStore
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.tool import Tool


class WorkModeStatus(Tool[ToolArguments]):
    """Reports the run's status, so that the agent can plan for the remaining time and budget."""

    name = "work_mode_status"
    description = "Time left, continuations, rules, guides, cost and budget."
    arguments_type = ToolArguments
    is_work = False

    def __init__(self, event_store: EventStore) -> None:
        self._event_store = event_store

    async def run_call(self, arguments: ToolArguments, tool_result: ToolResult) -> None:
        lines = format_status_lines(self._event_store.state, self._event_store.clock.get_time())
        tool_result.output.write("\n".join(lines))
