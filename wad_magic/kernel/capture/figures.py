"""Separating the agent's figures from the user's in pyplot's single list of open figures."""

import gc
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.capture import charts
from wad_magic.kernel.capture.redirector import OutputRedirector
from wad_magic.util.loggers import get_logger

_FIGURES_PER_GARBAGE_COLLECTION = 4
_AGENT_ATTRIBUTE = "wad_agents"  # Saved variables contain figures with this attribute.
_logger = get_logger(__name__)


class FigureCollector:
    """Displays the agent's figures to it and closes them, as the end of a cell would."""

    def __init__(self, capture: OutputRedirector) -> None:
        self._collector = capture.collector
        self._patches = capture.patches
        self._closed_figure_counter = itertools.count(1)
        self._is_call_running = False
        self._agent_owns_all_figures = False

    @contextmanager
    def track_call(self) -> Iterator[None]:
        """Mark the figures that a Python call creates, and collect them when it ends."""
        is_pyplot_imported = self._patches.patch_pyplot(_create_marked_figure_manager)
        self._is_call_running = True
        # If the call itself imports pyplot, its figures are unmarked, but the user has none.
        self._agent_owns_all_figures = not is_pyplot_imported
        try:
            yield
        finally:
            self.collect_figures()
            self._is_call_running = False
            self._agent_owns_all_figures = False
            self._patches.patch_pyplot(_create_marked_figure_manager)

    def collect_figures(self) -> None:
        """Display and close the agent's open figures.

        Call this before a user's cell ends too, or it would show those of the agent's threads.
        """
        figures = _get_open_figures()
        agent_numbers = sorted(
            number
            for number, figure in figures.items()
            if hasattr(figure, _AGENT_ATTRIBUTE) or self._agent_owns_all_figures
        )
        for number in agent_numbers:
            self._display_and_close(figures.pop(number))
            # A figure is a reference cycle of megabytes, and Python rarely collects old cycles.
            if next(self._closed_figure_counter) % _FIGURES_PER_GARBAGE_COLLECTION == 0:
                gc.collect()
        if agent_numbers or self._is_call_running:
            ipykernel_adapter.release_inline_figures(still_open=set(figures))

    def _display_and_close(self, figure: Any) -> None:
        try:
            self._collector.publish_bundle({"image/png": charts.render_figure(figure)})
        except Exception as error:
            _logger.debug("Could not render a figure", exc_info=True)
            self._collector.tool_result.mark_failed(f"A figure could not be drawn: {error!r}")
        finally:
            sys.modules["matplotlib.pyplot"].close(figure)


def _create_marked_figure_manager(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    manager = original(*args, **kwargs)
    setattr(manager.canvas.figure, _AGENT_ATTRIBUTE, True)
    return manager


def _get_open_figures() -> dict[int, Any]:
    """Return pyplot's figures by number, without importing matplotlib."""
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    if registry is None:
        return {}
    return {manager.num: manager.canvas.figure for manager in registry.get_all_fig_managers()}
