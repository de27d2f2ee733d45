"""The `jobs` tool, which manages background jobs."""

import asyncio
import time
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from wad_magic.descriptions.run_status import format_job_lines
from wad_magic.environment.tool_result import ToolResult
from wad_magic.jobs.manager import JOB_POLL_INTERVAL_SECONDS, JobManager
from wad_magic.journal.event_store import EventStore
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.errors import ToolCallError
from wad_magic.tools.tool import Timeout, Tool, resolve_timeout
from wad_magic.util.text import truncate_middle

_ACTIONS = ("list", "tail", "wait", "kill")
_TAIL_LENGTH = 4000
_EXCERPT_LENGTH = 600


class JobsArguments(ToolArguments, frozen=True):
    """The arguments of `jobs`. `action` is not a `Literal`, since it is case-insensitive."""

    action: Annotated[str, Meta(extra_json_schema={"enum": list(_ACTIONS)})]
    id: int | UnsetType = UNSET
    timeout_s: Timeout | UnsetType = UNSET


class JobsTool(Tool[JobsArguments]):
    """Every action also returns the pending job results, which the next message then omits."""

    name = "jobs"
    description = (
        "List the jobs, see the tail of one's output, kill one, or wait for one (with no id, for "
        "the first to end). A wait that times out leaves the job running."
    )
    arguments_type = JobsArguments

    def __init__(
        self, event_store: EventStore, settings: Wad, redactor: Redactor, jobs: JobManager
    ) -> None:
        self._event_store = event_store
        self._settings = settings
        self._redactor = redactor
        self._jobs = jobs

    async def run_call(self, arguments: JobsArguments, tool_result: ToolResult) -> None:
        state = self._event_store.state
        action = arguments.action.lower()
        job_number = None if arguments.id is UNSET else arguments.id
        self._validate_request(action, job_number)
        if action == "kill" and job_number in state.jobs:
            await self._jobs.kill_jobs([job_number], "by you")
        elif action == "wait":
            default_seconds = self._settings.tool_timeout_seconds
            timeout_seconds = resolve_timeout(arguments.timeout_s, default_seconds)
            await self._wait_for_job(job_number, timeout_seconds)
        await self._deliver_results(tool_result)
        if job_number in state.jobs and action != "list":
            tool_result.output.write(f"{self._read_job_output(job_number, action == 'tail')}\n")
        job_lines = format_job_lines(state, self._event_store.clock.get_time())
        tool_result.output.write("\n".join(job_lines) or "No job is running.")

    def _validate_request(self, action: str, job_number: int | None) -> None:
        state = self._event_store.state
        if action not in _ACTIONS:
            raise ToolCallError("action must be list, tail, wait or kill.")
        if job_number is None:
            if action in ("tail", "kill"):
                raise ToolCallError(f"To {action} a job, give its id.")
        elif job_number not in state.jobs and job_number not in state.job_results:
            if 0 < job_number <= state.last_job_number:
                raise ToolCallError(f"Job {job_number} has ended; recall finds its result.")
            raise ToolCallError(f"There is no job {job_number}.")

    async def _wait_for_job(self, job_number: int | None, timeout_seconds: float) -> None:
        """Wait until the job exits, or until any does if `job_number` is None.

        The wait also ends at the timeout, at the user's next input and at the run's deadline.
        """
        state = self._event_store.state
        if job_number is None and state.job_results:
            return
        awaited_numbers = {number for number in state.jobs if job_number in (None, number)}
        timeout_time = time.monotonic() + timeout_seconds
        input_count = state.user_input_count
        had_time_left = self._has_time_left()
        while awaited_numbers and awaited_numbers.isdisjoint(self._jobs.exited_job_numbers):
            if time.monotonic() >= timeout_time or state.user_input_count != input_count:
                return
            if had_time_left and not self._has_time_left():
                return
            await asyncio.sleep(JOB_POLL_INTERVAL_SECONDS)

    def _has_time_left(self) -> bool:
        now = self._event_store.clock.get_time()
        return bool(self._event_store.run.get_remaining_seconds(now))

    async def _deliver_results(self, tool_result: ToolResult) -> None:
        await self._jobs.collect_results()
        for result in list(self._event_store.state.job_results.values()):
            tool_result.output.write(f"{result.text}\n")
            tool_result.images.extend(map(self._event_store.read_plot, result.plots))
            tool_result.jobs.append(result.number)

    def _read_job_output(self, job_number: int, is_tail: bool) -> str:
        """Return the end of the job's output if `is_tail`, or else a short excerpt."""
        output = self._jobs.get_job_directory(job_number).read_output(2 * _TAIL_LENGTH)
        text = output.get_text(self._redactor)
        return text[-_TAIL_LENGTH:] if is_tail else truncate_middle(text, _EXCERPT_LENGTH)
