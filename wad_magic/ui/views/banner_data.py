"""The banner's contents as JSON data for the page. Timestamps are in the kernel's clock."""

from typing import Any

from wad_magic.descriptions.run_status import (
    format_cost,
    format_cost_projection,
    format_job_lines,
    format_pause_reason,
    format_run_summary,
)
from wad_magic.descriptions.scores import format_score, format_score_caveat
from wad_magic.journal.run import Run
from wad_magic.journal.scoreboard import Scoreboard, ScorePoint
from wad_magic.session.session import Session
from wad_magic.util.formatting import format_local_time

_SCORE_SAMPLE_COUNT = 120
_MAX_JOB_COUNT = 8


def build_banner_data(session: Session, run: Run) -> dict[str, Any]:
    """Return the value of the widget's `data` trait for `run`."""
    state = session.state
    activity = session.runtime_status.activity
    now = session.clock.get_time()
    mode, reason = _describe_mode(run, now)
    return {
        "mode": mode,
        "reason": reason,
        "has_failed": bool(run.pause and run.pause.is_failure and not run.end),
        "start_time": run.start_time,
        "deadline": run.deadline,
        "deadline_text": format_local_time(run.deadline) if run.deadline else "",
        "activity": {
            "kind": activity.kind,
            "detail": activity.detail,
            "since": activity.start_time,
            "until": activity.end_time,
        },
        "warning": session.warning_text,
        "model": run.options.model,
        "continuation_count": run.progress.continuation_count,
        "context_token_count": state.conversation.token_count,
        "context_limit": session.runtime_status.context_limit,
        "job_lines": format_job_lines(state, now)[:_MAX_JOB_COUNT],
        "rules": list(state.rules),
        "guides": list(state.guides),
        **_build_cost_data(run, now),
        **_build_evaluation_data(run.scoreboard),
    }


def _describe_mode(run: Run, now: float) -> tuple[str, str]:
    """Return the mode of `run`, and the reason that it is not running."""
    if run.end:
        return "ended", format_run_summary(run, now)
    if run.pause:
        return "paused", format_pause_reason(run.pause)
    return "running", ""


def _build_cost_data(run: Run, now: float) -> dict[str, Any]:
    budget = run.options.budget
    suggested_budget = ""
    if run.pause and run.has_spent_budget(budget):
        suggested_budget = f"{2 * run.cost.usd + 0.005:.2f}"  # Twice the cost, rounded up.
    return {
        "cost_text": format_cost(run),
        "cost_projection": format_cost_projection(run, now),
        "budget": budget,
        "budget_fraction": None if budget is None else run.cost.usd / budget,
        "suggested_budget": suggested_budget,
    }


def _build_evaluation_data(scoreboard: Scoreboard) -> dict[str, Any]:
    best = scoreboard.best
    return {
        "check_passed": scoreboard.latest_evaluation.passed,
        "score_error": scoreboard.latest_evaluation.score_error,
        "score_points": [_serialize_point(point) for point in _sample_scores(scoreboard)],
        "best_point": _serialize_point(best) if best else None,
        "best_score_text": format_score(best.evaluation) if best else "",
        "best_score_caveat": format_score_caveat(best.evaluation) if best else "",
    }


def _serialize_point(point: ScorePoint) -> list[float]:
    """Return `point` as an array, which keeps the frequent updates of the curve small."""
    return [point.turn, point.value, point.is_eligible]


def _sample_scores(scoreboard: Scoreboard) -> list[ScorePoint]:
    """Return evenly spaced scores plus the latest and the best, in the order of their turns."""
    scores = scoreboard.scores
    stride = len(scores) // _SCORE_SAMPLE_COUNT + 1
    points = [*scores[::stride], *scores[-1:]]
    if scoreboard.best:
        points.append(scoreboard.best)
    points_by_turn = {point.turn: point for point in points}
    return [points_by_turn[turn] for turn in sorted(points_by_turn)]
