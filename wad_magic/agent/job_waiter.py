"""Waiting for jobs between turns."""

import asyncio

from wad_magic.jobs.manager import JOB_POLL_INTERVAL_SECONDS, JobManager
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import filter_blocks
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.model.client import ModelClient
from wad_magic.model.failures import RequestError
from wad_magic.util.formatting import format_count
from wad_magic.util.loggers import get_logger

_INACTIVITY_TIMEOUT_SECONDS = 30 * 60
_logger = get_logger(__name__)


class JobWaiter:
    """Keeps the prompt cache warm during a wait, until that has cost as much as rewriting it."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        jobs: JobManager,
        model: ModelClient,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._jobs = jobs
        self._model = model
        self._was_last_call_about_jobs = False
        self._are_jobs_inactive = False

    def observe_reply(self, reply: ev.ReplyReceived) -> None:
        """Record whether the last tool call of `reply` started or queried a job."""
        if calls := filter_blocks(reply.content, "tool_use"):
            call = calls[-1]
            is_background = bool(call["input"].get("background"))
            self._was_last_call_about_jobs = is_background or call["name"] in ("jobs", "propose")

    def record_job_result(self) -> None:
        self._are_jobs_inactive = False

    async def wait_for_jobs(self, is_agent_idle: bool, has_new_input: bool) -> bool:
        """Wait for a job to end if the agent has nothing else to do.

        Returns False if the jobs were inactive during this wait and the previous one.
        """
        state = self._event_store.state
        run = self._event_store.run
        # An agent that ended its turn on other work may have more of that to do.
        is_blocked = (self._was_last_call_about_jobs or is_agent_idle) and not has_new_input
        self._was_last_call_about_jobs = False
        were_inactive = self._are_jobs_inactive
        must_wait = run.deadline is None or is_blocked
        while must_wait and not (
            state.job_results or state.queued_messages or self._jobs.exited_job_numbers
        ):
            self._are_jobs_inactive = await self._poll_jobs()
            must_wait = run.deadline is None and not self._are_jobs_inactive
        return not (were_inactive and self._are_jobs_inactive)

    async def _poll_jobs(self) -> bool:
        """Wait for a job's end, the user's input or the deadline. Return True on inactivity."""
        state = self._event_store.state
        get_time = self._event_store.clock.get_time
        input_count = state.user_input_count
        check_time = get_time()
        activity = self._measure_activity()
        refresh_count, interval_seconds = self._model.plan_cache_refreshes()
        # Refreshing is wasted if this job takes as long as an earlier one that outlasted the cache.
        if self._jobs.longest_job_seconds > (refresh_count + 1) * interval_seconds:
            refresh_count = 0
        self._runtime_status.set_activity(
            "waiting", f"Waiting for {format_count(len(state.jobs), 'job')}"
        )
        while (
            not self._jobs.exited_job_numbers
            and state.user_input_count == input_count
            and get_time() < self._event_store.run.ends_at
        ):
            await asyncio.sleep(JOB_POLL_INTERVAL_SECONDS)
            if refresh_count and get_time() >= self._model.last_request_time + interval_seconds:
                refresh_count -= 1
                await self._refresh_cache()
            if get_time() >= check_time + _INACTIVITY_TIMEOUT_SECONDS:
                previous_activity = activity
                check_time = get_time()
                activity = self._measure_activity()
                if abs(activity - previous_activity) < 1:
                    return True
        return False

    async def _refresh_cache(self) -> None:
        try:
            await self._model.refresh_cache()
        except RequestError as failure:
            _logger.info("The prompt cache was not refreshed: %s", failure)

    def _measure_activity(self) -> float:
        """Return a counter that grows by 1 for each CPU second or byte of output of the jobs."""
        directories = [
            self._jobs.get_job_directory(number) for number in self._event_store.state.jobs
        ]
        return sum(
            directory.measure_usage()[1] + directory.get_output_size() for directory in directories
        )
