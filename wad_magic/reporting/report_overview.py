"""The facts in the table at the top of the report."""

from collections.abc import Iterator

from wad_magic.checkpoints.turns import Turn, TurnHistory
from wad_magic.descriptions.run_status import (
    describe_blocked_changes,
    format_cost,
    format_run_state,
)
from wad_magic.descriptions.scores import (
    compute_spread,
    format_best_score,
    format_goal,
    format_score,
    format_trial_score,
)
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.run import Run
from wad_magic.util.formatting import format_count, format_duration, format_list, format_local_time
from wad_magic.util.text import get_first_line, truncate_middle

_MAX_TASK_LENGTH = 500
_MAX_RESULT_LENGTH = 300
_CHECK_STATUS_LABELS = {None: "not run", True: "passed", False: "failed"}


def build_overview(
    event_store: EventStore, history: TurnHistory, final_summary: str
) -> dict[str, str]:
    """Return the text of each row by label, with "" for a row that does not apply."""
    run = event_store.run
    failures = "\n".join(_describe_failures(run, history))
    return {
        "Task": truncate_middle(_find_task(event_store), _MAX_TASK_LENGTH),
        "Outcome": format_run_state(run),
        "Result": _describe_result(run, history, final_summary),
        "Before the run": _describe_baseline(history.turns[0]),
        "How sure": _describe_confidence(run),
        "Score": format_plain_goal(run) if run.options.score else "",
        "Check": _describe_check(run),
        "Cost": _describe_cost(run, event_store.clock.get_time()),
        "What went wrong": failures or "Nothing that the run noticed.",
        "To get the result": _describe_result_access(run),
    }


def format_plain_goal(run: Run) -> str:
    """Return the goal of the run's score, without Markdown."""
    return format_goal(run.options).replace("`", "")


def _find_task(event_store: EventStore) -> str:
    """Return the user's first message in this run, or else in the conversation."""
    events = event_store.journal.read_recent_events(since=ev.RunStarted, only=(ev.MessageQueued,))
    for event in events:
        if isinstance(event, ev.MessageQueued):
            return event.text
    user_messages = event_store.state.conversation.user_messages
    return user_messages[0] if user_messages else "None was given."


def _describe_result(run: Run, history: TurnHistory, final_summary: str) -> str:
    score_line = "No score counted." if run.options.score else ""
    summary = final_summary
    if best := run.scoreboard.best:
        score_line = f"Best score: {format_best_score(run)}"
        summary = history.turns[best.turn].summary if best.turn else "No turn beat the start."
    summary_line = get_first_line(" ".join(summary.split()), _MAX_RESULT_LENGTH)
    return f"{score_line}\n{summary_line}".strip()


def _describe_baseline(initial_turn: Turn) -> str:
    evaluation = initial_turn.evaluation
    if not evaluation:
        return ""
    text = evaluation.score_error if evaluation.score is None else format_score(evaluation)
    if text and evaluation.passed is False:
        text += ", and the check failed"
    return text


def _describe_confidence(run: Run) -> str:
    """Return how well the best score is supported by repeated measurements."""
    best = run.scoreboard.best
    if not best or best.evaluation.standing is None:
        return ""
    evaluation = best.evaluation
    value_count = len(evaluation.values)
    if evaluation.standing == "unconfirmed":
        return "It was not repeated enough to confirm it, so it may be luck."
    if evaluation.is_exact:
        text = "Repeating the score gave the same figure."
        if compute_spread(evaluation):
            text += f" It is the mean ± standard deviation of {value_count} values."
        return f"{text} New data may give another."
    text = f"The score is noisy. This is the mean ± standard deviation of {value_count} samples."
    earlier_points = [point for point in run.scoreboard.scores if point.turn < best.turn]
    if any(point.evaluation.passed is not False for point in earlier_points):
        text += " Its lead is beyond the noise."
    return text


def _describe_check(run: Run) -> str:
    if not run.options.check:
        return ""
    status = _CHECK_STATUS_LABELS[run.scoreboard.latest_evaluation.passed]
    return f"{run.options.check} ({status} at the end)"


def _describe_cost(run: Run, now: float) -> str:
    steps = format_count(run.progress.step_count, "step")
    duration = format_duration(run.get_worked_seconds(now))
    return (
        f"{format_cost(run)} on {run.options.model}, for {steps} in {duration} "
        f"from {format_local_time(run.start_time)}"
    )


def _describe_failures(run: Run, history: TurnHistory) -> Iterator[str]:
    if run.failures.crash_count:
        yield f"The kernel crashed {format_count(run.failures.crash_count, 'time')}."
    if run.failures.lost_seconds >= 1:
        yield f"Time lost to errors: {format_duration(run.failures.lost_seconds)}"
    failed_turns = []
    unscored_turns = []
    for turn in history.turns[1:]:
        if turn.evaluation and turn.evaluation.passed is False:
            failed_turns.append(str(turn.number))
        if turn.evaluation and turn.evaluation.score_error:
            unscored_turns.append(str(turn.number))
    unsaved_turns = [str(turn.number) for turn in history.turns if "files" in turn.failures]
    facts = {
        "Turns that failed the check": format_list(failed_turns),
        "Turns with no score": format_list(unscored_turns),
        "Turns that were not saved": format_list(unsaved_turns),
        **describe_blocked_changes(run),
    }
    yield from (f"{label}: {text}" for label, text in facts.items() if text)


def _describe_result_access(run: Run) -> str:
    """Return the instructions for obtaining the best files, variables and cells."""
    if not run.scoreboard.best:
        text = "The files and variables are as the agent left them. %wad diff shows its changes."
    elif run.scoreboard.is_at_best:
        text = "The files and variables were left with the best score."
    else:
        text = "In your notebook, %wad undo best brings back that turn's files and variables."
    if run.proposal:
        text += f"\n%wad cells inserts the code that the agent proposes. {format_trial_score(run)}"
    return text.rstrip()
