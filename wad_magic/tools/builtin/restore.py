"""The `restore` tool."""

from typing import Any

from wad_magic.checkpoints.turns import TurnNotFoundError, TurnSelector
from wad_magic.checkpoints.undo import CheckpointRestorer
from wad_magic.checkpoints.undo_messages import format_undo_for_agent
from wad_magic.checkpoints.undo_request import UndoRequest
from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal.event_store import EventStore
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.errors import ToolCallError, convert_value_errors
from wad_magic.tools.tool import Tool


class RestoreArguments(ToolArguments, frozen=True):
    """The arguments of `restore`."""

    turn: str
    names: tuple[str, ...] = ()


class Restore(Tool[RestoreArguments]):
    """Restores a checkpoint of the current run at the agent's request."""

    name = "restore"
    description = (
        "Put the files and variables back as they were after a turn of this run: its number, 0 "
        'for the start, or "best". WAD_NOTES.md and the user\'s own changes stay. With names, '
        "only those paths and variables."
    )
    arguments_type = RestoreArguments

    def __init__(self, event_store: EventStore, restorer: CheckpointRestorer) -> None:
        self._event_store = event_store
        self._restorer = restorer

    def parse_arguments(self, tool_input: dict[str, Any]) -> RestoreArguments:
        """Also accept a number for `turn` or in `names`, although the schema declares strings."""
        values = dict(tool_input)
        if values.get("turn") is not None:
            values["turn"] = str(values["turn"])
        if isinstance(values.get("names"), list):
            values["names"] = [str(name) for name in values["names"]]
        return super().parse_arguments(values)

    async def run_call(self, arguments: RestoreArguments, tool_result: ToolResult) -> None:
        turn = self._parse_turn(arguments.turn.lower())
        request = UndoRequest(turn, "agent", names=list(arguments.names))
        try:
            result = await self._restorer.restore_checkpoint(request)
        except TurnNotFoundError as error:
            raise ToolCallError(error.reason) from None
        tool_result.output.write(format_undo_for_agent(result))

    def _parse_turn(self, turn: str) -> TurnSelector:
        if turn == "best":
            return "best"
        if not turn.isdecimal():
            raise ToolCallError(f'turn must be the number of a turn or "best", not {turn!r}.')
        with convert_value_errors():  # `int` limits the number of digits.
            turn_number = int(turn)
        if turn_number == self._event_store.run.progress.turn_number:
            raise ToolCallError(f"Nothing was changed, since turn {turn} is the one in progress.")
        return turn_number
