"""The forms that a cell's output takes while and after it shows the banner.

A form's name is saved in the output's metadata:

- "live": the widget.
- "line": a line of text in a cell from which the banner has moved to another.
- "saved": the text that replaces the widget in the notebook's file.
- "gone": the text that replaces the widget after the kernel has restarted or shut down.
- "summary": the result of a run that has ended.
"""

from html import escape
from pathlib import Path

from wad_magic.util import markup
from wad_magic.util.mime_bundles import MimeBundle
from wad_magic.util.text import replace_surrogates

_WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def build_initial_forms(model_id: str, notebook_path: Path | None) -> dict[str, MimeBundle]:
    """Return every form but "summary" by name, for the widget `model_id`."""
    notebook = "its notebook"
    if notebook_path:
        notebook += f", then named {replace_surrogates(notebook_path.name)}"
    hint = f"For its record, run %load_ext wad_magic and then %wad status in {notebook}."
    saved_text = (
        "🔥 A run was on when this was saved. While its kernel lives, the banner comes back here "
        f"and Kernel > Interrupt pauses it.\n{hint}"
    )
    widget_reference = {"model_id": model_id, "version_major": 2, "version_minor": 0}
    return {
        "line": {"text/plain": "🔥 The banner moved to another cell. %wad status shows it again."},
        "gone": {"text/plain": f"🔥 The kernel has restarted or shut down. {hint}"},
        "saved": {"text/plain": saved_text},
        "live": {_WIDGET_MIME_TYPE: widget_reference, "text/plain": saved_text},
    }


def build_summary_form(
    headline: str, last_reply: str, details: str, report_path: str, report_url: str
) -> MimeBundle:
    """Return the "summary" form. `last_reply` is Markdown, and only `headline` is required."""
    html_parts = [f"<p><b>🔥 {escape(headline)}</b></p>", markup.render_markdown(last_reply)]
    lines = [f"🔥 {headline}", last_reply, details]
    if details:
        html_parts.append(markup.render_plain_text(details))
    if report_path:
        report_name = escape(Path(report_path).name)
        html_parts.append(f'<p>Report: <a href="{report_url}">{report_name}</a></p>')
        lines.append(f"Report: {report_path}")
    return {
        "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html_parts)}</div>',
        "text/plain": "\n".join(filter(None, lines)),
    }
