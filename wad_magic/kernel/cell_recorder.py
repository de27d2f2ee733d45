"""Journaling the cells that the user runs."""

from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.kernel.cell_log import CellLog
from wad_magic.kernel.reload.reloader import ModuleReloader
from wad_magic.redaction.redactor import Redactor


class CellRecorder:
    """Journals the user's cells, so that they outlive the kernel and reach the agent."""

    def __init__(
        self,
        event_store: EventStore,
        redactor: Redactor,
        modules: ModuleReloader,
        cell_log: CellLog,
    ) -> None:
        self._event_store = event_store
        self._redactor = redactor
        self._modules = modules
        self._cell_log = cell_log
        self._finished_cell_count = 0
        self._has_pending_cells = False

    def record_finished_cell(self) -> bool:
        """Note that a cell has ended. Return True if it is the only one that is pending."""
        self._finished_cell_count = self._cell_log.cell_count
        is_first = not self._has_pending_cells
        self._has_pending_cells = True
        return is_first

    def record_cells(self, directory: str, end_index: int | None = None) -> None:
        """Journal the new cells, up to the history index `end_index`, on the run's thread."""
        self._redactor.collect_secrets(directory)
        self._modules.scan_modules(directory, after_cells=True)
        if cells := self._cell_log.take_new_cells(end_index):
            self._event_store.emit_event(ev.CellsExecuted(cells))

    def record_pending_cells(self) -> bool:
        """Journal the cells that have ended during the run. Return whether there were any."""
        if not self._has_pending_cells:
            return False
        self._has_pending_cells = False
        self.record_cells(self._event_store.run.working_directory, self._finished_cell_count)
        return True
