"""Formatting feed entries as HTML for the banner, and as text for terminals and logs."""

import textwrap
from html import escape

from wad_magic.journal.conversation import filter_blocks
from wad_magic.reporting.feed import CallEntry, FeedEntry, NoticeEntry, TextEntry
from wad_magic.util import markup
from wad_magic.util.text import get_first_line, strip_control_codes, truncate_middle

_MAX_RENDERED_LENGTH = 6000
_MAX_PLOT_COUNT = 3
# A successful call's output is collapsed if it reaches either of these.
_COLLAPSED_OUTPUT_LENGTH = 400
_COLLAPSED_NEWLINE_COUNT = 6


def format_entry_html(entry: FeedEntry) -> str:
    """Return `entry` as HTML, in which all text from the user, model and tools is escaped."""
    match entry:
        case TextEntry():
            classes = "wad-text wad-thinking" if entry.thinking else "wad-text"
            content = markup.render_markdown(truncate_middle(entry.text, _MAX_RENDERED_LENGTH))
            return f'<div class="{classes}">{content}</div>'
        case NoticeEntry():
            content = escape(truncate_middle(entry.text, _MAX_RENDERED_LENGTH))
            return f'<div class="wad-mark wad-mark-{entry.kind}">{content}</div>'
        case CallEntry():
            return _format_call_html(entry)


def format_entry_text(entry: FeedEntry, max_length: int) -> str:
    """Return `entry` as plain text, with each of its parts truncated to `max_length`."""
    match entry:
        case TextEntry():
            text = truncate_middle(entry.text, max_length)
        case NoticeEntry():
            prefix = "── You: " if entry.kind == "user" else "── "
            text = prefix + truncate_middle(entry.text, max_length)
        case CallEntry():
            parts = (format_call_text(entry, max_length), format_result_text(entry, max_length))
            text = "\n".join(filter(None, parts))
    return strip_control_codes(text)


def format_call_text(call: CallEntry, max_length: int) -> str:
    """Return the tool's name and input, without the result."""
    subject = truncate_middle(call.subject, max_length).replace("\n", "\n    ")
    return strip_control_codes(f"▶ {call.name}: {subject}".removesuffix(": "))


def format_result_text(call: CallEntry, max_length: int) -> str:
    """Return the indented result of `call`, or "" while it is running."""
    result = call.result
    if result is None:
        return ""
    text = truncate_middle(result.diff or call.output, max_length)
    if result.plots:
        text += "\n[plot]"
    prefix = "  ✗ " if result.failed else "  │ "
    return strip_control_codes(textwrap.indent(text.strip("\n"), prefix))


def _format_call_html(call: CallEntry) -> str:
    result = call.result
    has_failed = bool(result and result.failed)
    parts = [_format_header_html(call)]
    if call.language:
        parts.append(_format_code_html(call.subject, call.language))
    if result and result.diff:
        parts.append(_format_code_html(result.diff, "diff"))
    elif output := call.output:
        parts.append(_format_output_html(output, has_failed))
    if result:
        for image in filter_blocks(result.content, "image")[:_MAX_PLOT_COUNT]:
            source = image["source"]
            url = escape(f"data:{source['media_type']};base64,{source['data']}")
            parts.append(f'<img alt="A plot by the agent" src="{url}">')
    classes = "wad-call wad-failed" if has_failed else "wad-call"
    return f'<div class="{classes}">{"".join(parts)}</div>'


def _format_header_html(call: CallEntry) -> str:
    if call.result is None:
        status = "running"
    elif call.result.failed:
        status = f"failed · {call.result.seconds:.1f} s"
    else:
        status = f"{call.result.seconds:.1f} s"
    subject = "" if call.language else f"<code>{escape(get_first_line(call.subject))}</code>"
    return f"<header><b>{escape(call.name)}</b>{subject}<span>{status}</span></header>"


def _format_code_html(source: str, language: str) -> str:
    return markup.render_code(truncate_middle(source, _MAX_RENDERED_LENGTH), language)


def _format_output_html(output: str, has_failed: bool) -> str:
    is_short = (
        len(output) < _COLLAPSED_OUTPUT_LENGTH and output.count("\n") < _COLLAPSED_NEWLINE_COUNT
    )
    opening_tag = "<details open>" if has_failed or is_short else "<details>"
    content = markup.render_plain_text(truncate_middle(output, _MAX_RENDERED_LENGTH))
    return f"{opening_tag}<summary>Output</summary>{content}</details>"
