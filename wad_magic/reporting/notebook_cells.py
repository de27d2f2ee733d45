"""Building the cells of the report, as notebook JSON.

These are plain dictionaries, because the constructors of `nbformat.v4` validate each cell, which
takes seconds for the report of a long run.
"""

import base64
from typing import Any

from wad_magic.util.text import replace_surrogates

Cell = dict[str, Any]


def create_html_cell(html: str, heading: str = "") -> Cell:
    """Return a Markdown cell that shows `html` literally, below the Markdown `heading`."""
    body = ""
    if html:
        # Keep it on one line, because Jupyter would resume parsing Markdown after a blank line.
        line = replace_surrogates(html).strip().replace("\r", "").replace("\n", "&#10;")
        line = line.replace("$", "&#36;")
        body = f'<div class="tex2jax_ignore mathjax_ignore">{line}</div>'
    return {"cell_type": "markdown", "source": f"{heading}\n\n{body}".strip()}


def create_image_cell(image: bytes, image_format: str, alt_text: str) -> Cell:
    """Return a Markdown cell that shows `image` as an attachment."""
    name = f"image.{image_format}"
    return {
        "cell_type": "markdown",
        "source": f"![{alt_text}](attachment:{name})",
        "attachments": {name: {f"image/{image_format}": base64.b64encode(image).decode()}},
    }


def create_code_cell(source: str, output: str = "", has_failed: bool = False) -> Cell:
    """Return a code cell, with `output` on stderr if `has_failed` and otherwise on stdout."""
    outputs = []
    if output not in ("", "(no output)"):
        stream_name = "stderr" if has_failed else "stdout"
        outputs.append({"output_type": "stream", "name": stream_name, "text": output})
    return {
        "cell_type": "code",
        "execution_count": None,
        "metadata": {"tags": ["failed"]} if has_failed else {},
        "source": source,
        "outputs": outputs,
    }
