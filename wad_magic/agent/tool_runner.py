"""Running the tool calls of a reply, with a snapshot before and after each."""

from wad_magic.agent.journal_flush import flush_journal
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.protection import PathProtector
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.tools.toolbox import Toolbox

CompletedCall = tuple[ev.ContentBlock, ev.CallFinished]


class ToolRunner:
    """The second half of a step. A call is on the disk before it starts, so it never runs twice."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        environment: KernelEnvironment,
        toolbox: Toolbox,
        file_tracker: FileTracker,
        variables: VariableTracker,
        protection: PathProtector,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._environment = environment
        self._toolbox = toolbox
        self._file_tracker = file_tracker
        self._variables = variables
        self._protection = protection

    async def open_tools(self) -> None:
        await self._toolbox.open_tools()

    async def run_calls(self) -> list[CompletedCall]:
        """Run the unanswered calls in order, and return those that count as work."""
        completed_calls = []
        for call in self._event_store.state.conversation.unanswered_calls:
            is_work = self._toolbox.is_work(call)
            result = await self._run_call(call, is_work)
            if is_work:
                completed_calls.append((call, result))
        return completed_calls

    async def _run_call(self, call: ev.ContentBlock, is_work: bool) -> ev.CallFinished:
        await self._protection.protect_new_names()
        self._event_store.emit_event(ev.CallStarted(call["id"], is_work))
        await flush_journal(self._event_store, self._runtime_status, to_disk=True)
        async with self._file_tracker.track_agent_work():
            result = await self._toolbox.run_call(call)
        await self._variables.snapshot_after_call()
        if self._toolbox.requests_restart:
            await self._restart_kernel()
        return result

    async def _restart_kernel(self) -> None:
        if self._variables.has_unsaved_agent_changes:
            await self._variables.request_snapshot()
        await flush_journal(self._event_store, self._runtime_status, to_disk=True)
        self._environment.restart_kernel()
