"""Everything that can happen to a notebook's agent. Each event is one line of the journal.

Tags, stored field names and literals are the stored format. To change one, add a step to
`migrations.py`. To rename only the Python name, use `tag=` or `_STORED_FIELD_NAMES`.
"""

import shlex
from typing import Any, Literal

from msgspec import Struct, field

ContentBlock = dict[str, Any]
"""A content block of the Messages API."""

Revisions = dict[str, str]
"""The content of a checkpoint: the revision of each history, "files" and "variables"."""

Author = Literal["agent", "job", "other", "restart", "undo", "unknown", "user"]
"""The author "job" is the agent outside any turn, and "other" is the run of another notebook.

A change is "unknown" if there is no evidence of who made it. A restart changes only variables.
"""

AGENT_AUTHORS: tuple[Author, ...] = ("agent", "job")
POSSIBLE_AGENT_AUTHORS: tuple[Author, ...] = (*AGENT_AUTHORS, "unknown")

PauseCause = Literal[
    "user", "interrupt", "unload", "shutdown", "restart", "kernel_lost", "budget", "budget_raised",
    "folder_lost", "too_large", "no_access", "no_credit", "rejected", "refused", "requests_fail",
    "crashes", "cannot_recover", "fault",
]  # fmt: skip


ScoreStanding = Literal["best", "unconfirmed", "noise", "same", "worse", "unchanged", "void"]
"""How a score compares with the best. "unconfirmed" is a best with no time left to repeat it."""


# The name in the journal, by Python name.
_STORED_FIELD_NAMES = {
    "blocker": "hindrance",
    "changed_dependencies": "touched",
    "evaluation": "verdict",
    "includes_images": "images",
    "initiator": "by",
    "kernel_id": "process",
    "message_count": "messages",
    "note_count": "notes",
    "revisions": "parts",
    "score_error": "score_problem",
    "timestamp": "at",
    "working_directory": "folder",
}


class RunOptions(Struct, frozen=True):
    """The options of a run, as set by `%wad` and the settings."""

    model: str
    effort: str | None = None
    budget: float | None = None
    check: str = ""
    score: str = ""
    maximize: bool = True
    notify: bool = False  # The URL is a secret, so it is never stored.
    allow_write: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    keep_best: bool = False
    target: float | None = None
    repeats: int | None = None  # None: as many as are needed and fit in the remaining time.

    def has_same_score(self, other: RunOptions) -> bool:
        """Return whether `other` has the same score expression and direction."""
        return (self.score, self.maximize) == (other.score, other.maximize)


