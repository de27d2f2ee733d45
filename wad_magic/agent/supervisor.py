"""Starting and stopping the asyncio tasks of a run."""

import asyncio
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any

from wad_magic.agent import prompts
from wad_magic.agent.notifier import Notifier
from wad_magic.agent.process_terminator import ProcessTerminator
from wad_magic.agent.run_finalizer import RunFinalizer
from wad_magic.agent.run_monitor import monitor_run
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import create_text_block
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
lazy from wad_magic.agent.loop import Agent

StopEvent = ev.RunPaused | ev.RunEnded
Task = asyncio.Task[None]

# Jupyter interrupts a kernel before it shuts it down. An interrupt at most this old is
# considered part of the shutdown.
_SHUTDOWN_INTERRUPT_SECONDS = 3.0
_KERNEL_EXIT_CAUSES = ("shutdown", "restart")


class Supervisor:
    """Owns the three tasks of a run. Use it on the run's thread, with `lock` held.

    - The agent task runs the agent's loop, or a compaction outside the loop.
    - The finalizer task saves the work after a pause or the end of the run.
    - The expiry task ends a paused run at its deadline.

    A new agent task or finalizer task first waits for its predecessor.
    """

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        variables: VariableTracker,
        terminator: ProcessTerminator,
        finalizer: RunFinalizer,
        notifier: Notifier,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._variables = variables
        self._terminator = terminator
        self._finalizer = finalizer
        self._notifier = notifier
        self.lock = asyncio.Lock()
        self._running_agent: Agent | None = None
        self._compacting_agent: Agent | None = None  # Compacts outside the loop, as in a pause.
        self._agent_task: Task | None = None
        self._finalizer_task: Task | None = None
        self._expiry_task: Task | None = None

    @property
    def is_busy(self) -> bool:
        """Whether the run is running, or a command or a task may still change its state."""
        is_changing = (
            self.lock.locked() or _is_pending(self._agent_task) or _is_pending(self._finalizer_task)
        )
        return self._event_store.state.mode == "running" or is_changing

    async def take_over_run(self) -> None:
        """Pause and finalize any run that a previous kernel left active in the journal."""
        state = self._event_store.state
        run = state.active_run
        if not run:
            self._finalizer_task = self._create_task(self._finalizer.save_late_changes())
            return
        if not run.pause:
            self._event_store.emit_event(
                ev.RunPaused("kernel_lost", timestamp=state.last_event_time)
            )
        self._fail_unanswered_calls(running_call_message=prompts.KERNEL_DIED)
        if self._event_store.clock.get_time() >= run.expires_at:
            self._event_store.emit_event(ev.RunEnded("deadline", "no_kernel"))
        self._finalizer_task = self._create_task(self._finalize_run())

    async def resume_run(self, agent: Agent) -> None:
        """Start `agent` on the active run, or close it if another agent is already running.

        An agent that is waiting to retry a request is replaced, because the user may have just
        set another API key, which only `agent` has.
        """
        if self._is_waiting_to_retry():
            await self.cancel_agent()
        if self._running_agent:
            self._running_agent.requester.compactor.reset_limits()
            await agent.aclose()
            return
        if self._event_store.run.pause:
            # Journal the resume first, so that a crash while loading variables is recovered from.
            self._event_store.emit_event(ev.RunResumed())
        await self._variables.recover_variables()
        self._cancel_expiry()
        self._runtime_status.set_activity("starting", "Starting")
        self._running_agent = agent
        self._agent_task = self._create_task(self._run_agent(agent, self._agent_task))

    async def start_compaction(self, agent: Agent) -> None:
        """Perform the requested compaction with `agent`, unless the agent task will perform it."""
        if _is_pending(self._agent_task):
            await agent.aclose()
            return
        self._compacting_agent = agent
        self._agent_task = self._create_task(_run_compaction(agent))

    async def stop_run(self, stop_event: StopEvent) -> None:
        """Pause or end the run at the request of the user or the kernel."""
        changes_state = self._changes_run_state(stop_event)
        if changes_state:
            # Journal the stop first, so that a crash during the cleanup does not resume the run.
            self._event_store.emit_event(stop_event)
        await self.cancel_agent()
        if isinstance(stop_event, ev.RunEnded):
            await self._terminator.terminate_processes("when the run ended")
        elif stop_event.cause in (*_KERNEL_EXIT_CAUSES, "unload"):
            await self._terminator.terminate_processes(f"by the {stop_event.cause}")
        if changes_state:
            self.schedule_finalizer(notify=False)

    def conclude_run(self, stop_event: StopEvent, notify: bool = True) -> None:
        """Journal and finalize a pause or an end that the user did not request."""
        # Schedule the finalizer first, so that `is_busy` is true when a view sees the event.
        self.schedule_finalizer(notify)
        self._event_store.emit_event(stop_event)

    def schedule_finalizer(self, notify: bool) -> None:
        """Start a finalizer task, which also sends the notification if `notify` is true."""
        self._finalizer_task = self._create_task(self._run_finalizer(notify, self._finalizer_task))

    async def cancel_agent(self) -> None:
        """Cancel the agent task, wait for it, and fail the tool calls that it did not run."""
        if self._agent_task and self._agent_task.cancel():
            await asyncio.wait([self._agent_task])
        self._running_agent = None
        self._compacting_agent = None
        self._fail_unanswered_calls()

    async def wait_for_finalizer(self) -> None:
        if self._finalizer_task:
            await asyncio.wait([self._finalizer_task])

    async def close(self, pause: ev.RunPaused) -> None:
        """Stop the run with `pause`, and wait until it is saved. This acquires `lock` itself."""
        async with self.lock:
            await self.stop_run(pause)
        await self.wait_for_finalizer()

    def _is_waiting_to_retry(self) -> bool:
        agents = (self._running_agent, self._compacting_agent)
        return any(agent.requester.retries.is_waiting for agent in agents if agent)

    def _changes_run_state(self, stop_event: StopEvent) -> bool:
        """Return whether `stop_event` applies to the run in its current mode.

        Any event stops a running run. A pause is superseded only by the end of the run, or by
        the kernel exit whose preliminary interrupt caused it.
        """
        mode = self._event_store.state.mode
        if mode != "paused":
            return mode == "running"
        if isinstance(stop_event, ev.RunEnded):
            return True
        pause = self._event_store.run.pause
        if not pause or pause.cause != "interrupt" or stop_event.cause not in _KERNEL_EXIT_CAUSES:
            return False
        return self._event_store.clock.get_time() - pause.timestamp < _SHUTDOWN_INTERRUPT_SECONDS

    def _create_task(self, coroutine: Coroutine[Any, Any, None]) -> Task:
        """Start a task whose failure is reported as an internal error."""
        task = asyncio.create_task(coroutine)
        self._runtime_status.watch_task(task)
        return task

    async def _run_agent(self, agent: Agent, previous_task: Task | None) -> None:
        """Run the loop of `agent` until it stops. An internal error pauses the run."""
        async with aclosing(agent):
            monitor_task = self._create_task(
                monitor_run(self._event_store, self._notifier, agent.requester.retries)
            )
            try:
                if previous_task and not previous_task.done():
                    await previous_task  # A compaction that was requested before the resume.
                stop_event = await agent.run_turns()
            except Exception as error:
                stop_event = ev.RunPaused("fault", self._runtime_status.log_internal_error(error))
            finally:
                monitor_task.cancel()
            self._running_agent = None
            self._fail_unanswered_calls()
            self.conclude_run(stop_event)

    async def _run_finalizer(self, notify: bool, previous_task: Task | None) -> None:
        if previous_task:
            await asyncio.wait([previous_task])
        with self._runtime_status.report_internal_errors():
            await self._finalize_run()
        if notify:
            await self._notifier.send_notification()
        self._event_store.journal.flush_events(to_disk=True)

    async def _finalize_run(self) -> None:
        """Save the work of a run that has just stopped, and schedule the expiry of a pause."""
        self._cancel_expiry()
        if not self._event_store.run.end:
            self._expiry_task = self._create_task(self._end_run_at_expiry())
        await self._finalizer.finalize_run()

    async def _end_run_at_expiry(self) -> None:
        """End the run if it is still paused when it expires: a pause does not move the deadline."""
        run = self._event_store.run
        await self._event_store.clock.wait_until(lambda: run.expires_at)
        async with self.lock:
            if run.pause and not run.end:
                self.conclude_run(ev.RunEnded("deadline", "pause"), notify=run.pause.is_by_user)

    def _cancel_expiry(self) -> None:
        if self._expiry_task:
            self._expiry_task.cancel()

    def _fail_unanswered_calls(self, running_call_message: str = prompts.NOT_RUN) -> None:
        """Journal a failed result for each unanswered tool call, since the API requires one."""
        conversation = self._event_store.state.conversation
        running_call_id = conversation.running_call_id
        for call in conversation.unanswered_calls:
            message = running_call_message if call["id"] == running_call_id else prompts.NOT_RUN
            content = [create_text_block(message)]
            self._event_store.emit_event(
                ev.CallFinished(call["id"], content, failed=True, is_incomplete=True)
            )


async def _run_compaction(agent: Agent) -> None:
    async with aclosing(agent):
        await agent.requester.compact_conversation()


def _is_pending(task: Task | None) -> bool:
    return task is not None and not task.done()
