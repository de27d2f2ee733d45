"""Routing the agent's calls of the streams, of IPython's display system, of bokeh and of pyplot."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.attribution import context
from wad_magic.patches.wrapper import restore_attribute

Handler = Callable[..., object]
"""Handles a call of the agent's. It receives the original function, followed by the arguments."""


class OutputPatches:
    """Sends the agent's calls to handlers, and the user's to the original functions.

    Patching again changes only the targets that lack their wrapper: those of a library that was
    imported since, and the `write` methods that IPython resets at the end of each cell.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._restore_callbacks: list[Callable[[], None]] = []

    def patch_streams(self, write: Handler) -> None:
        """Patch the stream objects in place, because logging handlers hold references to them."""
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            self._route_function(stream, "write", write)

    def patch_display(self, publish: Handler, clear_output: Handler, format_value: Handler) -> None:
        self._route_function(self._shell.display_pub, "publish", publish)
        self._route_function(self._shell.display_pub, "clear_output", clear_output)
        self._route_function(self._shell.display_formatter, "format", format_value)

    def patch_bokeh(self, get_default_filename: Handler) -> None:
        """Patch bokeh if it is imported."""
        module = sys.modules.get("bokeh.io.saving")
        self._route_function(module, "default_filename", get_default_filename)

    def patch_pyplot(self, create_figure_manager: Handler) -> bool:
        """Patch pyplot if it is imported, and return whether it is."""
        module = sys.modules.get("matplotlib.pyplot")
        self._route_function(module, "new_figure_manager", create_figure_manager)
        return module is not None

    def remove_patches(self) -> None:
        """Restore each target that holds our wrapper. A later call checks all of them again."""
        for restore_target in reversed(self._restore_callbacks):
            restore_target()

    def _route_function(self, owner: object, name: str, handler: Handler) -> None:
        """Wrap `owner.name`, unless it is missing or already wrapped."""
        original = getattr(owner, name, None)
        if original is None or getattr(original, "routed_by", None) is self:
            return

        def route_call(*args: Any, **kwargs: Any) -> object:
            if context.is_agent():
                return handler(original, *args, **kwargs)
            return original(*args, **kwargs)

        vars(route_call).update(routed_by=self, __wrapped__=original)
        setattr(owner, name, route_call)
        restore_target = partial(restore_attribute, owner, name, route_call, original)
        self._restore_callbacks.append(restore_target)
