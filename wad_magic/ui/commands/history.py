"""The handlers of the commands that read a run's history or restore one of its checkpoints."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from wad_magic.checkpoints.file_changes import FileChangeReader
from wad_magic.checkpoints.turns import TurnHistory, TurnSelector
from wad_magic.checkpoints.undo_messages import format_undo_for_agent, format_undo_for_user
from wad_magic.checkpoints.undo_request import UndoRequest
from wad_magic.descriptions.scores import format_trial_score, format_trial_status
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.reporting import turn_table
from wad_magic.session.session import Session
from wad_magic.ui.commands.command import CellActions, HtmlResponse, NewCellResponse
from wad_magic.util.text import strip_control_codes

_MAX_LOG_STEP_COUNT = 500


def show_log(actions: CellActions, step_count: int) -> None:
    if step_count > _MAX_LOG_STEP_COUNT:
        raise UserError(
            f"The log shows at most {_MAX_LOG_STEP_COUNT} steps. %wad report has them all."
        )
    actions.show_log(step_count)


async def show_turns(session: Session, runs_ago: int) -> HtmlResponse:
    rows = await read_turn_rows(session, runs_ago)
    text = strip_control_codes("\n".join(row.to_line() for row in rows))
    return HtmlResponse(text, turn_table.format_html_table(rows))


async def undo_changes(
    session: Session,
    runs_ago: int,
    is_dry_run: bool,
    includes_uncertain: bool,
    target: TurnSelector,
    names: list[str],
) -> str:
    """Restore the checkpoint of the turn `target`, or only its files and variables in `names`."""
    if session.state.mode == "running" and not is_dry_run:
        raise UserError("The agent is working. Use %wad pause or %wad off first.")
    await session.supervisor.wait_for_finalizer()
    request = UndoRequest(
        target,
        "user",
        runs_ago,
        names,
        is_dry_run=is_dry_run,
        includes_uncertain=includes_uncertain,
        stop_processes=partial(session.terminator.terminate_and_collect_jobs, "by an undo"),
    )
    result = await session.restorer.restore_checkpoint(request)
    text = format_undo_for_user(result)
    if not is_dry_run:
        session.event_store.emit_event(ev.NoteQueued(format_undo_for_agent(result)))
        if target == "best" and not names:
            text += f"\n{await _rescore_best_turn(session, runs_ago)}"
    return strip_control_codes(session.redactor(text))


async def insert_proposed_cells(session: Session) -> NewCellResponse | str:
    run = session.event_store.run
    proposal = run.proposal
    if not proposal:
        return "The agent has proposed no cells. Ask it: %wad say Propose cells for your result"
    lines = [
        "The code is below, and has not been run here. It expects the state before the run.",
        proposal.trial_output,
        format_trial_score(run),
    ]
    sections = [
        f"# %% {format_trial_status(proposal, index)}\n{cell.strip()}"
        for index, cell in enumerate(proposal.cells)
    ]
    text = strip_control_codes("\n".join(filter(None, lines)))
    return NewCellResponse(text, "\n\n".join(sections))


async def write_report(session: Session, requested_path: str) -> str:
    """Write the report to `requested_path`, or to its default path if that is empty."""
    path = _resolve_report_path(requested_path) if requested_path else None
    await session.supervisor.wait_for_finalizer()
    return f"Wrote {await session.report_writer.write_report(path)}"


async def read_turn_rows(session: Session, runs_ago: int) -> list[turn_table.TurnRow]:
    return await query_history(session, runs_ago, turn_table.build_rows)


async def query_history[T](
    session: Session, runs_ago: int, query: Callable[[TurnHistory, FileChangeReader | None], T]
) -> T:
    """Call `query` on a worker thread with a run's turns and file changes, and return its result.

    The second argument of `query` is None if the run has no file history.
    """

    def run_query() -> T:
        turns = TurnHistory(session.event_store.journal, runs_ago)
        if "files" not in turns.latest_revisions:
            return query(turns, None)
        snapshotter = session.snapshotters.open_snapshotter(str(turns.working_directory))
        return query(turns, FileChangeReader(snapshotter, turns, session.state.reports))

    await session.supervisor.wait_for_finalizer()
    if session.state.mode != "running":
        await session.checkpoint_manager.save_late_changes()
    return await asyncio.to_thread(run_query)


async def _rescore_best_turn(session: Session, runs_ago: int) -> str:
    turns = await asyncio.to_thread(TurnHistory, session.event_store.journal, runs_ago)
    assert turns.best_score
    return await session.rescorer.rescore_best_turn(turns.options, turns.best_score)


def _resolve_report_path(requested_path: str) -> Path:
    path = Path(requested_path).expanduser().absolute()
    if path.is_dir():
        raise UserError(f"{path} is a directory. Name a file, such as report.ipynb.")
    if path.suffix.lower() != ".ipynb":
        return path.with_name(f"{path.name}.ipynb")
    return path
