"""The interface between a run and the kernel that hosts it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal.events import Author
from wad_magic.variables.scanner import TimeoutGuard


@dataclass(frozen=True)
class CodeRequest:
    """Python to run as a cell in `current_directory`, for at most `timeout` seconds.

    The edited modules beneath `working_directory` are reloaded first.
    """

    source: str
    working_directory: str
    current_directory: Path
    timeout: float
    is_score: bool = False


class VariableSummary(NamedTuple):
    """What the agent is told about one variable. Only a table has `columns`."""

    name: str
    description: str
    columns: str = ""


class KernelEnvironment(Protocol):
    """What a run needs from the kernel that hosts it."""

    kernel_id: str  # Changes whenever the variables are lost.

    def get_notebook_path(self) -> Path | None:
        """Return the path of the notebook, or None if it is unknown."""

    @property
    def namespace(self) -> dict[str, Any]:
        """The user's namespace, including IPython's own names."""

    def get_variables(self) -> dict[str, Any]:
        """Return the namespace without IPython's own names."""

    def describe_variables(self) -> Iterator[VariableSummary]:
        """Yield a summary of each variable for the agent."""

    def scan_modules(self, directory: str) -> None:
        """Record the file signatures of the modules imported from `directory`.

        Call it before anything that may edit those files.
        """

    def reload_modules(self, directory: str, files: Collection[Path]) -> dict[str, str]:
        """Reload the modules of `directory` that have changed or are in `files`.

        The result maps the name of each to its error message, which is "" on success.
        """

    async def run_on_main_thread[T](self, task: Callable[[], T]) -> T:
        """Run `task` as soon as neither a cell nor a tool call is running; return its result."""

    def enable_pickle_timeout(self) -> AbstractContextManager[TimeoutGuard]:
        """Provide a guard that interrupts an object's pickling code at its timeout."""

    def add_code_hooks(
        self,
        before_agent: Callable[[], None],
        after_agent: Callable[[], None],
        before_user: Callable[[], None],
    ) -> None:
        """Add hooks for the main thread, around the agent's Python and before the user's."""

    def find_background_authors(self) -> set[Author]:
        """Return the authors with a thread or a task that could change a variable at any time."""

    def find_contested_names(self) -> set[str]:
        """Return the variables that the user's code may have changed during the agent's call."""

    async def listen_for_saves(self, on_save: Callable[[Path], None]) -> None:
        """Call `on_save` for each path that the user saves, moves or deletes in Jupyter."""

    def restart_kernel(self) -> None:
        """Terminate this kernel as a crash would, so that the next one resumes the run."""

    async def execute_code(self, code: CodeRequest, tool_result: ToolResult) -> object:
        """Run `code`, collect its output in `tool_result`, and return its last value."""
