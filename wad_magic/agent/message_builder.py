"""Building the next user message from everything that the agent has not yet received."""

from dataclasses import dataclass

from wad_magic.agent import prompts
from wad_magic.agent.briefing import BriefingBuilder, format_cells
from wad_magic.agent.reminders import ReminderTracker
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import extract_text, filter_blocks
from wad_magic.journal.event_store import EventStore
from wad_magic.model.catalog import get_model_info
from wad_magic.model.sanitize import sanitize_result
from wad_magic.settings import Wad
from wad_magic.tools.toolbox import Toolbox
from wad_magic.util.text import truncate_middle

_MAX_JOB_RESULTS_LENGTH = 60_000


@dataclass(frozen=True)
class _Instructions:
    """The parts of a message that originate from the user. Any of them may be empty."""

    continuation: str
    user_blocks: list[str]
    steering_update: str  # The changed rules and guides, unless another part lists them.


class MessageBuilder:
    """Builds the user message that precedes a request. Its text blocks are, in order:

    1. The context: the briefing, or the cells that the user has run. It precedes the task,
       because models follow an instruction best at the end of a message.
    2. The results of jobs.
    3. The continuation.
    4. The user's messages.
    5. The notes: changed rules, evaluation feedback, the corrective prompt and reminders.

    Empty blocks are omitted. Without a user's message, blocks 3 and 5 are joined.
    """

    def __init__(
        self,
        event_store: EventStore,
        settings: Wad,
        toolbox: Toolbox,
        variables: VariableTracker,
        briefing: BriefingBuilder,
        kernel_id: str,
    ) -> None:
        self._event_store = event_store
        self._toolbox = toolbox
        self._variables = variables
        self._briefing = briefing
        self._kernel_id = kernel_id
        self._reminders = ReminderTracker(event_store, settings)

    @property
    def has_announced_deadline(self) -> bool:
        return self._reminders.has_announced_deadline

    def emit_message(self, corrective_prompt: str) -> None:
        """Append a message with all pending content and `corrective_prompt`, if there is any."""
        state = self._event_store.state
        if state.conversation.is_turn_paused:
            return
        # Changing the prompt invalidates the cache and the thinking blocks, so it is deferred
        # until there is little of either.
        if self._is_opening_run() or len(state.conversation.messages) <= 1:
            self._update_prompt()
        instructions = self._build_instructions()
        context = self._build_context()
        notes = [instructions.steering_update, *self._collect_notes(corrective_prompt)]
        job_results, images = self._build_job_results()
        blocks = [context, job_results]
        if instructions.user_blocks:
            # In a block with our notes, the user's text could be mistaken for a prompt injection.
            blocks += [instructions.continuation, *instructions.user_blocks]
            blocks.append(prompts.join_paragraphs(notes))
        else:
            blocks.append(prompts.join_paragraphs([instructions.continuation, *notes]))
        if not any(blocks):
            return
        self._event_store.emit_event(
            ev.MessageSent(
                [block for block in blocks if block],
                state.rules,
                state.guides,
                self._kernel_id,
                len(state.queued_messages),
                len(state.queued_notes),
                tuple(state.job_results),
                images,
            )
        )

    def _is_opening_turn(self) -> bool:
        return self._event_store.run.progress.phase == "opening"

    def _is_opening_run(self) -> bool:
        return self._is_opening_turn() and not self._event_store.run.progress.is_continuation

    def _has_kernel_restarted(self) -> bool:
        """Return whether the previous message was sent from another kernel."""
        return self._event_store.state.conversation.kernel_id not in ("", self._kernel_id)

    def _update_prompt(self) -> None:
        """Journal the system prompt and the tool definitions, if either has changed."""
        conversation = self._event_store.state.conversation
        definitions = self._toolbox.build_definitions()
        if conversation.system != prompts.SYSTEM or conversation.tools != definitions:
            self._event_store.emit_event(ev.PromptSet(prompts.SYSTEM, definitions))

    def _build_instructions(self) -> _Instructions:
        state = self._event_store.state
        conversation = state.conversation
        steering_update = ""
        if state.rules != conversation.sent_rules or state.guides != conversation.sent_guides:
            steering_update = prompts.format_steering_update(state.rules, state.guides)
        user_blocks = [prompts.format_user_message(text) for text in state.queued_messages]
        if not self._is_opening_turn():
            return _Instructions("", user_blocks, steering_update)
        if self._event_store.run.progress.is_continuation or not state.queued_messages:
            continuation = prompts.format_continuation(state.rules, state.guides)
            return _Instructions(continuation, user_blocks, "")
        # The messages that open a run are its task, which is sent without a prefix.
        steering = prompts.format_steering(state.rules, state.guides)
        task = prompts.join_paragraphs([*state.queued_messages, steering])
        return _Instructions("", [task], "" if steering else steering_update)

    def _build_context(self) -> str:
        """Return the briefing in a new run or kernel, or else the user's unreported cells."""
        if self._is_opening_run() or self._has_kernel_restarted():
            briefing = self._briefing.build_text()
            self._reminders.take_milestone_reminder()  # The briefing has the same figures.
            return briefing
        if cells := self._event_store.state.unseen_cells:
            return prompts.format_user_cells(format_cells(cells))
        return ""

    def _collect_notes(self, corrective_prompt: str) -> list[str]:
        """Return the notes in order, empty ones included, and mark the reminders as sent."""
        notes = [*self._event_store.state.queued_notes, self._get_feedback(), corrective_prompt]
        if self._has_kernel_restarted():
            notes.append(prompts.format_kernel_restart(self._variables.recovery_note))
        notes.append(self._reminders.take_proposal_reminder())
        if not self._is_opening_turn():  # A continuation keeps its exact text.
            notes.append(self._reminders.take_milestone_reminder())
        notes.append(self._reminders.take_deadline_reminder())
        notes.append(self._reminders.take_timeout_reminder())
        return notes

    def _get_feedback(self) -> str:
        """Return the previous turn's evaluation feedback, if this message opens a turn."""
        if not self._is_opening_turn():
            return ""
        feedback = self._event_store.run.scoreboard.feedback
        if feedback and self._event_store.state.job_results:
            return f"This is from before those jobs ended:\n{feedback}"
        return feedback

    def _build_job_results(self) -> tuple[str, list[ev.ContentBlock]]:
        """Return the text and the image blocks of the undelivered job results."""
        state = self._event_store.state
        results = state.job_results.values()
        if not results:
            return "", []
        text = "\n".join(f"<job_result>\n{result.text}\n</job_result>" for result in results)
        plots = [self._event_store.read_plot(name) for result in results for name in result.plots]
        max_image_side = get_model_info(self._event_store.run.options.model).max_image_side
        text = truncate_middle(text, _MAX_JOB_RESULTS_LENGTH)
        blocks = sanitize_result(text, plots, state.conversation, max_image_side)
        return extract_text(blocks), filter_blocks(blocks, "image")
