"""The text with which the commands describe a run's status and options."""

import shlex

from wad_magic.descriptions.run_status import format_status_lines
from wad_magic.journal.events import RunOptions
from wad_magic.session.session import Session
from wad_magic.ui.commands.durations import SECONDS_PER_HOUR
from wad_magic.util.formatting import format_dollars, format_duration, format_list
lazy from wad_magic.model.catalog import get_model_info

_MAX_DEPENDENCY_COUNT = 12
_MIN_ESTIMATE_USD = 0.01


def format_status(session: Session) -> str:
    """Return the text of `%wad status`."""
    activity = session.runtime_status.activity
    now = session.clock.get_time()
    lines = format_status_lines(session.state, now)
    if session.state.mode == "running":
        activity_line = f"Now: {activity.detail}"
        if activity.end_time:
            activity_line += f" (next in {format_duration(activity.end_time - now)})"
        lines.insert(1, activity_line)
    return "\n".join(filter(None, [*lines, session.warning_text]))


def format_options(options: RunOptions) -> str:
    """Return a line with the options that are set, and any warning that the model is retiring."""
    direction = "maximize" if options.maximize else "minimize"
    values = {
        "Model": options.model,
        "effort": options.effort,
        "budget": "none" if options.budget is None else format_dollars(options.budget),
        "check": options.check,
        direction: options.score,
        "target": "" if options.target is None else f"{options.target:g}",
        "keep best": "yes" if options.keep_best else "",
        "protect": " ".join(options.protect),
        "may also write in": " ".join(options.allow_write),
        "notify": "yes" if options.notify else "",
    }
    line = ", ".join(f"{label}: {value}" for label, value in values.items() if value)
    return f"{line}\n{get_model_info(options.model).retirement_warning}".strip()


def format_score_dependencies(session: Session) -> str:
    """Return a line naming what the score reads and suggesting `--protect`, or "" for no score."""
    options = session.event_store.run.options
    dependencies = session.change_detector.find_dependencies()
    protectable_names = [*dependencies.variables, *dependencies.files]
    names = [*dependencies.models, *protectable_names]
    if not (options.score and names):
        return ""
    subject = "The score and the check read" if options.check else "The score reads"
    line = f"{subject} {format_list(names, _MAX_DEPENDENCY_COUNT)}."
    for name in protectable_names:
        if name not in options.protect and f"./{name}" not in options.protect:
            return f"{line} You can guard them, as in: --protect {shlex.quote(name)}"
    return line


def format_cost_warning(options: RunOptions, seconds: float) -> str:
    """Return a line with the estimated cost of a run of `seconds`."""
    hourly_range_usd = get_model_info(options.model).estimate_hourly_cost()
    if hourly_range_usd is None:
        return "No price is known for this model, so cost is shown in tokens."
    low_estimate, high_estimate = (
        format_dollars(max(_MIN_ESTIMATE_USD, hourly_usd * seconds / SECONDS_PER_HOUR))
        for hourly_usd in hourly_range_usd
    )
    hint = "cap it with --budget USD" if options.budget is None else "it pauses at the budget"
    return f"This costs money: roughly {low_estimate} to {high_estimate}; {hint}."
