"""The handlers of the commands that add to, compact or reset the conversation."""

from msgspec.structs import replace

from wad_magic.descriptions.run_status import format_cost
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.run import Run
from wad_magic.session.session import Session
from wad_magic.settings import Wad
from wad_magic.ui.commands.command import ViewResponse
from wad_magic.ui.commands.option_parser import RawOptions
from wad_magic.ui.commands.run_messages import format_options
from wad_magic.ui.commands.run_options import (
    apply_options,
    get_default_options,
    merge_default_options,
)
from wad_magic.ui.commands.run_setup import (
    check_new_run_coverage,
    prepare_run,
    select_working_directory,
)


async def send_message(session: Session, raw_options: RawOptions, text: str) -> str | ViewResponse:
    """Queue `text` for the active run, or without one start a single turn that responds to it."""
    run = session.state.active_run
    if not run:
        return await _start_single_turn(session, raw_options, text)
    if raw_options:
        raise UserError(
            "Nothing was sent. To change the options of a run, use %wad resume [options]. If "
            "they are part of the message, put -- before it."
        )
    session.event_store.emit_event(ev.MessageQueued(text))
    if run.pause:
        return "The agent will read it after %wad resume."
    return "The agent will read it at its next step."


async def compact_conversation(session: Session, focus: str) -> str:
    if not session.state.conversation.messages:
        raise UserError("There is no conversation to compact.")
    run = session.state.active_run
    if run and run.has_spent_budget(run.options.budget):
        raise UserError(f"A summary costs money, and the budget is spent ({format_cost(run)}).")
    agent = session.create_agent()
    session.event_store.emit_event(ev.CompactionRequested(focus))
    await session.supervisor.start_compaction(agent)
    if session.state.mode == "running":
        return "Compacting before the next step."
    return "Compacting in the background."


async def reset_conversation(session: Session) -> str:
    """End the open turn and drop the conversation. A running run continues with a new one."""
    supervisor = session.supervisor
    agent = session.create_agent() if session.state.mode == "running" else None
    await supervisor.cancel_agent()
    await supervisor.wait_for_finalizer()
    await session.checkpoint_manager.save_open_turn(ends_turn=True)
    session.event_store.emit_event(ev.ConversationDropped())
    if agent and session.state.mode == "running":
        await supervisor.resume_run(agent)
    return "The conversation is fresh; rules and guides stay. Give a task with %wad say or %wad 1."


async def _start_single_turn(session: Session, raw_options: RawOptions, text: str) -> ViewResponse:
    """Reopen the last run for one turn, or start a new run if the working directory differs."""
    directory = select_working_directory(session, continues_conversation=True)
    last_run = session.state.run
    reopened_run = last_run if last_run and last_run.working_directory == directory else None
    if reopened_run:
        options = _build_reopened_options(raw_options, reopened_run, session.settings)
    else:
        raw_options = merge_default_options(raw_options, session.settings)
        options = apply_options(raw_options, ev.RunOptions(""))
    agent = session.create_agent()
    options = await prepare_run(session, raw_options, options, directory)
    coverage_warning = ""
    if reopened_run:
        session.event_store.emit_event(ev.RunReopened(options))
    else:
        coverage_warning = await check_new_run_coverage(session, directory)
        session.event_store.emit_event(ev.RunStarted(None, options, directory))
    session.event_store.emit_event(ev.MessageQueued(text))
    await session.supervisor.resume_run(agent)
    warning = coverage_warning or session.variable_tracker.recovery_message
    lines = [
        f"One turn, in {directory}. {format_options(options)}",
        session.sandbox.limitation_warning,
        warning,
    ]
    return ViewResponse("\n".join(filter(None, lines)))


def _build_reopened_options(raw_options: RawOptions, run: Run, settings: Wad) -> ev.RunOptions:
    """Return the options of `run` for one more turn, without its budget and notifications."""
    defaults = get_default_options(settings)
    if "budget" in defaults:
        raw_options = {"budget": defaults["budget"]} | raw_options
    options = apply_options(raw_options, replace(run.options, budget=None, notify=False))
    if options.budget is None:
        return options
    # The turn's cost is added to that of `run`, so its budget starts at what `run` has spent.
    return replace(options, budget=options.budget + run.cost.usd)
