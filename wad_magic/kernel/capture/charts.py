"""Converting charts to an image if their library can render one, and otherwise to a description."""

import html
import importlib
import io
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

lazy from bokeh.embed import file_html
lazy from plotly.graph_objects import Figure as PlotlyFigure

from wad_magic.util.formatting import format_list
from wad_magic.util.loggers import get_logger
from wad_magic.util.mime_bundles import MimeBundle, join_lines
from wad_magic.util.text import get_first_line

SVG_MIME_TYPE = "image/svg+xml"
_PLOTLY_MIME_TYPE = "application/vnd.plotly.v1+json"
_VEGA_LITE_MIME_TYPE = "application/vnd.vegalite.v5+json"  # The latest that JupyterLab renders.
_BOKEH_SCRIPT_MIME_TYPE = "application/vnd.bokehjs_exec.v0+json"
_BOKEH_GLYPH_PATTERN = re.compile(r'"glyph":\{"type":"object","name":"(\w+)"')
_BOKEH_TITLE_PATTERN = re.compile(r'"name":"Title","id":"\w+","attributes":\{"text":"([^"]*)"')
_SVG_LABEL_PATTERN = re.compile(r">([^<>]{1,200})</(?:text|tspan)>")
_VEGA_LITE_LABEL_PATTERN = re.compile(r'"(?:title|mark|field)": (?:\{"type": )?"([^"]*)"')
_MAX_LABEL_LENGTH = 60
_MAX_LABEL_COUNT = 12
_logger = get_logger(__name__)


@dataclass
class Chart:
    """A description or an image for the agent, and an interactive form for the report."""

    description: str = ""
    png: bytes = b""
    report_bundle: MimeBundle | None = None


def render_figure(figure: Any) -> bytes:
    """Return the matplotlib `figure` as a PNG image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()


def convert_object(value: Any) -> Chart | None:
    """Return `value` as a `Chart`, or None if it is not a figure of a known library."""
    base_names = {_get_short_class_name(base) for base in type(value).__mro__}
    if "matplotlib.Figure" in base_names:  # Always PNG, whatever the user's inline format is.
        return Chart(png=render_figure(value))
    if "plotly.BaseFigure" in base_names:
        return _convert_plotly(value)
    if "altair.TopLevelMixin" in base_names:
        return _convert_altair(value)
    if "bokeh.LayoutDOM" in base_names:
        return _convert_bokeh(value)
    return None


def convert_bundle(bundle: MimeBundle) -> Chart | None:
    """Return the chart in a `bundle` that a library has published itself, or None."""
    if _PLOTLY_MIME_TYPE in bundle and "plotly" in sys.modules:
        fields = {key: bundle[_PLOTLY_MIME_TYPE].get(key) for key in ("data", "layout")}
        return _convert_plotly(PlotlyFigure(fields))
    if _BOKEH_SCRIPT_MIME_TYPE in bundle:
        roots = sys.modules["bokeh.io"].curdoc().roots
        if roots:
            return _convert_bokeh(roots[-1])
    if SVG_MIME_TYPE in bundle:
        return _convert_svg(join_lines(bundle[SVG_MIME_TYPE]))
    return None


def convert_page(page: str) -> Chart:
    """Describe the HTML document `page`. A sandboxed frame isolates its scripts in the report."""
    frame = (
        '<iframe sandbox="allow-scripts" width="100%" height="650" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )
    subject = "A bokeh chart" if "Bokeh" in page else "A web page"
    labels = [*_BOKEH_TITLE_PATTERN.findall(page), *_BOKEH_GLYPH_PATTERN.findall(page)]
    return Chart(_describe_chart(subject, labels), report_bundle={"text/html": frame})


def _get_short_class_name(cls: type) -> str:
    """Return "package.Class", which identifies `cls` without an import of its library."""
    package = str(cls.__module__).partition(".")[0]
    return f"{package}.{cls.__name__}"


def _convert_svg(svg: str) -> Chart:
    labels = map(html.unescape, _SVG_LABEL_PATTERN.findall(svg))
    description = _describe_chart("An SVG drawing", labels, "vl-convert-python")
    return _render_or_describe(partial(_render_svg, svg), description, {SVG_MIME_TYPE: svg})


def _render_svg(svg: str) -> bytes:
    png: bytes = importlib.import_module("vl_convert").svg_to_png(svg)
    return png


def _convert_plotly(figure: Any) -> Chart:
    layout = figure.layout
    titles = [element.title.text for element in (layout, layout.xaxis, layout.yaxis)]
    trace_types = [trace.type for trace in figure.data]
    description = _describe_chart("A plotly chart", [*titles, *trace_types], "kaleido")
    report_bundle = {_PLOTLY_MIME_TYPE: json.loads(figure.to_json())}
    return _render_or_describe(partial(figure.to_image, "png"), description, report_bundle)


def _convert_altair(chart: Any) -> Chart:
    spec = chart.to_dict(context={"pre_transform": False})
    spec_without_data = {key: value for key, value in spec.items() if "data" not in key}
    labels = _VEGA_LITE_LABEL_PATTERN.findall(json.dumps(spec_without_data))
    description = _describe_chart("An altair chart", labels, "vl-convert-python")
    report_bundle = {_VEGA_LITE_MIME_TYPE: spec}
    return _render_or_describe(partial(_render_altair, chart), description, report_bundle)


def _render_altair(chart: Any) -> bytes:
    buffer = io.BytesIO()
    chart.save(buffer, format="png")
    return buffer.getvalue()


def _convert_bokeh(layout: Any) -> Chart:
    # Without a new document each time, `layout` could not be shown again.
    return convert_page(file_html(layout, "cdn", _always_new=True))


def _describe_chart(subject: str, labels: Iterable[str | None], renderer_package: str = "") -> str:
    """Return the text that replaces an image. `renderer_package` would be able to render one."""
    distinct_labels = [
        get_first_line(label, _MAX_LABEL_LENGTH)
        for label in dict.fromkeys(labels)
        if label and label.strip()
    ]
    if label_text := format_list(distinct_labels, _MAX_LABEL_COUNT):
        subject += f" ({label_text})"
    advice = "To see it, draw it with matplotlib"
    if renderer_package:
        advice += f", or pip install {renderer_package} and show it again"
    return f"[{subject} is kept for the user's report, but you cannot see it. {advice}.]"


def _render_or_describe(
    render_png: Callable[[], bytes], description: str, report_bundle: MimeBundle
) -> Chart:
    try:
        return Chart(png=render_png(), report_bundle=report_bundle)
    except Exception:  # Each library raises its own error if its renderer is not installed.
        _logger.debug("Could not render a chart", exc_info=True)
        return Chart(description, report_bundle=report_bundle)
