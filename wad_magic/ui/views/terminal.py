"""The live view in terminal IPython: progress above the prompt, a toolbar and the title."""

import sys
from collections import deque
from contextlib import suppress
from typing import Any, TextIO, override

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.filters import Condition, has_focus

from wad_magic.descriptions.run_status import format_cost, format_run_state
from wad_magic.journal import events as ev
from wad_magic.kernel import ipykernel_adapter
from wad_magic.reporting.feed import CallEntry, TextEntry
from wad_magic.session.session import Session
from wad_magic.ui.views.feed_formatting import (
    format_call_text,
    format_entry_text,
    format_result_text,
)
from wad_magic.ui.views.view import View
from wad_magic.util.formatting import format_count, format_duration
from wad_magic.util.text import get_first_line, strip_control_codes

_MAX_ENTRY_LENGTH = 1000
_MAX_PENDING_LINE_COUNT = 200
_MAX_TOOLBAR_LENGTH = 200
_SAVE_TITLE_SEQUENCE = "\x1b[22;0t"
_RESTORE_TITLE_SEQUENCE = "\x1b[23;0t"


class TerminalView(View):
    """Buffers lines, and prints them when neither the prompt nor a call would capture them."""

    writes_to_stdout = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._prompt: Any = getattr(session.shell, "pt_app", None)
        self._pending_lines: deque[str] = deque(maxlen=_MAX_PENDING_LINE_COUNT)
        self._reply_fragments: list[str] = []  # The model client appends to this list.
        self._consumed_fragment_count = 0
        self._partial_line = ""
        self._title = ""
        if self._prompt:
            self._pending_lines.append(
                "Ctrl-C pauses. While the agent's Python runs, what you type waits."
            )
        before_call = session.kernel_scheduler.before_call_hooks
        before_call.append(self._flush_to_terminal)
        self._exit_stack.callback(before_call.remove, self._flush_to_terminal)
        if self._prompt:
            self._install_toolbar()
            self._install_key_bindings()

    @override
    def show_in_cell(self) -> None:
        self._flush_lines()

    @override
    def _handle_event(self, event: ev.Event) -> None:
        ends_reply = isinstance(event, ev.ReplyReceived | ev.RequestFailed)
        was_streamed = ends_reply and bool(self._reply_fragments)
        if was_streamed:
            self._buffer_reply_lines(is_complete=True)
            self._reply_fragments = []
        for entry in self._feed_builder.build_entries(event):
            if isinstance(entry, CallEntry):
                format_text = format_result_text if entry.result else format_call_text
                self._pending_lines.append(format_text(entry, _MAX_ENTRY_LENGTH))
            elif not (was_streamed and isinstance(entry, TextEntry)):
                self._pending_lines.append(format_entry_text(entry, _MAX_ENTRY_LENGTH))

    @override
    def _refresh_display(self) -> None:
        self._buffer_reply_lines()
        loop = ipykernel_adapter.get_idle_loop(self._session.shell)
        if loop and not self._session.kernel_scheduler.active_call:
            self._update_title()
            self._prompt.app.invalidate()
            if self._pending_lines:
                with suppress(RuntimeError):  # The loop closes with each prompt.
                    loop.call_soon_threadsafe(run_in_terminal, self._flush_to_terminal)

    @override
    def _show_summary(self, summary: str) -> None:
        if self._run.report_path:
            summary += f" Report: {self._run.report_path}"
        self._pending_lines.append(f"🔥 {summary}")
        if warning := self._session.warning_text:
            self._pending_lines.append(warning)
        self.show_in_cell()

    def _flush_lines(self, stream: TextIO | None = None) -> None:
        if self._session.kernel_scheduler.active_call:
            return  # The agent's call would capture the lines as its own output.
        while self._pending_lines:
            print(self._pending_lines.popleft(), file=stream, flush=True)
        self._update_title()

    def _flush_to_terminal(self) -> None:
        """Bypass the prompt's stream, which buffers during a call and drops that on closing."""
        self._flush_lines(sys.__stdout__)

    def _buffer_reply_lines(self, is_complete: bool = False) -> None:
        """Buffer the streaming reply's new lines, and with `is_complete` its partial last line."""
        fragments = self._session.runtime_status.reply_deltas
        if fragments and fragments is not self._reply_fragments:  # Each reply has a new list.
            self._reply_fragments = fragments
            self._consumed_fragment_count = 0
            self._partial_line = ""
        text = self._partial_line + "".join(self._reply_fragments[self._consumed_fragment_count :])
        self._consumed_fragment_count = len(self._reply_fragments)
        if is_complete:
            text += "\n"
        complete_lines, _, self._partial_line = text.rpartition("\n")
        if complete_lines.strip():
            self._pending_lines.append(strip_control_codes(complete_lines.strip("\n")))

    def _install_toolbar(self) -> None:
        prompt = self._prompt
        self._exit_stack.callback(prompt.app.invalidate)
        self._exit_stack.callback(setattr, prompt, "bottom_toolbar", prompt.bottom_toolbar)
        prompt.bottom_toolbar = self._format_toolbar

    def _install_key_bindings(self) -> None:
        prompt = self._prompt
        session = self._session

        def pause_run(_: object) -> None:
            session.interrupt_run()

        # With text at the prompt, Ctrl-C keeps its usual function of clearing that text.
        can_pause = Condition(
            lambda: session.state.mode == "running" and not prompt.default_buffer.text
        )
        bindings = prompt.key_bindings
        bindings.add("c-c", filter=can_pause & has_focus(prompt.default_buffer))(pause_run)
        self._exit_stack.callback(bindings.remove, pause_run)
        # During the agent's code Ctrl-C arrives as SIGINT, on which the prompt exits by default.
        bindings.add("<sigint>")(pause_run)
        self._exit_stack.callback(bindings.remove, "<sigint>")

    def _format_time_left(self) -> str:
        if not self._run.deadline:
            return "one turn"
        return format_duration(self._run.get_remaining_seconds(self._session.clock.get_time()))

    def _format_toolbar(self) -> str:
        run = self._run
        parts = (
            self._format_time_left(),
            format_count(run.progress.continuation_count, "continuation"),
            format_cost(run),
            format_run_state(run) if run.pause else self._session.runtime_status.activity.detail,
        )
        return strip_control_codes(get_first_line(f"⏱ {' · '.join(parts)}", _MAX_TOOLBAR_LENGTH))

    def _update_title(self) -> None:
        title = f"⏱ {self._format_time_left()} wad"
        if self._prompt and not self.is_closed and title != self._title:
            if not self._title:
                _write_escape_sequence(_SAVE_TITLE_SEQUENCE)
                self._exit_stack.callback(_write_escape_sequence, _RESTORE_TITLE_SEQUENCE)
            _write_escape_sequence(f"\x1b]0;{title}\x07")
            self._title = title


def _write_escape_sequence(sequence: str) -> None:
    if sys.__stdout__ and sys.__stdout__.isatty():
        sys.__stdout__.write(sequence)
        sys.__stdout__.flush()
