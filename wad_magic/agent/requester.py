"""Getting the model's next reply, through compaction, repairs and retries."""

from wad_magic.agent.compaction import Compactor
from wad_magic.agent.conversation_repair import ConversationRepairer
from wad_magic.agent.journal_flush import flush_journal
from wad_magic.agent.message_builder import MessageBuilder
from wad_magic.agent.turn_scheduler import TurnScheduler
from wad_magic.jobs.manager import JobManager
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.model.client import ModelClient
from wad_magic.model.failures import RequestError
from wad_magic.model.retry import RetryPolicy


class ReplyRequester:
    """The first half of a step. `ToolRunner` is the second."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        model: ModelClient,
        compactor: Compactor,
        message_builder: MessageBuilder,
        jobs: JobManager,
        scheduler: TurnScheduler,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._model = model
        self.compactor = compactor
        self._message_builder = message_builder
        self._jobs = jobs
        self._scheduler = scheduler
        self.retries = RetryPolicy(event_store, runtime_status)
        self._repairer = ConversationRepairer(event_store, compactor)

    async def request_reply(self) -> ev.ReplyReceived | None:
        """Send what is pending, and journal the reply.

        Returns None if the conversation was repaired instead, so that the step must start again.
        """
        await flush_journal(self._event_store, self._runtime_status)
        # Each attempt builds a message, so that it includes the user's input from the retry delay.
        async for attempt in self.retries:
            with attempt:
                await self._prepare_conversation()
                try:
                    reply = await self._model.request_reply(
                        self._event_store.state.conversation.messages
                    )
                except RequestError as failure:
                    if self._repairer.handle_failure(failure):
                        return None
                    raise
        return self._repairer.record_reply(reply)

    async def compact_conversation(self) -> None:
        """Perform a requested compaction outside the loop, as during a pause."""
        try:
            async for attempt in self.retries:
                with attempt:
                    await self.compactor.compact_if_due()
        except (RequestError, RunInterrupted) as error:
            reason = error if isinstance(error, RequestError) else "the budget is spent"
            self._runtime_status.set_warning(
                "compaction", f"The compaction is deferred to the next step: {reason}"
            )

    async def aclose(self) -> None:
        await self._model.close()

    async def _prepare_conversation(self) -> None:
        await self.compactor.compact_if_due()
        await self._jobs.collect_results()
        self._message_builder.emit_message(corrective_prompt=self._scheduler.begin_request())
        self._runtime_status.context_limit = self.compactor.token_limit
        self._runtime_status.set_activity("thinking", "Thinking")
