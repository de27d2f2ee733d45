"""Descriptions of scores and evaluations. Every display of the best score uses this module."""

import math
import statistics

from wad_magic.journal import events as ev
from wad_magic.journal.run import CellProposal, Run

_STANDING_LABELS = {
    "noise": "within noise",
    "unchanged": "nothing changed",
    "unconfirmed": "unconfirmed",
}
_MAX_DIGIT_COUNT = 12
_TRIAL_TOLERANCE_DEVIATIONS = 3


def compute_spread(evaluation: ev.EvaluationResult) -> float | None:
    """Return the standard deviation of the samples in `evaluation`.

    With fewer than two samples, return 0 if the score is known to be exact, and otherwise None.
    """
    if len(evaluation.values) > 1:
        return statistics.stdev(evaluation.values)
    return 0.0 if evaluation.is_exact else None


def format_score(evaluation: ev.EvaluationResult) -> str:
    """Return the score and its spread, with enough digits to show a change of that size."""
    exponent = math.floor(math.log10(abs(evaluation.score or 1)))
    deviation = compute_spread(evaluation)
    if not deviation:
        digit_count = max(6, min(exponent + 3, _MAX_DIGIT_COUNT))
        return f"{evaluation.score:.{digit_count}g}"
    deviation_exponent = math.floor(math.log10(deviation))
    digit_count = min(max(4, exponent + 1, exponent - deviation_exponent + 2), _MAX_DIGIT_COUNT)
    return f"{evaluation.score:.{digit_count}g} ± {deviation:.2g}"


def format_goal(options: ev.RunOptions) -> str:
    """Return the direction and the expression of the score, such as "maximize `accuracy`"."""
    direction = "maximize" if options.maximize else "minimize"
    return f"{direction} `{options.score}`"


def format_score_caveat(evaluation: ev.EvaluationResult) -> str:
    """Return the reasons to doubt the score in `evaluation`, or "" if there are none."""
    sentences = []
    if evaluation.standing == "unconfirmed":
        sentences.append("Not confirmed by repeating it.")
    if evaluation.changed_dependencies:
        dependencies = "; ".join(evaluation.changed_dependencies)
        sentences.append(f"Changed among what judges it: {dependencies}.")
    return " ".join(sentences)


def format_best_score(run: Run) -> str:
    """Return the best score of `run` with its turn and caveats, or "" if there is none."""
    best = run.scoreboard.best
    if not best:
        return ""
    caveat = format_score_caveat(best.evaluation)
    return f"{format_score(best.evaluation)}, after turn {best.turn}. {caveat}".strip()


def format_evaluation(evaluation: ev.EvaluationResult, with_score: bool = True) -> str:
    """Return `evaluation` as a phrase, such as "check passed, score 0.91, within noise"."""
    phrases = []
    if evaluation.passed is not None:
        phrases.append("check passed" if evaluation.passed else "check failed")
    if with_score and evaluation.score is not None:
        phrases.append(f"score {format_score(evaluation)}")
    elif evaluation.score_error:
        phrases.append(f"no score ({evaluation.score_error})")
    if evaluation.standing in _STANDING_LABELS:
        phrases.append(_STANDING_LABELS[evaluation.standing])
    if evaluation.changed_dependencies:
        dependencies = "; ".join(evaluation.changed_dependencies)
        phrases.append(f"with changes to what judges it ({dependencies})")
    return ", ".join(phrases)


def format_trial_status(proposal: CellProposal, index: int) -> str:
    """Return whether the cell at `index` of `proposal` ran in the trial."""
    if proposal.cells_run is None or index > proposal.cells_run:
        return "Not tried."
    if index == proposal.cells_run:
        return "Tried from the state before the run, and did not finish."
    return "Tried: it ran from the state before the run."


def format_trial_score(run: Run) -> str:
    """Return whether the proposed cells reproduce the best score, or "" if a score is missing."""
    best = run.scoreboard.best
    if not (run.proposal and run.proposal.score is not None and best):
        return ""
    trial_score = run.proposal.score
    tolerance = 0.0
    if not best.evaluation.is_exact:
        tolerance = _TRIAL_TOLERANCE_DEVIATIONS * (compute_spread(best.evaluation) or 0.0)
    is_close = math.isclose(trial_score, best.value, rel_tol=1e-6, abs_tol=tolerance)
    relation = "which matches" if is_close else "which is NOT"
    best_score = format_score(best.evaluation)
    return f"Its trial scored {trial_score:.6g}, {relation} the best turn's {best_score}."
