"""Descriptions of a run's state, for the user and for the agent."""

from wad_magic.descriptions.scores import format_best_score
from wad_magic.journal.events import (
    CheckpointRestored,
    PauseCause,
    ProtectedChangesReverted,
    RunPaused,
)
from wad_magic.journal.run import Run
from wad_magic.journal.runtime_status import INTERNAL_ERROR_MESSAGE
from wad_magic.journal.state import State
from wad_magic.util.formatting import (
    format_count,
    format_dollars,
    format_duration,
    format_list,
    format_local_time,
)
from wad_magic.util.text import get_first_line

_MAX_JOB_SOURCE_LENGTH = 70
_MAX_REVERTED_NAME_COUNT = 20

_END_TEMPLATES = {
    "deadline": "Reached its deadline",
    "target": "Reached its target",
    "off": "Stopped",
    "answered": "Answered",
    "refused": "The model refused to answer ({})",
    "stuck": "Cut off with no answer, since it got nowhere five times in a row",
}
_BLOCKER_TEMPLATES = {
    "": "",
    "pause": "It was paused: {pause}",
    "no_kernel": "No kernel was running it by then.",
    "request": "Its last request failed ({detail}).",
    "journal": "{detail}",
    "stuck": "Its last turn was cut off, since it got nowhere five times in a row.",
}
RESUME_HINT = "Carry on with %wad resume."
OVERRUN_MESSAGE = (
    "The last turn is still going 15 minutes after the deadline, so its steps are slowed."
)
API_KEY_HINT = (
    "Set ANTHROPIC_API_KEY before you start Jupyter, or run this in a cell:\n"
    "    import getpass, os; os.environ['ANTHROPIC_API_KEY'] = getpass.getpass()\n"
    "For a local server, set ANTHROPIC_BASE_URL instead."
)
# The headline and the remedy for each cause. "{}" is replaced by the pause's `detail`.
_PAUSE_TEMPLATES: dict[PauseCause, tuple[str, str]] = {
    "user": ("You paused it.", RESUME_HINT),
    "interrupt": ("You interrupted the kernel.", RESUME_HINT),
    "unload": ("The extension was unloaded.", RESUME_HINT),
    "shutdown": ("The kernel was shut down.", RESUME_HINT),
    "restart": ("The kernel was restarted.", RESUME_HINT),
    "kernel_lost": ("The kernel stopped.", RESUME_HINT),
    "budget": ("The budget is spent ({}).", "Raise it with %wad resume --budget N."),
    "budget_raised": ("The budget was spent, and has since been raised.", RESUME_HINT),
    "folder_lost": (
        "The working directory {}.",
        "Put it back and run %wad resume, or end the run with %wad off.",
    ),
    "too_large": (
        "The request is still too large after three compactions ({}).",
        "Try %wad compact and then %wad resume, or drop the conversation with %wad new.",
    ),
    "no_access": (
        "The first request was refused ({}).",
        "Check the key and the model, then %wad resume, with a whole id such as --model "
        f"claude-sonnet-5-6 if the model was at fault. {API_KEY_HINT}",
    ),
    "no_credit": (
        "The first request was refused ({}).",
        "Add credit or raise the account's spend limit, then run %wad resume.",
    ),
    "rejected": ("The first request was refused ({}).", "Put that right, then run %wad resume."),
    "refused": (
        "The model refused three times in a row ({}).",
        "It is likely to refuse this conversation again. You can drop the conversation with "
        "%wad new and give another task, choose a model with %wad resume --model ID, or end the "
        "run with %wad off.",
    ),
    "requests_fail": ("Requests keep failing ({}).", "Try %wad resume."),
    "crashes": (
        "The kernel crashed.",
        f"That makes three crashes with no finished turn between them. {RESUME_HINT}",
    ),
    "cannot_recover": ("The kernel crashed.", f"{{}} {RESUME_HINT}"),
    "fault": (INTERNAL_ERROR_MESSAGE, f"{RESUME_HINT}\n{{}}"),
}


def format_pause_headline(pause: RunPaused) -> str:
    """Return the cause of `pause` as one sentence."""
    headline, _ = _PAUSE_TEMPLATES[pause.cause]
    return headline.format(pause.detail)


def format_pause_reason(pause: RunPaused) -> str:
    """Return the cause of `pause`, followed by its remedy."""
    headline, remedy = _PAUSE_TEMPLATES[pause.cause]
    return f"{headline} {remedy}".format(pause.detail)


def format_numbered_list(items: tuple[str, ...]) -> list[str]:
    return [f"  {number}. {item}" for number, item in enumerate(items, 1)]


def format_steering_lines(state: State) -> list[str]:
    """Return the rules and the guides as numbered lists, omitting an empty list."""
    lines = []
    if state.rules:
        lines += ["Rules:", *format_numbered_list(state.rules)]
    if state.guides:
        lines += ["Guides:", *format_numbered_list(state.guides)]
    return lines


def format_cost(run: Run) -> str:
    """Return the cost and budget of `run`, or its token count if it has no price and no budget."""
    budget = run.options.budget
    if budget is not None:
        text = f"{format_dollars(run.cost.usd)} of {format_dollars(budget)}"
    elif run.cost.has_price:
        text = format_dollars(run.cost.usd)
    else:
        text = f"{run.cost.token_count:,} tokens (no known price)"
    if run.cost.is_estimated:
        text += ", partly estimated"
    return text


def format_cost_projection(run: Run, now: float) -> str:
    """Return the projected cost at the deadline, or "" if there is nothing to project."""
    if run.pause or not (run.cost.has_price and run.cost.usd and run.get_remaining_seconds(now)):
        return ""
    return f"about {format_dollars(run.compute_projected_usd(now))} by the deadline"


