"""The handlers of the commands that start, pause, extend and end a run.

Each handler validates all that it can before it changes any state.
"""

from wad_magic.descriptions.run_status import (
    RESUME_HINT,
    format_quoted_messages,
    format_run_summary,
    format_steering_lines,
)
from wad_magic.descriptions.scores import format_best_score
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.run import Run
from wad_magic.session.session import Session
from wad_magic.ui.commands.arguments import Duration
from wad_magic.ui.commands.command import CellActions, ViewResponse
from wad_magic.ui.commands.durations import MAX_RUN_SECONDS, SECONDS_PER_HOUR
from wad_magic.ui.commands.option_parser import RawOptions
from wad_magic.ui.commands.run_messages import (
    format_cost_warning,
    format_options,
    format_score_dependencies,
    format_status,
)
from wad_magic.ui.commands.run_options import apply_options, merge_default_options
from wad_magic.ui.commands.run_setup import (
    check_new_run_coverage,
    prepare_run,
    select_working_directory,
)
from wad_magic.util.formatting import format_dollars, format_duration, format_local_time

_MAX_UNBUDGETED_SECONDS = 12 * SECONDS_PER_HOUR


async def start_run(
    session: Session, duration: Duration, raw_options: RawOptions, task: str
) -> ViewResponse:
    """Start a run, or set the active run's deadline and resume it. A single turn is ended first."""
    state = session.state
    run = state.active_run
    _require_budget(duration.seconds, "budget" in raw_options)
    directory = ""
    if run and run.deadline:
        options = _build_resumed_options(raw_options, run)
        directory = run.working_directory
    else:
        raw_options = merge_default_options(raw_options, session.settings)
        options = apply_options(raw_options, ev.RunOptions(""))
    agent = session.create_agent()
    directory = directory or select_working_directory(session, continues_conversation=not task)
    options = await prepare_run(session, raw_options, options, directory)
    if run and not run.deadline:
        await session.supervisor.stop_run(ev.RunEnded("answered"))
        await session.supervisor.wait_for_finalizer()
    coverage_warning = ""
    if not state.active_run:
        coverage_warning = await check_new_run_coverage(session, directory)

    deadline = (duration.reference_time or session.clock.get_time()) + duration.seconds
    lines = [
        f"🔥 Working for {format_duration(duration.seconds)}, "
        f"until {format_local_time(deadline)}, in {directory}"
    ]
    if state.mode == "paused":
        lines.append("This resumes the paused run. For a new one, run %wad off first.")
    if state.active_run:
        session.event_store.emit_event(ev.RunChanged(deadline, options))
    else:
        session.event_store.emit_event(ev.RunStarted(deadline, options, directory))
    lines += _queue_task(session, task)
    await session.supervisor.resume_run(agent)
    lines += _describe_started_run(session, options, duration.seconds, coverage_warning)
    return ViewResponse("\n".join(filter(None, lines)))


async def show_status(session: Session) -> str | ViewResponse:
    text = format_status(session)
    return ViewResponse(text) if session.state.active_run else text


async def pause_run(session: Session) -> str:
    await session.supervisor.stop_run(ev.RunPaused("user"))
    return format_status(session)


async def resume_run(session: Session, raw_options: RawOptions) -> ViewResponse:
    """Apply `raw_options` to the active run, and resume it if it is paused."""
    await session.supervisor.wait_for_finalizer()
    run = _require_active_run(session, "resume")
    options = _build_resumed_options(raw_options, run)
    agent = session.create_agent()
    options = await prepare_run(session, raw_options, options, run.working_directory)
    has_same_goal = options.target == run.options.target and options.has_same_score(run.options)
    deadline = run.deadline if has_same_goal else run.planned_deadline
    session.event_store.emit_event(ev.RunChanged(deadline, options))
    await session.supervisor.resume_run(agent)
    text = f"{format_status(session)}\n{session.variable_tracker.recovery_message}".strip()
    if raw_options.keys() - {"budget"}:
        text += f"\n{format_options(options)}"
    if options.notify and not session.notifier.url:
        text += "\nThe --notify URL is not stored. Give it to %wad resume again."
    return ViewResponse(text)


