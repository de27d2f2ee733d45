"""The implementations of `wad_magic.status`, `wad_magic.turns` and `wad_magic.load`."""

from collections.abc import Mapping
from typing import Any

from wad_magic.checkpoints.turns import TurnHistory, TurnSelector
from wad_magic.checkpoints.variable_undo import SavedVariables
from wad_magic.descriptions.public_status import Status
from wad_magic.descriptions.run_status import format_run_state
from wad_magic.errors import UserError
from wad_magic.session.session import Session
from wad_magic.ui.commands.history import read_turn_rows


class SessionQueries:
    """Reads the runs of `session` for the user's code."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def get_status(self) -> Status:
        state = self._session.state
        now = self._session.clock.get_time()
        run = state.run
        if not run:
            return Status(rules=state.rules, guides=state.guides)
        best = run.scoreboard.best
        return Status(
            state.mode,
            run.get_remaining_seconds(now),
            run.progress.continuation_count,
            state.rules,
            state.guides,
            cost_usd=run.cost.usd,
            projected_cost_usd=run.compute_projected_usd(now),
            tokens=run.cost.token_count,
            worked_seconds=run.get_worked_seconds(now),
            reason="" if state.mode == "running" else format_run_state(run),
            check_passed=run.scoreboard.latest_evaluation.passed,
            best_score=best.value if best else None,
            best_turn=best.turn if best else None,
            folder=run.working_directory,
            report=run.report_path,
        )

    def list_turn_records(self, runs_ago: int) -> list[dict[str, Any]]:
        session = self._session
        if session.state.run is None:
            return []
        rows = session.run_thread.run_blocking(read_turn_rows(session, runs_ago))
        return [row.to_record() for row in rows]

    def load_variables(self, requested_turn: object) -> Mapping[str, Any]:
        """Return a lazy mapping of the variables after `requested_turn`, a number or "best"."""
        session = self._session
        selector = _parse_turn_selector(requested_turn)
        if session.state.mode != "running" and not session.kernel_scheduler.active_call:
            session.run_thread.run_blocking(session.supervisor.wait_for_finalizer())
        turn, revisions = TurnHistory(session.event_store.journal).get_checkpoint(selector)
        if "variables" not in revisions:
            reason = turn.failures.get("variables", "")
            raise UserError(f"The variables of turn {turn.number} were not saved. {reason}".strip())
        return SavedVariables(session.variable_tracker.snapshotter, revisions["variables"])


def _parse_turn_selector(value: object) -> TurnSelector:
    text = str(value).strip().lower()
    if text == "best":
        return "best"
    if not text.isdecimal():
        raise UserError(f'Give the number of a turn or "best", not {value!r}.')
    return int(text)