class Usage(Struct, frozen=True):
    """The token counts of one request."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # Included in `cache_write`.

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output


class EvaluationResult(Struct, frozen=True, omit_defaults=True, rename=_STORED_FIELD_NAMES):
    """The result of the check and the score after a turn."""

    passed: bool | None = None
    score: float | None = None
    feedback: str = ""  # The text that is sent to the agent.
    score_error: str = ""
    refused: tuple[str, ...] = ()  # The paths to which the sandbox refused a write.
    values: tuple[float, ...] = ()  # The samples, whose mean is `score`.
    is_exact: bool = False  # A repeat gave an identical score.
    standing: ScoreStanding | None = None  # None in an upgraded journal, where the highest is best.
    repeat_seconds: float = 0.0
    changed_dependencies: tuple[str, ...] = ()  # The evaluation's inputs that the agent changed.


class Event(Struct, tag=True, kw_only=True, omit_defaults=True, rename=_STORED_FIELD_NAMES):
    """The base class of all events. `timestamp` is a Unix time."""

    timestamp: float = 0.0


class SteeringChanged(Event):
    """The user changed the rules or the guides. The event has both complete lists."""

    rules: tuple[str, ...]
    guides: tuple[str, ...]


class CellsExecuted(Event, tag="CellsRan"):
    """The user ran `cells`. Each is its redacted source followed by its truncated output."""

    cells: list[str]


class RunStarted(Event):
    """A run started. If `deadline` is None, it is a single turn."""

    deadline: float | None
    options: RunOptions
    working_directory: str


class RunReopened(Event):
    """An ended run got one more turn, so that a follow-up question belongs to the same run."""

    options: RunOptions


class RunChanged(Event):
    """The user set or confirmed the deadline and the options."""

    deadline: float | None
    options: RunOptions


class RunPaused(Event, tag="Paused"):
    """The run paused. `detail` is an error message, or the amount spent."""

    cause: PauseCause
    detail: str = ""

    @property
    def is_by_user(self) -> bool:
        return self.cause in ("user", "interrupt", "unload")

    @property
    def is_by_kernel(self) -> bool:
        return self.cause in ("shutdown", "restart", "kernel_lost")

    @property
    def is_failure(self) -> bool:
        is_by_budget = self.cause in ("budget", "budget_raised")
        return not (self.is_by_user or self.is_by_kernel or is_by_budget)


class RunResumed(Event, tag="Resumed"):
    """The paused run resumed."""


class KernelCrashed(Event, tag="Crashed"):
    """A new kernel replaced one that died during the run."""


class RunEnded(Event):
    """The run ended. `blocker` is what prevented it from working at its deadline."""

    cause: Literal["deadline", "off", "answered", "refused", "stuck", "target"]
    blocker: Literal["", "pause", "no_kernel", "request", "journal", "stuck"] = ""
    detail: str = ""


class DeadlineOverrun(Event, tag="Overran"):
    """The last turn was still running long after the deadline."""


class ReportWritten(Event, tag="Reported"):
    """A report was written."""

    path: str
    digest: str = ""  # Set if a later report may overwrite the file while it has this hash.


class TargetReached(Event):
    """The best score reached the target, which moves the deadline to `timestamp`."""


class CellsProposed(Event):
    """The agent proposed `cells` for the user's notebook. `job` runs their trial, if any."""

    cells: list[str]
    job: int | None = None


class TurnStarted(Event):
    """A turn started. In an upgraded journal, it may be the remainder of the open turn."""

    number: int
    continuation: bool = False


class TurnEnded(Event):
    """The open turn ended."""

    cut_short: bool = False


class CheckpointSaved(Event, tag="Saved"):
    """A checkpoint was saved. `number` is 0 for the baseline, and the turn's for the agent's."""

    number: int
    author: Author
    revisions: Revisions
    failures: dict[str, str] = {}  # The reason for each history that has no revision.
    evaluation: EvaluationResult | None = None
    variables: dict[str, str] = {}  # Changes to the user's variables, such as "10 → 9 columns".
    has_more_variables: bool = False  # `variables` is truncated.


class CheckpointRestored(Event, tag="Undone"):
    """Checkpoint `target` was restored. `revisions` is the resulting state."""

    target: int
    revisions: Revisions
    runs_ago: int = 0
    names: tuple[str, ...] = ()  # If not empty, only these names were restored.
    as_scored: bool = False  # The baseline was restored with what its evaluation wrote.
    evaluation: EvaluationResult = EvaluationResult()  # Of the restored state, if it is known.
    initiator: Literal["user", "agent", "keep_best"] = "user"
    changed: tuple[str, ...] = ()  # The restored paths, truncated.
    # The checkpoint that has the state before the restore.
    previous_checkpoint: int = field(default=0, name="way_back")
    includes_uncertain: bool = False

    @property
    def command(self) -> str:
        """The arguments of `%wad` that request this restore."""
        arguments = ["undo", "best" if self.as_scored else str(self.target)]
        if self.runs_ago:
            arguments += ["--runs-ago", str(self.runs_ago)]
        if self.includes_uncertain:
            arguments.append("--include-uncertain")
        for name in self.names:
            if name.startswith("-"):  # It would be parsed as an option.
                arguments.append(f"./{name}")
            else:
                arguments.append(name or ".")
        return shlex.join(arguments)


class ProtectionStarted(Event, tag="Protected"):
    """The agent's changes to `names` after `revisions` will be reverted."""

    names: tuple[str, ...]
    revisions: Revisions


