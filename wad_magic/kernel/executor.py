"""Executing the agent's code like a cell, without changing `In`, `Out` or `_`."""

import ast
import inspect
import itertools
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.attribution.context import AGENT_FILE_PREFIX
from wad_magic.environment.protocol import CodeRequest
from wad_magic.environment.tool_result import ToolResult
from wad_magic.kernel.capture.figures import FigureCollector
from wad_magic.kernel.capture.redirector import OutputRedirector
from wad_magic.kernel.python_call import PythonCall
from wad_magic.kernel.reload.reloader import ModuleReloader
from wad_magic.kernel.unattended_mode import UnattendedMode
from wad_magic.util.formatting import format_list

_PACKAGE_PATH_PREFIX = f"{Path(__file__).parents[1]}/"
_DEFINITION_NODE_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_execution_numbers = itertools.count(1)


class Execution:
    """One execution of `code`, whose output, figures and traceback go to `tool_result`."""

    def __init__(
        self,
        shell: InteractiveShell,
        capture: OutputRedirector,
        figures: FigureCollector,
        modules: ModuleReloader,
        code: CodeRequest,
        tool_result: ToolResult,
        may_restart: bool,
    ) -> None:
        self._shell = shell
        self._redirector = capture
        self._figures = figures
        self._reloader = modules
        self._request = code
        self._tool_result = tool_result
        self._unattended_mode = UnattendedMode(
            shell, capture.collector, tool_result, may_restart=may_restart and not code.is_score
        )
        self._file_name = f"{AGENT_FILE_PREFIX}{next(_execution_numbers)}>"
        self._has_definitions = False

    async def __call__(self, call: PythonCall) -> object:
        """Execute the code on the main thread, and return the value of its last expression."""
        value = None
        with (
            self._redirector.redirect_output(),
            self._unattended_mode.apply_replacements(),
            self._shell.builtin_trap,
            self._figures.track_call(),
        ):
            try:
                with (
                    self._enter_agent_directory(),
                    call.allow_interrupts(),
                    self._redirector.collector.flush_on_exit(),
                ):
                    self._reload_modules()
                    if not self._tool_result.failed:
                        value = await self._evaluate_source()
            except BaseException as error:
                self._report_error(error, call)
        if not self._has_definitions:  # Otherwise later tracebacks and `inspect` need the source.
            linecache.cache.pop(self._file_name, None)
        return value

    def _reload_modules(self) -> None:
        """Reload the edited modules. An error fails a score, but not a call, which may fix it."""
        request = self._request
        errors = self._reloader.reload_changed_modules(request.working_directory)
        reloaded = [name for name, error in errors.items() if not error and name in sys.modules]
        if reloaded and not request.is_score:
            self._tool_result.output.write(f"[Reloaded: {format_list(reloaded)}]\n")
        failures = [f"{name} ({error})" for name, error in errors.items() if error]
        if not failures:
            return
        failure_text = format_list(failures)
        if request.is_score:
            self._tool_result.mark_failed(f"An edited module cannot be loaded: {failure_text}")
        else:
            self._tool_result.output.write(
                f"[Not reloaded, so the old code runs: {failure_text}]\n"
            )

    async def _evaluate_source(self) -> object:
        """Run the source, and display and return the value of a final expression."""
        shell = self._shell
        source = shell.transform_cell(self._request.source)
        self._reloader.record_imports(source)
        lines = source.splitlines(keepends=True)
        linecache.cache[self._file_name] = (len(source), None, lines, self._file_name)
        tree = shell.transform_ast(shell.compile.ast_parse(source, self._file_name))
        self._has_definitions = any(
            isinstance(node, _DEFINITION_NODE_TYPES) for node in ast.walk(tree)
        )
        last_statement = tree.body[-1] if tree.body else None
        if not isinstance(last_statement, ast.Expr):
            return await self._run_tree(tree, "exec")
        tree.body.pop()
        await self._run_tree(tree, "exec")
        value = await self._run_tree(ast.Expression(last_statement.value), "eval")
        if value is not None and not source.rstrip().endswith(";"):
            assert shell.display_formatter
            bundle, _ = shell.display_formatter.format(value)
            self._redirector.collector.publish_bundle(bundle)
        return value

    async def _run_tree(self, tree: ast.Module | ast.Expression, mode: str) -> object:
        flags = self._shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code = compile(tree, self._file_name, mode, flags, dont_inherit=True)
        value = eval(code, self._shell.user_global_ns, self._shell.user_ns)
        if code.co_flags & inspect.CO_COROUTINE:
            return await value
        return value

    def _report_error(self, error: BaseException, call: PythonCall) -> None:
        """Fail the tool result with the traceback of `error`, or with where `call` was aborted."""
        report = traceback.TracebackException.from_exception(error)
        report.stack = self._remove_internal_frames(report.stack)
        if call.is_aborted:
            self._tool_result.error = ""
            lines = ["Stopped at:\n", *report.stack.format()]
        else:
            self._tool_result.error = f"{type(error).__name__}: {report}"
            lines = list(report.format())
        self._tool_result.mark_failed("".join(lines).rstrip())

    def _remove_internal_frames(self, stack: traceback.StackSummary) -> traceback.StackSummary:
        """Return `stack` from the first frame of the agent's code on, without our own frames."""
        frames = itertools.dropwhile(lambda frame: frame.filename != self._file_name, stack)
        return traceback.StackSummary.from_list(
            [frame for frame in frames if not frame.filename.startswith(_PACKAGE_PATH_PREFIX)]
        )

    @contextmanager
    def _enter_agent_directory(self) -> Iterator[None]:
        """Run the body in the agent's current directory, and record where it ends.

        The user's current directory is restored, because it determines what undo covers.
        """
        user_directory_descriptor = os.open(".", os.O_RDONLY)
        try:
            os.chdir(self._request.current_directory)
            yield
        finally:
            with suppress(OSError):  # The code may have deleted its current directory.
                self._tool_result.current_directory = Path.cwd()
            os.fchdir(user_directory_descriptor)
            os.close(user_directory_descriptor)
