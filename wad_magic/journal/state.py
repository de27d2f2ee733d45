"""The state as a fold of events: opening a journal replays it through `State.apply_event`."""

from typing import Literal

from msgspec import Struct, field

from wad_magic.journal import events as ev
from wad_magic.journal.conversation import Conversation
from wad_magic.journal.run import Run

NO_RUN_MESSAGE = "There has been no run yet. Start one with: %wad 1 <task>"
CELL_OUTPUT_PREFIX = "\n#> "  # Starts each line of output after a cell's source.
_MAX_CELL_COUNT = 200


class Job(Struct):
    """A job whose result has not been collected."""

    number: int
    language: str
    text: str
    stage_start_time: float  # The time at which it entered `stage`.
    stage: Literal["queued", "running", "finished"] = "queued"


class State(Struct):
    """The result of applying all events of a notebook's journal."""

    rules: tuple[str, ...] = ()
    guides: tuple[str, ...] = ()
    run: Run | None = None  # The latest run, which may have ended.
    conversation: Conversation = field(default_factory=Conversation)
    queued_messages: list[str] = []
    queued_notes: list[str] = []
    noted_variables: list[str] = []  # The variables whose change a queued note reports.
    cells: list[str] = []
    unseen_cells: list[str] = []  # The cells that have not been sent to the agent.
    jobs: dict[int, Job] = {}
    job_results: dict[int, ev.JobEnded] = {}  # The results that have not been sent to the agent.
    last_job_number: int = 0
    reports: list[str] = []
    compaction_focus: str | None = None  # None unless a requested compaction is pending.
    user_input_count: int = 0  # A change in this count ends an idle wait.
    last_event_time: float = 0.0

    @property
    def active_run(self) -> Run | None:
        """The run that is running or paused, if there is one."""
        return self.run if self.run and not self.run.end else None

    @property
    def has_work(self) -> bool:
        """Whether a run that is started without a task has anything to work on."""
        return bool(self.queued_messages or self.guides or self.conversation.messages)

    @property
    def mode(self) -> Literal["idle", "running", "paused"]:
        run = self.active_run
        if run is None:
            return "idle"
        return "paused" if run.pause else "running"

    def apply_event(self, event: ev.Event) -> None:
        self.last_event_time = event.timestamp
        # The four events of a step are most of a journal, so they skip all other comparisons.
        match event:
            case ev.RequestCharged():
                pass  # It changes only the run.
            case ev.ReplyReceived():
                self.conversation.add_reply(event)
            case ev.CallStarted():
                self.conversation.running_call_id = event.id
            case ev.CallFinished():
                self.conversation.add_result(event)
                self._discard_job_results(event.jobs)
            case _:
                self._apply_input_event(event)
                self._apply_conversation_event(event)
                self._apply_job_event(event)
                self._apply_run_event(event)
        if self.run:
            self.run.apply_event(event)

    def _apply_input_event(self, event: ev.Event) -> None:
        match event:
            case ev.MessageQueued():
                self.user_input_count += 1
                self.queued_messages.append(event.text)
            case ev.SteeringChanged():
                self.user_input_count += 1
                self.rules = event.rules
                self.guides = event.guides
            case ev.CompactionRequested():
                self.user_input_count += 1
                self.compaction_focus = event.focus
            case ev.RunChanged():
                self.user_input_count += 1
            case ev.NoteQueued():
                self.queued_notes.append(event.text)
                self.noted_variables += event.variables
            case ev.CellsExecuted():
                self.cells = _select_latest_cells(self.cells + event.cells)
                self.unseen_cells = _select_latest_cells(self.unseen_cells + event.cells)

    def _apply_conversation_event(self, event: ev.Event) -> None:
        conversation = self.conversation
        match event:
            case ev.MessageSent():
                self._apply_sent_message(event)
            case ev.PromptSet():
                conversation.system = event.system
                conversation.tools = event.tools
                conversation.remove_thinking()
            case ev.ConversationCompacted():
                conversation.replace_messages(event.text)
                conversation.sent_rules = self.rules
                conversation.sent_guides = self.guides
                self.compaction_focus = None
                self.unseen_cells = []
            case ev.ConversationStripped():
                conversation.remove_thinking()
                if event.includes_images:
                    conversation.remove_images()
            case ev.ConversationDropped():
                self.conversation = Conversation()
                self.compaction_focus = None
                self.queued_messages = []
                self.queued_notes = []
                self.job_results = {}
                self.noted_variables = []

    def _apply_job_event(self, event: ev.Event) -> None:
        match event:
            case ev.JobQueued():
                self.last_job_number = event.number
                job = Job(event.number, event.language, event.text, event.timestamp)
                self.jobs[event.number] = job
            case ev.JobStarted():
                job = self.jobs[event.number]
                job.stage = "running"
                job.stage_start_time = event.timestamp
            case ev.JobExited():
                job = self.jobs[event.number]
                job.stage = "finished"
                job.stage_start_time = event.timestamp
            case ev.JobEnded():
                del self.jobs[event.number]
                self.job_results[event.number] = event

    def _apply_run_event(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted():
                self.run = Run.from_start_event(event)
            case ev.RunEnded() if self.run:
                self.run.unread_messages = self.queued_messages
                self.queued_messages = []
                if event.cause == "off":
                    self.compaction_focus = None
            case ev.ReportWritten():
                self.reports.append(event.path)

    def _apply_sent_message(self, event: ev.MessageSent) -> None:
        conversation = self.conversation
        sent_messages = self.queued_messages[: event.message_count]
        for text in event.blocks:
            conversation.add_text(text)
        earlier_messages = [
            text for text in conversation.user_messages if text not in sent_messages
        ]
        conversation.user_messages = earlier_messages + sent_messages
        conversation.sent_rules = event.rules
        conversation.sent_guides = event.guides
        conversation.add_images(event.images)
        self._discard_job_results(event.jobs)
        self.unseen_cells = []
        conversation.kernel_id = event.kernel_id
        conversation.is_turn_paused = False
        del self.queued_messages[: event.message_count]
        del self.queued_notes[: event.note_count]
        if event.note_count:
            self.noted_variables = []

    def _discard_job_results(self, job_numbers: tuple[int, ...]) -> None:
        for number in job_numbers:
            self.job_results.pop(number, None)


def _select_latest_cells(cells: list[str]) -> list[str]:
    """Return the most recent `cells`, with only the last execution of each source."""
    last_index_by_source = {
        cell.partition(CELL_OUTPUT_PREFIX)[0]: index for index, cell in enumerate(cells)
    }
    return [cells[index] for index in sorted(last_index_by_source.values())][-_MAX_CELL_COUNT:]
