"""Collecting what the agent's code displays, in the state that it has when the code ends."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wad_magic.environment.tool_result import ToolResult
from wad_magic.kernel.capture import charts, widgets
from wad_magic.util import mime_bundles
from wad_magic.util.mime_bundles import IMAGE_TYPES, MimeBundle
from wad_magic.util.output_buffer import OutputBuffer

_OBJECT_MIME_TYPE = "application/x-wad-object"  # Its value is a `Chart` or a widget.
_CHEAP_MIME_TYPES = (*IMAGE_TYPES, charts.SVG_MIME_TYPE, "text/markdown", "text/plain")
_EMBEDDED_IMAGE_PATTERN = re.compile(
    r"<img [^>]*?data:image/(?:png|jpeg|gif);base64,((?:[\w+/=]{4})+)[\"']"
)
_BundleAndMetadata = tuple[dict[str, Any], dict[str, Any]]


def format_value(
    original: Callable[..., _BundleAndMetadata], value: Any, **_: object
) -> _BundleAndMetadata:
    """Format `value` with IPython's formatter `original`, in only the types that the agent needs.

    The expensive types, such as HTML, are computed only if the plain text is uninformative.
    """
    if chart := charts.convert_object(value):
        return {_OBJECT_MIME_TYPE: chart}, {}
    if widgets.is_widget(value):
        return {_OBJECT_MIME_TYPE: value}, {}
    bundle, metadata = original(value, include=_CHEAP_MIME_TYPES)
    if list(bundle) == ["text/plain"] and not mime_bundles.is_informative(bundle["text/plain"]):
        return original(value)
    return bundle, metadata


class DisplayCollector:
    """Writes text and displays to a tool result.

    Between calls it buffers the output of the agent's threads for the next call's result.
    """

    def __init__(self) -> None:
        self.tool_result = ToolResult()
        # Widgets and displays with an id can still change, so they are rendered last.
        self._updatable_bundles: dict[object, MimeBundle] = {}
        self._is_clear_pending = False

    def attach_result(self, tool_result: ToolResult) -> None:
        """Move the buffered output to `tool_result`, and collect further output there."""
        self._flush_updatable_bundles()
        tool_result.output.write(self.tool_result.output.get_text(str))
        tool_result.images += self.tool_result.images
        tool_result.charts += self.tool_result.charts
        self.tool_result = tool_result

    def detach_result(self) -> None:
        """Buffer further output until the next `attach_result`."""
        self.tool_result = ToolResult()

    def write_text(self, text: str) -> None:
        if text:
            self._apply_pending_clear()
            self.tool_result.output.write(text)

    def publish_bundle(
        self, data: MimeBundle, *_: object, transient: MimeBundle | None = None, **__: object
    ) -> None:
        """Display the bundle `data`. The signature is that of `DisplayPublisher.publish`."""
        self._apply_pending_clear()
        display_id = (transient or {}).get("display_id")
        displayed_object = data.get(_OBJECT_MIME_TYPE)
        if display_id:
            self._updatable_bundles[display_id] = data
        elif displayed_object is None or isinstance(displayed_object, charts.Chart):
            self._render_bundle(data)
        else:
            self._updatable_bundles[id(displayed_object)] = data

    def publish_page(self, page: str) -> None:
        """Display the HTML document `page`."""
        self.publish_bundle({_OBJECT_MIME_TYPE: charts.convert_page(page)})

    def clear_output(self, wait: bool = False) -> None:
        """Discard the collected output, or with `wait` only once further output arrives."""
        self._is_clear_pending = True
        if not wait:
            self._apply_pending_clear()

    @contextmanager
    def flush_on_exit(self) -> Iterator[None]:
        """Render the final state of widgets and updatable displays when the body ends."""
        try:
            yield
        finally:
            self._flush_updatable_bundles()

    def _flush_updatable_bundles(self) -> None:
        bundles = self._updatable_bundles
        self._updatable_bundles = {}
        self._is_clear_pending = False
        for bundle in bundles.values():
            self._render_bundle(bundle)

    def _apply_pending_clear(self) -> None:
        if not self._is_clear_pending:
            return
        self._is_clear_pending = False
        self.tool_result.images = []
        self.tool_result.charts = []
        if not widgets.is_output_widget_capturing():  # Otherwise only that widget is cleared.
            self.tool_result.output = OutputBuffer()
            self._updatable_bundles = {}

    def _render_bundle(self, bundle: MimeBundle) -> None:
        """Add the images, the text and the chart of `bundle` to the tool result."""
        image = next((bundle[mime_type] for mime_type in IMAGE_TYPES if mime_type in bundle), None)
        displayed_object = bundle.get(_OBJECT_MIME_TYPE)
        if not displayed_object:
            displayed_object = None if image else charts.convert_bundle(bundle)
        if isinstance(displayed_object, charts.Chart):
            image = displayed_object.png
            text = displayed_object.description
            self.tool_result.add_chart(displayed_object.report_bundle)
        elif displayed_object is not None:
            text = widgets.describe_widget(displayed_object)
        else:
            text = "" if image else mime_bundles.format_bundle(bundle)
        if isinstance(image, str):
            image = base64.b64decode(image)
        embedded_images = [] if displayed_object else _extract_embedded_images(bundle)
        for image_data in (image, *embedded_images):
            # A figure is displayed twice if it is also the value of the last expression.
            if image_data and image_data not in self.tool_result.images:
                self.tool_result.add_image(image_data)
        if text:
            self.tool_result.output.write(f"{text}\n")


def _extract_embedded_images(bundle: MimeBundle) -> list[bytes]:
    html = mime_bundles.join_lines(bundle.get("text/html", ""))
    return [base64.b64decode(encoded) for encoded in _EMBEDDED_IMAGE_PATTERN.findall(html)]
