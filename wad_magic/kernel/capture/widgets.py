"""Describing the current state of ipywidgets as text, without importing ipywidgets."""

import sys
from collections.abc import Iterator
from typing import Any

from wad_magic.util.mime_bundles import format_bundle
from wad_magic.util.text import get_first_line

_MAX_REPR_LENGTH = 200
_FIGURE_SPACE = "\u2007"  # tqdm pads its labels with it.


def is_widget(value: object) -> bool:
    ipywidgets = sys.modules.get("ipywidgets")
    return ipywidgets is not None and isinstance(value, ipywidgets.Widget)


def is_output_widget_capturing() -> bool:
    """Return whether code is running inside the `with` block of an `Output` widget."""
    instances = getattr(sys.modules.get("ipywidgets.widgets.widget"), "_instances", {})
    return any(getattr(widget, "msg_id", "") for widget in list(instances.values()))


def describe_widget(widget: Any) -> str:
    """Return the text of `widget` and its descendants, omitting closed ones."""
    descriptions = (_describe_leaf(leaf) for leaf in _list_open_leaves(widget))
    return " ".join(filter(None, descriptions))


def _list_open_leaves(widget: Any) -> Iterator[Any]:
    if widget.comm is None:  # The widget is closed.
        return
    if children := getattr(widget, "children", None):
        for child in children:
            yield from _list_open_leaves(child)
    else:
        yield widget


def _describe_leaf(widget: Any) -> str:
    class_name = type(widget).__name__
    if class_name.startswith(("HTML", "Label")):
        if not widget.value.strip():
            return ""
        return format_bundle({"text/html": widget.value}).replace(_FIGURE_SPACE, " ")
    if class_name.endswith("Progress"):
        return f"[{widget.value:g} of {widget.max:g}]"
    if class_name == "Output":
        return "".join(
            output.get("text") or format_bundle(output.get("data", {})) for output in widget.outputs
        )
    return get_first_line(repr(widget), _MAX_REPR_LENGTH)
