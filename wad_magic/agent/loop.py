"""The agent's loop: turns until the deadline, and steps until the model ends each turn.

The loop keeps its position in the journal, so it can be cancelled at any `await` and started again.
"""

from wad_magic.agent.requester import ReplyRequester
from wad_magic.agent.stop_reasons import explain_completion, explain_request_failure
from wad_magic.agent.tool_runner import ToolRunner
from wad_magic.agent.turn_reviewer import TurnReviewer
from wad_magic.agent.turn_scheduler import TurnScheduler
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.model.failures import RequestError


class Agent:
    """Works from a start or a resume until the next pause or the end of the run."""

    def __init__(
        self,
        event_store: EventStore,
        requester: ReplyRequester,
        tool_runner: ToolRunner,
        scheduler: TurnScheduler,
        reviewer: TurnReviewer,
    ) -> None:
        self._event_store = event_store
        self.requester = requester
        self._tool_runner = tool_runner
        self._scheduler = scheduler
        self._reviewer = reviewer

    async def run_turns(self) -> ev.RunPaused | ev.RunEnded:
        """Run turns until the run has to stop, and return the event with the reason."""
        is_stuck = False
        try:
            await self._tool_runner.open_tools()
            await self._scheduler.wait_for_task()
            await self._reviewer.save_baseline()
            while await self._scheduler.start_turn():
                is_stuck = not await self._run_turn()
        except RunInterrupted as interruption:
            return interruption.event
        except RequestError as failure:
            return explain_request_failure(self._event_store.run, failure)
        return explain_completion(self._event_store.run, is_stuck)

    async def aclose(self) -> None:
        await self.requester.aclose()

    async def _run_turn(self) -> bool:
        """Run the open turn. Return False if it was stuck and had to be aborted."""
        run = self._event_store.run
        while run.progress.phase != "settled" and await self._scheduler.wait_for_step():
            await self._run_step()
        is_settled = run.progress.phase == "settled"
        await self._reviewer.review_turn()
        self._scheduler.end_turn()
        return is_settled

    async def _run_step(self) -> None:
        if reply := await self.requester.request_reply():
            calls = await self._tool_runner.run_calls()
            self._scheduler.observe_step(reply, calls)
