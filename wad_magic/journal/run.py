"""The state of one run: its options, its deadline and its lifecycle."""

import math

from msgspec import Struct, field

from wad_magic.journal import events as ev
from wad_magic.journal.run_components import CheckpointState, RunCost, RunFailures, TurnProgress
from wad_magic.journal.scoreboard import Scoreboard

_WRAP_UP_GRACE_SECONDS = 3600
_MIN_PROJECTION_SECONDS = 60.0


class CellProposal(Struct):
    """The cells that the agent last proposed, and how far their trial got."""

    cells: list[str]
    job: int | None
    cells_run: int | None = None  # None: they have not been tried.
    trial_output: str = ""
    score: float | None = None


class Run(Struct):
    """Folds the lifecycle events itself, and passes the others to its parts."""

    start_time: float
    open_time: float  # When it was started or last reopened.
    deadline: float | None  # None for a single turn.
    options: ev.RunOptions
    working_directory: str
    active_since: float | None  # None while it is paused or ended.
    worked_before: float = 0.0  # The seconds of work before `active_since`.
    pause: ev.RunPaused | None = None
    end: ev.RunEnded | None = None
    has_overrun: bool = False
    has_reached_target: bool = False
    deadline_before_target: float | None = None
    task: str = ""  # The latest task.
    unread_messages: list[str] = []  # The user's messages that were still queued at its end.
    proposal: CellProposal | None = None
    report_path: str = ""
    report_digest: str = ""
    progress: TurnProgress = field(default_factory=TurnProgress)
    cost: RunCost = field(default_factory=RunCost)
    failures: RunFailures = field(default_factory=RunFailures)
    checkpoints: CheckpointState = field(default_factory=CheckpointState)
    scoreboard: Scoreboard = field(default_factory=Scoreboard)

    @classmethod
    def from_start_event(cls, event: ev.RunStarted) -> Run:
        return cls(
            start_time=event.timestamp,
            open_time=event.timestamp,
            deadline=event.deadline,
            options=event.options,
            working_directory=event.working_directory,
            active_since=event.timestamp,
        )

    @property
    def ends_at(self) -> float:
        """The deadline, or infinity for a single turn."""
        return math.inf if self.deadline is None else self.deadline

    @property
    def expires_at(self) -> float:
        """When it ends if it stays paused. A user's pause in the wrap-up gets a grace period."""
        pause = self.pause
        if pause and pause.cause in ("user", "interrupt"):
            is_in_wrap_up = pause.timestamp >= self.ends_at and self.progress.phase != "between"
            if is_in_wrap_up:
                return pause.timestamp + _WRAP_UP_GRACE_SECONDS
        return self.ends_at

    @property
    def planned_deadline(self) -> float | None:
        """The deadline that the user set, even if reaching the target has moved it."""
        return self.deadline_before_target if self.has_reached_target else self.deadline

    def get_remaining_seconds(self, now: float) -> float:
        if self.end or self.deadline is None:
            return 0.0
        return max(0.0, self.deadline - now)

    def get_worked_seconds(self, now: float) -> float:
        if self.active_since is None:
            return self.worked_before
        return self.worked_before + max(0.0, now - self.active_since)

    def has_spent_budget(self, budget: float | None) -> bool:
        return budget is not None and self.cost.usd >= budget

    def compute_projected_usd(self, now: float) -> float:
        """Return the cost by the deadline at the present rate, capped by the budget."""
        worked_seconds = max(self.get_worked_seconds(now), _MIN_PROJECTION_SECONDS)
        projected_usd = self.cost.usd * (1 + self.get_remaining_seconds(now) / worked_seconds)
        if self.options.budget is None:
            return projected_usd
        return max(self.cost.usd, min(projected_usd, self.options.budget))

    def meets_target(self, options: ev.RunOptions) -> bool:
        """Return whether a confirmed best score reaches the target of `options`."""
        best = self.scoreboard.best
        if best is None or options.target is None:
            return False
        if best.evaluation.standing != "best" or not self.options.has_same_score(options):
            return False
        return best.value >= options.target if options.maximize else best.value <= options.target

    def apply_event(self, event: ev.Event) -> None:
        # The four events of a step are most of a journal, so they skip all other comparisons.
        match event:
            case ev.RequestCharged():
                self.cost.add_charge(event)
            case ev.ReplyReceived():
                self.failures.add_reply(event)
                self.progress.add_reply(event)
            case ev.CallStarted():
                if event.is_work:
                    self.checkpoints.has_unsaved_work = True
                    self.scoreboard.is_at_best = False
                    self.progress.record_work()
            case ev.CallFinished():
                self.failures.add_refused_writes(event.refused)
            case _:
                # The order matters: each call reads state that a later one changes.
                self.failures.apply_event(event, self.pause)
                self.checkpoints.apply_event(event)
                self._apply_result_event(event)
                self.progress.apply_event(event)
                self._apply_lifecycle_event(event)

    def _apply_result_event(self, event: ev.Event) -> None:
        match event:
            case ev.MessageSent() if self.progress.phase == "opening":
                self.scoreboard.feedback = ""
            case ev.CheckpointSaved() if event.evaluation:
                revisions = self.checkpoints.revisions
                maximize = self.options.maximize
                self.scoreboard.add_evaluation(event.number, event.evaluation, revisions, maximize)
            case ev.CheckpointRestored():
                self.scoreboard.apply_restore(event)
            case ev.CellsProposed():
                self.proposal = CellProposal(event.cells, event.job)
            case ev.JobEnded() if self.proposal and self.proposal.job == event.number:
                self.proposal.cells_run = event.cells_run
                self.proposal.trial_output = event.text
                self.proposal.score = event.score
            case ev.ReportWritten():
                self.report_path = event.path
                self.report_digest = event.digest

    def _apply_lifecycle_event(self, event: ev.Event) -> None:
        match event:
            case ev.MessageQueued(is_task=True):
                self.task = event.text
            case ev.RunChanged():
                self._apply_run_change(event)
            case ev.RunReopened():
                self._reopen_run(event)
            case ev.TargetReached():
                self.has_reached_target = True
                self.deadline_before_target = self.deadline
                self.deadline = min(self.ends_at, event.timestamp)
            case ev.DeadlineOverrun():
                self.has_overrun = True
            case ev.RunPaused():
                self._stop_timer(event.timestamp)
                self.pause = event
            case ev.RunResumed():
                self.pause = None
                self.active_since = event.timestamp
            case ev.RunEnded():
                self._stop_timer(event.timestamp)
                self.end = event

    def _apply_run_change(self, event: ev.RunChanged) -> None:
        self._set_options(event.options)
        if event.deadline != self.deadline:
            self.deadline = event.deadline
            self.has_reached_target = False
            self.has_overrun = False
        pause = self.pause
        if pause and pause.cause == "budget" and not self.has_spent_budget(self.options.budget):
            self.pause = ev.RunPaused("budget_raised", timestamp=pause.timestamp)

    def _reopen_run(self, event: ev.RunReopened) -> None:
        self._set_options(event.options)
        self.open_time = event.timestamp
        self.active_since = event.timestamp
        self.deadline = None
        self.pause = None
        self.end = None
        self.has_overrun = False
        self.has_reached_target = False
        self.unread_messages = []

    def _set_options(self, options: ev.RunOptions) -> None:
        if options.model != self.options.model:
            self.failures.has_access = False
        if not options.has_same_score(self.options):
            self.scoreboard.clear_scores()
        self.options = options

    def _stop_timer(self, now: float) -> None:
        self.worked_before = self.get_worked_seconds(now)
        self.active_since = None
