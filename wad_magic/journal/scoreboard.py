"""The evaluations of a run, and which turn is the best."""

from msgspec import Struct

from wad_magic.journal import events as ev


def is_regression(evaluation: ev.EvaluationResult) -> bool:
    return (
        evaluation.passed is False or evaluation.standing == "worse" or bool(evaluation.score_error)
    )


class ScorePoint(Struct, frozen=True):
    """One point of the score curve."""

    turn: int
    value: float
    is_eligible: bool  # False after a failed check.
    evaluation: ev.EvaluationResult


class Scoreboard(Struct):
    """The part of a run's state that evaluations and restores determine."""

    latest_evaluation: ev.EvaluationResult = ev.EvaluationResult()
    scores: list[ScorePoint] = []
    best: ScorePoint | None = None
    feedback: str = ""  # Empty once the agent has received it.
    repeat_seconds: float = 0.0
    evaluated_revisions: ev.Revisions = {}  # As of the last evaluation or undo.
    last_accepted_turn: int | None = None  # A regression is rolled back to this turn.
    is_at_best: bool = False  # The present state is the best turn's.

    def add_evaluation(
        self, turn: int, evaluation: ev.EvaluationResult, revisions: ev.Revisions, maximize: bool
    ) -> None:
        """Add the `evaluation` of `turn`, which was made on `revisions`."""
        self.latest_evaluation = evaluation
        self.feedback = evaluation.feedback
        self.evaluated_revisions = revisions
        self.repeat_seconds += evaluation.repeat_seconds
        if not is_regression(evaluation):
            self.last_accepted_turn = turn
        if evaluation.score is None:
            return
        point = ScorePoint(turn, evaluation.score, evaluation.passed is not False, evaluation)
        self.scores.append(point)
        if self._is_new_best(point, maximize):
            self.best = point
            self.is_at_best = True
        elif evaluation.standing == "same":
            self.is_at_best = True

    def apply_restore(self, event: ev.CheckpointRestored) -> None:
        is_complete = not (event.names or event.runs_ago)
        self.latest_evaluation = event.evaluation
        self.feedback = event.evaluation.feedback if event.evaluation.passed is False else ""
        self.is_at_best = is_complete and bool(self.best and self.best.turn == event.target)
        if is_complete and event.initiator != "agent":
            self.evaluated_revisions = event.revisions
        if is_complete and event.initiator == "user":
            self.last_accepted_turn = event.target

    def clear_scores(self) -> None:
        self.scores = []
        self.best = None

    def _is_new_best(self, point: ScorePoint, maximize: bool) -> bool:
        if point.evaluation.standing is not None:
            return point.evaluation.standing in ("best", "unconfirmed")
        # Format 1 stored no standing: its best was the extreme score.
        if not point.is_eligible or self.best is None:
            return point.is_eligible
        return point.value > self.best.value if maximize else point.value < self.best.value
