"""The user's side of an open session: it executes commands and shows their responses."""

import asyncio
from contextlib import closing
from typing import Any

from IPython.display import display

from wad_magic.journal import events as ev
from wad_magic.kernel import ipykernel_adapter, shell_channel
from wad_magic.session.session import Session
from wad_magic.ui.commands.command import (
    HtmlResponse,
    Invocation,
    NewCellResponse,
    Response,
    ViewResponse,
)
from wad_magic.ui.commands.table import START_COMMAND_NAME
from wad_magic.ui.message_interceptor import MessageInterceptor
from wad_magic.ui.queries import SessionQueries
from wad_magic.ui.wait import format_wait_result, serve_until_idle

# The views import widget and rendering libraries, so they load only when a run is shown.
lazy from wad_magic.ui.views.banner import Banner
lazy from wad_magic.ui.views.terminal import TerminalView
lazy from wad_magic.ui.views.view import View


class Console:
    """Passes commands to the run's thread, prints their responses, and keeps one view open."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.queries = SessionQueries(session)
        self._view: View | None = None
        self._interceptor = MessageInterceptor(session, self._forward_comm_message)
        self._is_intercepting = False
        session.event_store.listeners.append(self._intercept_if_running)
        session.exit_stack.callback(self._close_view)

    def execute_command(self, invocation: Invocation) -> None:
        """Execute `invocation` on the run's thread, and show its response in the current cell."""
        session = self.session
        name = invocation.command.name
        session.kernel_scheduler.user_code.begin_command()
        if name not in ("off", "pause"):  # A request to the server must not delay a stop.
            session.identity.refresh_notebook_path()
        if self._view and session.state.mode == "idle" and name in (START_COMMAND_NAME, "say"):
            # The view must summarize its run before this command reopens or replaces that run.
            session.run_thread.run_blocking(session.supervisor.wait_for_finalizer())
            self._close_view()
        response = session.run_thread.run_blocking(invocation.call_handler(session))
        self._show_response(response)
        if isinstance(response, ViewResponse):
            if view := self.open_view():
                view.show_in_cell()
        elif name == "off" and self._view and self._view.writes_to_stdout:
            self._close_view()

    async def wait_until_idle(self) -> None:
        """Execute the agent's calls until nothing runs, then print the run's summary."""
        text_view = self._view if self._view and self._view.writes_to_stdout else None
        was_view_open = text_view is not None and not text_view.is_closed
        await serve_until_idle(self.session, text_view.show_in_cell if text_view else None)
        if self.session.state.mode == "idle":
            self._close_view()  # A headless kernel may exit before the view's next refresh.
        summary = format_wait_result(self.session)
        has_view_printed_summary = was_view_open and text_view and text_view.is_closed
        if not has_view_printed_summary:
            print(summary)

    def block_until_idle(self) -> None:
        """Run `wait_until_idle` on a private event loop, for a cell that cannot await."""
        with (
            ipykernel_adapter.suspend_running_loop(),
            closing(asyncio.new_event_loop()) as loop,
        ):
            task = loop.create_task(self.wait_until_idle())
            try:
                loop.run_until_complete(task)
            finally:
                # The task is still pending if KeyboardInterrupt was raised in the loop's own code.
                if task.cancel():
                    loop.run_until_complete(asyncio.wait([task]))

    def open_view(self) -> View | None:
        """Return the view of the current run, creating it if necessary. An engine has none."""
        session = self.session
        view = self._view
        if view and not view.is_closed and view.is_current:
            return view
        self._close_view()
        if ipykernel_adapter.get_engine_id(session.shell) is not None:
            return None
        if ipykernel_adapter.get_kernel(session.shell):
            self._view = Banner(session)
        else:
            self._view = TerminalView(session)
        session.run_thread.post_task(self._view.follow_run())
        return self._view

    def _show_response(self, response: Response) -> None:
        shell = self.session.shell
        if isinstance(response, HtmlResponse) and ipykernel_adapter.get_kernel(shell):
            display({"text/plain": response.text, "text/html": response.html}, raw=True)
        else:
            print(response.text)
        if isinstance(response, NewCellResponse):
            shell.set_next_input(response.source)

    def _intercept_if_running(self, _: ev.Event) -> None:
        """Start to intercept the kernel's messages, which is a patch, once a run needs that."""
        session = self.session
        if not self._is_intercepting and session.state.mode == "running":
            self._is_intercepting = True
            session.exit_stack.enter_context(
                shell_channel.intercept_messages(session.shell, self._interceptor.handle_message)
            )

    def _close_view(self) -> None:
        if self._view:
            self.session.run_thread.run_blocking(self._view.close())

    def _forward_comm_message(self, comm_id: str, content: dict[str, Any]) -> None:
        if self._view:
            self._view.receive_comm_message(comm_id, content)
