"""The magics. A session opens at the first command, or on loading if the notebook has a journal."""

import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from IPython.core.completer import CompletionContext, SimpleMatcherResult, context_matcher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand

from wad_magic.descriptions.public_status import Status
from wad_magic.errors import UserError
from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.notebook_identity import NotebookIdentity
from wad_magic.kernel.python_call import current_call
from wad_magic.settings import Wad
from wad_magic.ui.input_transformer import MAGIC_NAMES, transform_magics
from wad_magic.util.clock import Clock

# These import most of the package, which `%load_ext` does not need.
lazy from wad_magic.kernel.recovery.watchdog import RecoveryState
lazy from wad_magic.session.session import Session
lazy from wad_magic.ui.commands.completion import complete_command
lazy from wad_magic.ui.commands.parser import parse_command
lazy from wad_magic.ui.commands.table import format_help
lazy from wad_magic.ui.console import Console
lazy from wad_magic.ui.views.log import print_log

_COMPLETER_PRIORITY = 100


def _get_magic_documentation() -> str:
    """Return the text of `%wad?`. This wrapper defers the import of `format_help`."""
    return format_help()


def _match_completions(context: CompletionContext) -> SimpleMatcherResult:
    if "%w" not in context.text_until_cursor:  # Other cells must not trigger the lazy import.
        return {"completions": []}
    return complete_command(context)


@contextmanager
def _convert_user_errors() -> Iterator[None]:
    """Re-raise `UserError` as `UsageError`, which IPython prints without a traceback."""
    try:
        yield
    except UserError as error:
        raise UsageError(str(error)) from None


class Extension:
    """What `%load_ext` installs: the magics, their settings, a completer and a transformer."""

    def __init__(self, shell: InteractiveShell, clock: Clock | None = None) -> None:
        self.settings = Wad(parent=shell)
        self._shell = shell
        self._clock = clock or Clock()
        self._console: Console | None = None
        self._session_name = ""
        self._exit_stack = ExitStack()
        self._register_magics()
        self._register_shell_hooks()
        if self._create_identity().has_journal:
            self._announce_paused_run()

    @property
    def console(self) -> Console:
        """The console of the session that `Wad.name` selects, which is opened if necessary."""
        if self._console and self._session_name != self._get_configured_name():
            if self._console.session.state.active_run:
                raise UserError(
                    f"Wad.name changed during a run. Set it back to {self._session_name!r} first."
                )
            self._close_session()
        if self._console is None:
            if threading.current_thread() is not threading.main_thread():
                raise UserError(
                    "Run the first %wad command in an ordinary cell, not in a subshell."
                )
            self._session_name = self._get_configured_name()
            # Python resolves `Console` first, so a failed import cannot leave a session open.
            self._console = Console(
                Session(self._shell, self.settings, self._create_identity(), self._clock)
            )
        return self._console

    def get_status(self) -> Status:
        """Implement `wad_magic.status`, without opening a session."""
        return self._console.queries.get_status() if self._console else Status()

    def load_variables(self, turn: object) -> Mapping[str, Any]:
        """Implement `wad_magic.load`."""
        with _convert_user_errors():
            return self.console.queries.load_variables(turn)

    def list_turn_records(self, runs_ago: int) -> list[dict[str, Any]]:
        """Implement `wad_magic.turns`."""
        with _convert_user_errors():
            return self.console.queries.list_turn_records(runs_ago)

    async def wait_until_idle(self) -> None:
        """Execute `%wad wait`. The input transformer generates a call of this method by name."""
        with _convert_user_errors():
            await self.console.wait_until_idle()

    def show_log(self, step_count: int) -> None:
        print_log(self.console.session, step_count)

    def block_until_idle(self) -> None:
        self.console.block_until_idle()

    def recover_run(self, recovery_json: str) -> None:
        """Recover the run of a crashed kernel from `recovery_json`, a serialized `RecoveryState`.

        The watchdog calls this method by name, in the kernel that replaces the crashed one.
        """
        recovery = RecoveryState(**json.loads(recovery_json))
        recovery.apply_to_kernel(self.settings)
        session = self.console.session
        session.patches.install_log_patches()  # Even a failed recovery sends a notification.
        session.run_thread.run_blocking(session.crash_recovery.recover_run(recovery))
        self.console.open_view()  # Even a run that has ended needs the summary in its cell.

    def close(self) -> None:
        self._close_session()
        self._exit_stack.close()

    def _close_session(self) -> None:
        console = self._console
        self._console = None
        if console:
            console.session.close()

    def _announce_paused_run(self) -> None:
        try:
            if self.console.session.state.mode == "paused":
                print("A run of this notebook is paused. See %wad status, or %wad resume.")
        except UserError as error:
            print(error, file=sys.stderr)

    def _execute_magic(self, line: str, cell: str | None) -> None:
        if current_call.get():
            raise UserError("%wad is for the user. The agent has work_mode_status.")
        invocation = parse_command(line, cell, self._clock.get_time())
        if invocation.command.mode == "in_cell":
            invocation.command.handler(self, *invocation.arguments)
        else:
            self.console.execute_command(invocation)

    def _get_configured_name(self) -> str:
        return self.settings.name or os.environ.get("WAD_NAME", "")

    def _create_identity(self) -> NotebookIdentity:
        return NotebookIdentity(self._shell, self._get_configured_name())

    def _transform_cell(self, lines: list[str]) -> list[str]:
        # Inside a magic such as %%time, a cell is already executing and cannot await.
        is_nested = ipykernel_adapter.is_inside_cell() or current_call.get()
        may_await = ipykernel_adapter.can_cells_await(self._shell) and not is_nested
        return transform_magics(lines, may_await)

    def _register_magics(self) -> None:
        # IPython's help shows this function's name, so it is named after the magic.
        def wad(line: str, cell: str | None = None) -> None:
            """Keep a Claude agent working in this notebook until a deadline. See %wad help."""
            with _convert_user_errors():
                self._execute_magic(line, cell)

        vars(wad)["getdoc"] = _get_magic_documentation  # `%wad?` calls `getdoc`.
        manager = self._shell.magics_manager
        assert manager
        for name in MAGIC_NAMES:
            manager.register_function(no_var_expand(wad), "line_cell", name)
            for kind in ("line", "cell"):
                self._exit_stack.callback(manager.magics[kind].pop, name, None)

    def _register_shell_hooks(self) -> None:
        shell = self._shell
        matcher = context_matcher(priority=_COMPLETER_PRIORITY)(_match_completions)
        self._prepend_until_closed(shell.configurables, self.settings)
        self._prepend_until_closed(shell.input_transformers_cleanup, self._transform_cell)
        self._prepend_until_closed(shell.Completer.custom_matchers, matcher)
        shell.meta["wad_magic"] = self
        self._exit_stack.callback(shell.meta.pop, "wad_magic")

    def _prepend_until_closed(self, items: list[Any], item: object) -> None:
        items.insert(0, item)
        self._exit_stack.callback(items.remove, item)