async def end_run(session: Session) -> str:
    await session.supervisor.stop_run(ev.RunEnded("off"))
    run = session.state.run
    return format_run_summary(run, session.clock.get_time()) if run else "Nothing is running."


async def extend_deadline(session: Session, seconds: float, raw_options: RawOptions) -> str:
    """Add `seconds` to the planned deadline, or to the current time if that is later."""
    await session.supervisor.wait_for_finalizer()
    run = _require_active_run(session, "extend")
    now = session.clock.get_time()
    if run.planned_deadline is None:
        raise UserError("A single turn has no deadline. Start a run with: %wad 1")
    options = _build_changed_options(raw_options, run)
    deadline = max(run.planned_deadline, now) + seconds
    _require_budget(seconds, "budget" in raw_options or options.budget is not None)
    if deadline - now > MAX_RUN_SECONDS:
        raise UserError("A run's deadline may be at most 7 days away.")
    options = await prepare_run(session, raw_options, options, run.working_directory)
    session.event_store.emit_event(ev.RunChanged(deadline, options))
    time_left = format_duration(deadline - now)
    text = f"The deadline is now {format_local_time(deadline)}, in {time_left}."
    if run.pause:
        text += f" It is still paused. {RESUME_HINT}"
    return text


def wait_for_run(actions: CellActions) -> None:
    actions.block_until_idle()


def _queue_task(session: Session, task: str) -> list[str]:
    """Queue `task` unless it is empty or the agent has it, and return lines for the user."""
    state = session.state
    lines = []
    earlier_messages = [text for text in state.queued_messages if text != task]
    user_messages = (*state.conversation.user_messages, *state.queued_messages)
    # Restart and Run All executes the same command again.
    if task == session.event_store.run.task and task in user_messages:
        lines.append("The agent has this task already, so it is not sent again.")
    elif task:
        session.event_store.emit_event(ev.MessageQueued(task, is_task=True))
    if earlier_messages:
        quoted_messages = format_quoted_messages(earlier_messages)
        lines.append(f"It will first read what you said earlier: {quoted_messages}")
    return lines


def _describe_started_run(
    session: Session, options: ev.RunOptions, seconds: float, coverage_warning: str
) -> list[str]:
    """Return the lines with a started run's options and warnings. Some may be empty."""
    lines = [
        format_options(options),
        *format_steering_lines(session.state),
        format_cost_warning(options, seconds),
        format_score_dependencies(session),
        session.sandbox.limitation_warning,
        coverage_warning,
    ]
    if not session.state.has_work:
        lines.append("There is no task yet. Give one with: %wad say <task>")
    return lines


def _require_active_run(session: Session, command_name: str) -> Run:
    if run := session.state.active_run:
        return run
    if session.state.run:
        hint = "The last has ended. %wad 1 [options] continues its conversation in a new run."
    else:
        hint = "Start one with: %wad 1 <task>"
    raise UserError(f"There is no run to {command_name}. {hint}")


def _require_budget(seconds: float, has_budget: bool) -> None:
    if seconds > _MAX_UNBUDGETED_SECONDS and not has_budget:
        raise UserError(
            f"The duration is {seconds / SECONDS_PER_HOUR:.3g} hours (a bare number is "
            "half-hours; 90m is minutes). Over 12 hours needs --budget USD or --budget none."
        )


def _build_changed_options(raw_options: RawOptions, run: Run) -> ev.RunOptions:
    """Apply `raw_options` to the options of `run`. Reject a new target that is already met."""
    options = apply_options(raw_options, run.options)
    if options.target != run.options.target and run.meets_target(options):
        raise UserError(
            "Nothing was changed, since the best score meets that target already: "
            f"{format_best_score(run)} To end the run, use %wad off."
        )
    return options


def _build_resumed_options(raw_options: RawOptions, run: Run) -> ev.RunOptions:
    """Return `_build_changed_options`'s result, but also reject a budget that is already spent."""
    options = _build_changed_options(raw_options, run)
    if run.has_spent_budget(options.budget):
        raise UserError(
            f"The run has cost {format_dollars(run.cost.usd)}, which is past its budget. "
            "Raise the total with --budget N, or end the run with %wad off."
        )
    return options