def format_run_state(run: Run) -> str:
    """Return how `run` ended, why it is paused, or that it is running."""
    if end := run.end:
        pause_headline = format_pause_headline(run.pause) if run.pause else None
        blocker = _BLOCKER_TEMPLATES[end.blocker].format(pause=pause_headline, detail=end.detail)
        return f"{_END_TEMPLATES[end.cause].format(end.detail)}. {blocker}".strip()
    if run.pause:
        return f"Paused: {format_pause_reason(run.pause)}"
    if run.has_overrun:
        return f"{OVERRUN_MESSAGE} End it with %wad off."
    return "Running."


def format_undo_target(undo: CheckpointRestored) -> str:
    """Return a phrase for the checkpoint that `undo` restored: "after turn 2 of the run"."""
    run_label = "an earlier run" if undo.runs_ago else "the run"
    if undo.as_scored:
        return f"when the start of {run_label} was scored"
    if undo.target:
        return f"after turn {undo.target} of {run_label}"
    return f"before {run_label}"


def format_job_lines(state: State, now: float) -> list[str]:
    """Return one line for each job whose result has not been collected."""
    lines = []
    for job in list(state.jobs.values()):  # Copied, because the run's thread may add a job.
        duration = format_duration(now - job.stage_start_time)
        source = get_first_line(job.text, _MAX_JOB_SOURCE_LENGTH)
        lines.append(f"Job {job.number}, {job.stage} for {duration}: {source}")
    return lines


def describe_blocked_changes(run: Run) -> dict[str, str]:
    """Return the reverted names and the refused writes by label. A value may be empty."""
    return {
        "Protected, changed and put back": format_list(run.checkpoints.reverted_names),
        "Writes refused by the sandbox": format_list(run.failures.refused_writes),
    }


def format_reverted_changes(event: ProtectedChangesReverted) -> str:
    """Return which protected names were reverted, and which could not be."""
    names_by_result = {"were put back": event.names, "could not be put back": event.failed}
    sentences = []
    for result, names in names_by_result.items():
        if names:
            name_list = format_list(list(names), _MAX_REVERTED_NAME_COUNT)
            sentences.append(f"Changes to what is protected {result}: {name_list}.")
    return " ".join(sentences)


def format_restore_hint(event: ProtectedChangesReverted) -> str:
    """Return how to restore a reverted file, after a space, or "" if no checkpoint has it."""
    if not event.previous_checkpoint:
        return ""
    command = f"%wad undo {event.previous_checkpoint} NAME"
    return f" If a change to a file was yours, get it with: {command}"


def format_quoted_messages(messages: list[str]) -> str:
    """Return a list of the first line of each of `messages`, in quotation marks."""
    return format_list([f"“{get_first_line(text)}”" for text in messages])


def format_run_summary(run: Run, now: float) -> str:
    """Return the state, duration, cost, best score and unread messages of `run`."""
    duration = format_duration(run.get_worked_seconds(now))
    continuations = format_count(run.progress.continuation_count, "continuation")
    sentences = [
        format_run_state(run),
        f"Worked {duration}, {continuations}, cost {format_cost(run)}.",
    ]
    if run.scoreboard.best:
        sentences.append(f"Best score: {format_best_score(run)}")
    if run.unread_messages:
        sentences.append(f"The agent never read: {format_quoted_messages(run.unread_messages)}.")
    return " ".join(sentences)


def format_status_lines(state: State, now: float) -> list[str]:
    """Return the lines that `%wad status` prints."""
    run = state.run
    if run is None:
        return ["State: idle. Start a run with: %wad 1 <task>", *format_steering_lines(state)]
    if run.end:
        lines = [f"State: idle. The last run: {format_run_summary(run, now)}"]
    else:
        lines = _format_active_run_lines(run, state.mode, now)
    lines += _format_evaluation_lines(run)
    lines += format_job_lines(state, now)
    for label, names in describe_blocked_changes(run).items():
        if names:
            lines.append(f"{label}: {names}")
    if run.proposal:
        cells = format_count(len(run.proposal.cells), "cell")
        lines.append(f"The agent proposes {cells}: %wad cells")
    if run.report_path:
        lines.append(f"Report: {run.report_path}")
    return lines + format_steering_lines(state)


def _format_active_run_lines(run: Run, mode: str, now: float) -> list[str]:
    state_line = f"State: {mode}"
    if run.pause:
        state_line += f". {format_pause_reason(run.pause)}"
    lines = [state_line]
    if run.deadline:
        remaining_time = format_duration(run.get_remaining_seconds(now))
        lines.append(f"Time left: {remaining_time}, until {format_local_time(run.deadline)}")
    lines.append(f"Continuations: {run.progress.continuation_count}")
    cost_line = f"Cost: {format_cost(run)}"
    if projection := format_cost_projection(run, now):
        cost_line += f", {projection}"
    if run.options.budget is None:
        cost_line += ", no budget"
    lines.append(cost_line)
    return lines


def _format_evaluation_lines(run: Run) -> list[str]:
    evaluation = run.scoreboard.latest_evaluation
    lines = []
    if evaluation.passed is not None:
        lines.append("Check: passed" if evaluation.passed else "Check: failed")
    if run.scoreboard.best and not run.end:  # The summary of an ended run has the best score.
        lines.append(f"Best score: {format_best_score(run)}")
    if evaluation.score_error:
        lines.append(f"No score at the last try: {evaluation.score_error}")
    return lines
