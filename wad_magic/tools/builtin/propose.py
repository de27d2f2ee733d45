"""The `propose` tool, with which the agent delivers its result as notebook cells."""

import msgspec

from wad_magic.environment.tool_result import ToolResult
from wad_magic.evaluation.trial import TrialRunner
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.errors import ToolCallError, convert_value_errors
from wad_magic.tools.tool import Tool

_MAX_CELL_COUNT = 30


class ProposeArguments(ToolArguments, frozen=True):
    """The arguments of `propose`."""

    cells: list[str]
    runs_trial: bool = msgspec.field(default=True, name="try")


class Propose(Tool[ProposeArguments]):
    """Each proposal replaces the previous one."""

    name = "propose"
    description = (
        "Propose cells for the user's notebook: the shortest plain Python that rebuilds your "
        "result from their variables and files as they were before the run. It replaces your "
        "earlier proposal. Unless try is false, a job runs the cells in a copy of that state."
    )
    arguments_type = ProposeArguments

    def __init__(self, event_store: EventStore, trial_runner: TrialRunner) -> None:
        self._event_store = event_store
        self._trial_runner = trial_runner

    async def run_call(self, arguments: ProposeArguments, tool_result: ToolResult) -> None:
        if not 0 < len(arguments.cells) <= _MAX_CELL_COUNT:
            raise ToolCallError(f"cells must be a list of 1 to {_MAX_CELL_COUNT} strings of code.")
        self._event_store.emit_event(ev.CellsProposed(arguments.cells))
        tool_result.output.write("The user can now insert these cells. ")
        if arguments.runs_trial:
            with convert_value_errors():  # The job limits.
                message = await self._trial_runner.start_trial(arguments.cells)
            tool_result.output.write(message)