class ProtectedChangesReverted(Event, tag="PutBack"):
    """Changes in the agent's turn to protected paths and variables were reverted."""

    names: tuple[str, ...]
    failed: tuple[str, ...] = ()  # The names that could not be reverted.
    # The checkpoint that has the files before the revert.
    previous_checkpoint: int | None = field(default=None, name="kept_as")


class PromptSet(Event):
    """The system prompt and the tools were set, which invalidates earlier thinking blocks."""

    system: str
    tools: list[ContentBlock]


class MessageQueued(Event):
    """The user queued a task or a message for the agent's next step."""

    text: str
    is_task: bool = False  # The command had a duration.


class NoteQueued(Event):
    """wad_magic queued a note for the agent's next step."""

    text: str
    variables: tuple[str, ...] = ()  # The user's variables whose change the note reports.


class MessageSent(Event):
    """`blocks` and `images` were appended to the conversation."""

    blocks: list[str]
    rules: tuple[str, ...]
    guides: tuple[str, ...]
    kernel_id: str  # The id of the kernel.
    message_count: int = 0  # How many of the queued messages it includes.
    note_count: int = 0  # How many of the queued notes it includes.
    jobs: tuple[int, ...] = ()  # The jobs whose results it includes.
    images: list[ContentBlock] = []


class ReplyReceived(Event, tag="Replied"):
    """A complete reply arrived. `settled` means that the model ended its turn."""

    content: list[ContentBlock]
    stop_reason: str
    context_tokens: int
    settled: bool
    refusal: str = ""
    broken_call: bool = False


class RequestCharged(Event, tag="Charged"):
    """A request was billed, whether or not it succeeded."""

    usage: Usage
    usd: float | None  # None: the model has no known price.
    estimated: bool = False  # The server omitted some token counts, so they are estimates.


class RequestFailed(Event):
    """A request failed and will be retried."""

    message: str
    lost_seconds: float


class CallStarted(Event):
    """A tool call is about to run, and must never run again."""

    id: str
    is_work: bool = True


class CallFinished(Event):
    """A tool call returned its result."""

    id: str
    content: list[ContentBlock]
    failed: bool = False
    seconds: float = 0.0
    plots: tuple[str, ...] = ()  # The file names of the original images, for `read_plot`.
    charts: tuple[str, ...] = ()  # The file names of MIME bundles that need a browser.
    diff: str = ""
    refused: tuple[str, ...] = ()  # The paths to which the sandbox refused a write.
    jobs: tuple[int, ...] = ()  # The jobs whose results it includes.
    is_incomplete: bool = False  # It was not run, or was stopped before its end.


class JobQueued(Event):
    """The agent requested a background job. Job numbers are unique across runs."""

    number: int
    language: str
    text: str
    is_trial: bool = False  # The job runs the proposed cells.


class JobStarted(Event):
    """A job left the queue."""

    number: int


class JobExited(Event):
    """A job's process exited. Its result has not been collected yet."""

    number: int


class JobEnded(Event):
    """A job's result was collected. It has not been sent to the agent yet."""

    number: int
    text: str
    failed: bool
    seconds: float
    plots: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    cells_run: int = 0  # How many cells ran to completion.
    score: float | None = None  # Set only for a trial.


class CompactionRequested(Event, tag="CompactionAsked"):
    """The user ran `%wad compact`."""

    focus: str


class ConversationCompacted(Event, tag="Compacted"):
    """One message, `text`, replaced the conversation."""

    text: str
    by_model: bool


class ConversationStripped(Event):
    """Thinking blocks were removed from a conversation that the server rejected."""

    includes_images: bool  # The images were removed too.


class ConversationDropped(Event):
    """The user ran `%wad new`."""


EVENT_CLASSES: dict[str, type[Event]] = {
    str(event_class.__struct_config__.tag): event_class for event_class in Event.__subclasses__()
}
"""Every event class by its stored tag."""
