"""Turning the output of a tool call into the event that the journal stores and the model sees."""

from collections.abc import Callable
from functools import cache

import msgspec

from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.redaction.redactor import Redactor
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.util.loggers import get_logger
from wad_magic.util.output_buffer import OutputBuffer
from wad_magic.util.text import replace_surrogates
lazy from wad_magic.model.catalog import get_model_info
lazy from wad_magic.model.sanitize import sanitize_result

_logger = get_logger(__name__)


class ResultBuilder:
    """Redacts the output, explains the sandbox's refusals, and stores the plots."""

    def __init__(self, event_store: EventStore, redactor: Redactor, sandbox: Sandbox) -> None:
        self._event_store = event_store
        self._redactor = redactor
        self._sandbox = sandbox

    def build_result(
        self,
        call_id: str,
        tool_result: ToolResult,
        redact_output: Callable[[str], str],
        duration_seconds: float,
    ) -> ev.CallFinished:
        """Return the event for `tool_result`, with `redact_output` applied to its text."""
        self._redactor.collect_secrets(self._event_store.run.working_directory)
        text = tool_result.output.get_text(redact_output)
        terminal_text = ""  # The content of a file is not searched for permission errors.
        if tool_result.output.from_terminal:
            text = text.strip("\n")
            terminal_text = text
        refused_paths = self._sandbox.take_refusals(terminal_text)
        text += self._sandbox.explain_refusals(refused_paths, terminal_text)
        plot_names, chart_names = self._store_plots(tool_result)
        conversation = self._event_store.state.conversation
        max_image_side = get_model_info(self._event_store.run.options.model).max_image_side
        return ev.CallFinished(
            call_id,
            sanitize_result(text, tool_result.images, conversation, max_image_side),
            tool_result.failed,
            duration_seconds,
            plot_names,
            chart_names,
            OutputBuffer(tool_result.diff).get_text(self._redactor),
            refused_paths,
            tuple(tool_result.jobs),
            tool_result.is_incomplete,
        )

    def _store_plots(self, tool_result: ToolResult) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Store the images and the charts, and return the names of those that were stored."""
        plot_names = []
        chart_names = []
        try:
            for image in tool_result.images:
                plot_names.append(self._event_store.store_plot(image))
            for chart in tool_result.charts:
                bundle = msgspec.json.encode(_redact_strings(chart, cache(self._redactor)))
                chart_names.append(self._event_store.store_plot(bundle))
        except OSError:  # The journal reports a full disk to the user.
            _logger.debug("Could not store a plot", exc_info=True)
        return tuple(plot_names), tuple(chart_names)


def _redact_strings(value: object, redact_text: Callable[[str], str]) -> object:
    """Return the JSON `value` with `redact_text` applied to each string, except for keys."""
    match value:
        case str():
            return redact_text(replace_surrogates(value))
        case list():
            return [_redact_strings(item, redact_text) for item in value]
        case dict():
            return {key: _redact_strings(item, redact_text) for key, item in value.items()}
    return value
