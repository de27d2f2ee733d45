"""Jupyter's rich outputs as text, for the agent's own displays and for notebooks that it reads."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

lazy from markdownify import markdownify

from wad_magic.util.text import get_first_line, strip_control_codes, truncate_middle

MimeBundle = Mapping[str, Any]
"""All representations of one output, by MIME type."""

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif")
_DEFAULT_REPR_PATTERN = re.compile(r"\s*(<[\w.<>]+( object)?( at 0x\w+)?>)?\s*")
_MAX_HTML_LENGTH = 300_000
_MAX_SAVED_OUTPUT_LENGTH = 1000


def is_informative(plain_text: str) -> bool:
    """Return whether `plain_text` is more than whitespace or a default `repr`."""
    return not _DEFAULT_REPR_PATTERN.fullmatch(plain_text)


def format_bundle(bundle: MimeBundle) -> str:
    """Return the most readable representation in `bundle` as text."""
    if markdown := join_lines(bundle.get("text/markdown", "")):
        return markdown
    plain_text = join_lines(bundle.get("text/plain", ""))
    if is_informative(plain_text):
        return plain_text
    html = join_lines(bundle.get("text/html", ""))
    if html and (markdown := _convert_html_to_markdown(html)):
        return markdown
    if latex := join_lines(bundle.get("text/latex", "")):
        return latex
    if "application/json" in bundle:
        return json.dumps(bundle["application/json"], default=repr, ensure_ascii=False)
    other_types = [mime_type for mime_type in bundle if mime_type != "text/plain"]
    if other_types:
        return f"[An output with no text in it: {', '.join(other_types)}]"
    return plain_text


def join_lines(text: object) -> str:
    """Return `text` as one string. A notebook file may store a string as a list of lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text)


def get_cell_source(cell: Mapping[str, Any]) -> str:
    """Return the source of `cell`, with long base64 data replaced by an ellipsis."""
    return re.sub(r"(?<=;base64,)[\w+/=]{100,}", "…", join_lines(cell["source"]))


def format_notebook_lines(cells: list[Any]) -> Iterator[str]:
    """Yield a heading, the source and the truncated output lines of each of `cells`."""
    for number, cell in enumerate(cells, 1):
        yield f"# %% Cell {number} [{cell['cell_type']}]"
        yield get_cell_source(cell)
        for output in cell.get("outputs", ()):
            text = _format_saved_output(output).strip("\n")
            for line in truncate_middle(text, _MAX_SAVED_OUTPUT_LENGTH).split("\n"):
                if line:
                    visible_text = line.rpartition("\r")[2]
                    yield f"#> {strip_control_codes(visible_text)}"


def _format_saved_output(output: Mapping[str, Any]) -> str:
    match output:
        case {"output_type": "error"}:
            return strip_control_codes(f"Failed: {output['ename']}: {output['evalue']}")
        case {"text": text}:
            return join_lines(text).replace("\r\n", "\n")
        case {"data": dict(bundle)} if any(key.startswith("image/") for key in bundle):
            caption = get_first_line(join_lines(bundle.get("text/plain", "")))
            return f"[An image] {caption}"
    return format_bundle(output.get("data", {}))


def _convert_html_to_markdown(html: str) -> str:
    # Remove scripts and styles before truncating, because they can be most of the HTML.
    html = re.sub(r"(?s)<(script|style)\b.*?(</\1>|$)", "", html)
    markdown = markdownify(
        html[:_MAX_HTML_LENGTH], strip=["img"], escape_underscores=False, escape_asterisks=False
    ).strip()
    if len(html) > _MAX_HTML_LENGTH:
        markdown += "\n[The rest is left out.]"
    return markdown
