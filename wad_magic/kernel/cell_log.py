"""The user's cells as the agent gets them: redacted, with short outputs and errors."""

from IPython.core.history import HistoryManager
from IPython.core.interactiveshell import InteractiveShell

from wad_magic.journal.state import CELL_OUTPUT_PREFIX
from wad_magic.kernel.namespace import strip_wad_commands
from wad_magic.kernel.reload.reloader import ModuleReloader
from wad_magic.redaction.redactor import Redactor
from wad_magic.util import mime_bundles
from wad_magic.util.output_buffer import OutputBuffer
from wad_magic.util.text import replace_surrogates, truncate_middle

_MAX_CELL_COUNT = 200
_MAX_SOURCE_LENGTH = 8000
_MAX_OUTPUT_LENGTH = 600
_MAX_OUTPUT_COUNT = 20
_MAX_STREAM_WRITE_COUNT = 2000


class CellLog:
    """Reads IPython's history, each cell once."""

    def __init__(
        self, shell: InteractiveShell, redactor: Redactor, modules: ModuleReloader
    ) -> None:
        assert shell.history_manager
        self._history = shell.history_manager
        self._redactor = redactor
        self._modules = modules
        self._next_index = 0

    @property
    def cell_count(self) -> int:
        return len(self._history.input_hist_raw)

    def take_new_cells(self, end_index: int | None) -> list[str]:
        """Return the text of each cell before `end_index` that was not taken before.

        `end_index` excludes a cell that has started meanwhile and has no output yet.
        """
        start_index = self._next_index
        cells = list(enumerate(self._history.input_hist_raw[start_index:end_index], start_index))
        for source in self._history.input_hist_parsed[start_index:end_index]:
            self._modules.record_imports(source)
        self._next_index += len(cells)
        for _, cell in cells:  # An earlier cell may show a secret that a later one defines.
            self._redactor.collect_secrets_from_code(cell)
        texts = (self._format_cell(index, cell) for index, cell in cells[-_MAX_CELL_COUNT:])
        return [text for text in texts if text]

    def _format_cell(self, index: int, cell: str) -> str:
        source = strip_wad_commands(cell)
        if not source:
            return ""
        lines = []
        output = _read_output(self._history, index)
        if mime_bundles.is_informative(output) and not self._is_output_hidden(index, cell, source):
            lines += self._format_output(output, source)
        if error := self._history.exceptions.get(index):
            lines += self._format_output(f"Failed: {error['ename']}: {error['evalue']}", source)
        redacted_source = replace_surrogates(self._redactor(source))
        return CELL_OUTPUT_PREFIX.join(
            [truncate_middle(redacted_source, _MAX_SOURCE_LENGTH), *lines]
        )

    def _is_output_hidden(self, index: int, cell: str, source: str) -> bool:
        # The output of a %wad command may hold the agent's own text, or a deleted rule.
        has_wad_command = source != cell.strip()
        # IPython files what %%capture hid under the next cell.
        follows_capture = "%%capture" in self._history.input_hist_raw[index - 1]
        return has_wad_command or follows_capture or "clear_output" in cell

    def _format_output(self, output: str, source: str) -> list[str]:
        buffer = OutputBuffer(output, _MAX_OUTPUT_LENGTH)
        text = buffer.get_text(lambda part: self._redactor(part, source))
        return [line for line in truncate_middle(text, _MAX_OUTPUT_LENGTH).splitlines() if line]


def _read_output(history: HistoryManager, index: int) -> str:
    """Return the text that cell `index` printed or displayed, followed by its value."""
    texts = []
    for output in history.outputs.get(index, [])[-_MAX_OUTPUT_COUNT:]:
        if "stream" in output.bundle:
            texts.append("".join(output.bundle["stream"][-_MAX_STREAM_WRITE_COUNT:]))
        elif "text/plain" in output.bundle and output.output_type != "execute_result":
            texts.append(f"{mime_bundles.format_bundle(output.bundle)}\n")
    texts.append(history.output_hist_reprs.get(index, ""))
    return "".join(texts)
