"""The description of the run, sent at its start and after a compaction or a crash."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from wad_magic.agent import system_info
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.descriptions.run_status import format_cost, format_job_lines
from wad_magic.descriptions.scores import format_best_score, format_goal
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.journal.event_store import EventStore
from wad_magic.redaction.redactor import Redactor
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.util.formatting import format_duration
from wad_magic.util.loggers import get_logger
from wad_magic.util.mime_bundles import get_cell_source
from wad_magic.util.text import replace_surrogates, truncate_middle

_MAX_CELL_LENGTH = 4000
_MAX_CELLS_LENGTH = 24_000
_MAX_INSTRUCTIONS_LENGTH = 24_000
_MAX_MARKDOWN_LENGTH = 8000
_MAX_VARIABLES_LENGTH = 8000
_MAX_REPEATED_COLUMNS_LENGTH = 40
_MAX_VARIABLE_COUNT = 200
_MAX_NOTEBOOK_BYTES = 50_000_000
_INSTRUCTION_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
_logger = get_logger(__name__)


def format_cells(cells: list[str]) -> str:
    """Join the sources in `cells`, truncating each of them and the result."""
    text = "\n# %%\n".join(truncate_middle(cell, _MAX_CELL_LENGTH) for cell in cells)
    return truncate_middle(text, _MAX_CELLS_LENGTH)


class BriefingBuilder:
    """Describes the run's options, the machine, the variables and the user's notebook."""

    def __init__(
        self,
        event_store: EventStore,
        environment: KernelEnvironment,
        redactor: Redactor,
        sandbox: Sandbox,
        variables: VariableTracker,
    ) -> None:
        self._event_store = event_store
        self._environment = environment
        self._redactor = redactor
        self._sandbox = sandbox
        self._variables = variables

    def build_text(self) -> str:
        """Return the redacted briefing.

        The options come first and the user's instructions last, since truncation removes the
        middle.
        """
        sections = {
            **self._describe_variables(),
            "notebook_markdown": self._read_notebook_markdown(),
            "user_cells": format_cells(self._event_store.state.cells),
        }
        lines = [
            *self._describe_run(),
            *self._describe_environment(),
            *(f"<{tag}>\n{text}\n</{tag}>" for tag, text in sections.items() if text),
            *self._read_instruction_files(),
        ]
        return replace_surrogates(self._redactor("\n".join(lines)))

    def _describe_run(self) -> Iterator[str]:
        run = self._event_store.run
        options = run.options
        now = self._event_store.clock.get_time()
        if run.end is None and run.deadline:
            yield f"Time left: {format_duration(run.get_remaining_seconds(now))}"
        if options.budget is not None:
            yield f"Spent: {format_cost(run)}"
        if options.check:
            yield f"After each turn this check must pass: {options.check}"
        if options.score:
            best_score = f" Best so far: {format_best_score(run)}" if run.scoreboard.best else ""
            yield f"Each turn is scored, to {format_goal(options)}.{best_score}"
        if options.target is not None:
            yield f"The run ends once the score reaches {options.target:g}."
        if options.keep_best:
            yield "A turn that fails the check or scores worse is rolled back, so end turns whole."
        yield from format_job_lines(self._event_store.state, now)
        if options.protect:
            yield f"Protected, so any change is put back: {', '.join(options.protect)}"

    def _describe_environment(self) -> Iterator[str]:
        directory = self._event_store.run.working_directory
        if notebook_path := self._environment.get_notebook_path():
            yield f"Notebook: {notebook_path.name}"
        yield f"Working directory: {directory}"
        if policy := self._sandbox.policy:
            yield policy.advice
        yield f"Files: {system_info.describe_files(Path(directory))}"
        yield f"Machine: {system_info.describe_hardware()}, {system_info.describe_software()}"

    def _describe_variables(self) -> dict[str, str]:
        """Return the sections for the user's variables and the agent's, by tag."""
        descriptions = self._environment.describe_variables()
        user_lines: list[str] = []
        agent_lines: list[str] = []
        first_name_by_columns: dict[str, str] = {}
        for name, description, columns in islice(descriptions, _MAX_VARIABLE_COUNT):
            first_name = first_name_by_columns.setdefault(columns, name)
            if first_name != name and len(columns) > _MAX_REPEATED_COLUMNS_LENGTH:
                description += f", the same columns as {first_name}"
            elif columns:
                description += f", columns {columns}"
            lines = agent_lines if self._variables.is_agent_variable(name) else user_lines
            lines.append(f"{name}: {description}")
        if next(descriptions, None):
            user_lines.append("… and more; see %who")
        return {
            "user_variables": self._truncate_text("\n".join(user_lines), _MAX_VARIABLES_LENGTH),
            "your_variables": self._truncate_text("\n".join(agent_lines), _MAX_VARIABLES_LENGTH),
        }

    def _read_notebook_markdown(self) -> str:
        """Return the Markdown cells of the saved notebook, since the kernel never receives them."""
        notebook_path = self._environment.get_notebook_path()
        try:
            if not notebook_path or notebook_path.stat().st_size > _MAX_NOTEBOOK_BYTES:
                return ""
            cells = json.loads(notebook_path.read_bytes())["cells"]
            sources = [get_cell_source(cell) for cell in cells if cell["cell_type"] == "markdown"]
        except OSError, ValueError, LookupError, TypeError:
            _logger.debug("Could not read the notebook %s", notebook_path, exc_info=True)
            return ""
        return self._truncate_text("\n\n".join(sources), _MAX_MARKDOWN_LENGTH)

    def _read_instruction_files(self) -> Iterator[str]:
        """Yield the instruction files from the repository's root down to the working directory."""
        path_by_text: dict[str, Path] = {}  # One file is often a link to the other.
        for directory in _list_repository_ancestors(Path(self._event_store.run.working_directory)):
            for name in _INSTRUCTION_FILE_NAMES:
                path = directory / name
                with suppress(OSError):  # Usually the file does not exist.
                    text = path.read_text("utf-8-sig", errors="replace").strip()
                    path_by_text.setdefault(text, path)
        for text, path in path_by_text.items():
            if text not in ("", "@AGENTS.md"):
                max_length = _MAX_INSTRUCTIONS_LENGTH // len(path_by_text)
                yield f"The user's {path}:\n{self._truncate_text(text, max_length)}"

    def _truncate_text(self, text: str, max_length: int) -> str:
        """Redact `text` and then truncate it, so that truncation cannot split a secret."""
        return truncate_middle(self._redactor(text), max_length)


def _list_repository_ancestors(directory: Path) -> list[Path]:
    """Return the directories from the git root to `directory`, or only it outside a repository."""
    ancestors = [directory, *directory.parents]
    for index, ancestor in enumerate(ancestors):
        if (ancestor / ".git").exists():
            return ancestors[index::-1]
    return [directory]
