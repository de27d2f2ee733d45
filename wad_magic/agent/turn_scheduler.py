"""Deciding whether, and when, the next turn or step starts."""

import math

from wad_magic.agent.backoff import MAX_DELAY_SECONDS, IdleDetector, is_far_past_deadline
from wad_magic.agent.job_waiter import JobWaiter
from wad_magic.agent.message_builder import MessageBuilder
from wad_magic.agent.tool_runner import CompletedCall
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.util.formatting import format_count

_MAX_STUCK_STEP_COUNT = 5
_MAX_REFUSAL_COUNT = 3


class TurnScheduler:
    """Waits for jobs, and backs off while the agent is idle. The user's input ends any wait."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        job_waiter: JobWaiter,
        message_builder: MessageBuilder,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._job_waiter = job_waiter
        self._message_builder = message_builder
        self._idle_detector = IdleDetector()
        self._request_time = 0.0
        self._seen_input_count = 0

    async def wait_for_task(self) -> None:
        """Wait until the agent has something to work on, or the deadline has passed."""
        state = self._event_store.state
        while self._event_store.run.deadline and not (state.has_work or self._is_past_deadline()):
            await self._back_off(math.inf, "Waiting for a task: %wad say <task>")

    async def start_turn(self) -> bool:
        """Wait until a turn is due, and open it. Return False if the run has no more turns."""
        state = self._event_store.state
        run = self._event_store.run
        if run.progress.phase != "between":  # A resumed run continues its open turn.
            return True
        is_late = self._is_past_deadline()
        if len(run.failures.refusals) >= _MAX_REFUSAL_COUNT and run.deadline and not is_late:
            raise RunInterrupted(ev.RunPaused("refused", run.failures.refusals[-1]))
        has_late_message = bool(
            state.queued_messages and not run.progress.is_opening_turn_due and is_late
        )
        if not (has_late_message or await self._wait_for_turn()):
            return False
        is_answer = run.deadline is None and bool(state.queued_messages)
        is_continuation = not (run.progress.is_opening_turn_due or is_answer)
        self._event_store.emit_event(ev.TurnStarted(run.progress.next_number, is_continuation))
        return True

    def end_turn(self) -> None:
        self._idle_detector.record_turn()
        self._event_store.emit_event(ev.TurnEnded())

    async def wait_for_step(self) -> bool:
        """Wait until a step is due. Return False if the turn is stuck and has no time left."""
        run = self._event_store.run
        stuck_step_count = self._idle_detector.stuck_step_count
        if stuck_step_count and (self._is_past_deadline() or run.deadline is None):
            if stuck_step_count >= _MAX_STUCK_STEP_COUNT:
                return False
        else:
            await self._back_off(
                self._idle_detector.step_delay_seconds, "Idle: repeating the same call"
            )
        if is_far_past_deadline(run, self._event_store.clock.get_time()):
            await self._back_off(MAX_DELAY_SECONDS, "Slowed: far past the deadline")
        return True

    def begin_request(self) -> str:
        """Record that a request is about to be sent, and return any corrective prompt for it."""
        state = self._event_store.state
        if state.job_results:
            self._idle_detector.reset_counts()
            self._job_waiter.record_job_result()
        self._request_time = self._event_store.clock.get_time()
        self._seen_input_count = state.user_input_count
        return self._idle_detector.take_corrective_prompt(
            self._event_store.run.progress.phase == "opening"
        )

    def observe_step(self, reply: ev.ReplyReceived, calls: list[CompletedCall]) -> None:
        self._idle_detector.record_step(calls, was_refused=bool(reply.refusal))
        self._job_waiter.observe_reply(reply)

    async def _wait_for_turn(self) -> bool:
        """Wait for the jobs or the idle delay. Return whether another turn is due."""
        run = self._event_store.run
        has_announced_deadline = self._message_builder.has_announced_deadline
        needs_final_turn = (
            run.has_reached_target and run.progress.turn_number and not has_announced_deadline
        )
        if needs_final_turn or await self._wait_for_jobs():
            self._idle_detector.reset_counts()
            return True
        is_answered = run.deadline is None and not self._event_store.state.queued_messages
        if is_answered or self._is_past_deadline():
            return False
        reason = f"Idle for {format_count(self._idle_detector.idle_turn_count, 'turn')}"
        await self._back_off(self._idle_detector.turn_delay_seconds, reason)
        return not self._is_past_deadline()

    async def _wait_for_jobs(self) -> bool:
        """Wait for the agent's jobs, and return whether they justify another turn."""
        state = self._event_store.state
        if not (state.jobs or state.job_results):
            return False
        has_new_input = state.user_input_count != self._seen_input_count
        is_active = await self._job_waiter.wait_for_jobs(
            self._idle_detector.idle_turn_count > 0, has_new_input
        )
        if self._is_past_deadline():
            return not self._message_builder.has_announced_deadline
        # A single turn does not wait indefinitely for a server that the agent left running.
        return bool(self._event_store.run.deadline or state.queued_messages or is_active)

    async def _back_off(self, seconds: float, reason: str) -> None:
        """Wait until `seconds` after the last request, the user's next input, or the deadline.

        Counting from the request means that a poll which slept in its call has already waited.
        """
        state = self._event_store.state
        end_time = self._request_time + seconds
        if not self._is_past_deadline():
            end_time = min(end_time, self._event_store.run.ends_at)

        def get_end_time() -> float:
            return end_time if state.user_input_count == self._seen_input_count else 0

        if get_end_time() > self._event_store.clock.get_time():
            self._runtime_status.set_activity("idle", reason, until=end_time)
            await self._event_store.clock.wait_until(get_end_time)
        if state.user_input_count != self._seen_input_count:
            self._seen_input_count = state.user_input_count
            self._idle_detector.reset_counts()

    def _is_past_deadline(self) -> bool:
        return self._event_store.clock.get_time() >= self._event_store.run.ends_at
