"""Rendering of untrusted text as HTML that runs no script and fetches no resource."""

from html import escape

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

_MARKDOWN_PARSER = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])
_CODE_FORMATTER: HtmlFormatter[str] = HtmlFormatter(nowrap=True)


def render_markdown(text: str) -> str:
    return str(_MARKDOWN_PARSER.render(text))


def render_plain_text(text: str) -> str:
    return f"<pre>{escape(text, quote=False)}</pre>"


def render_code(source: str, language: str) -> str:
    """Return `source` as HTML, highlighted by the Pygments lexer named `language`."""
    html = highlight(source, get_lexer_by_name(language), _CODE_FORMATTER)
    return f"<pre>{html.rstrip()}</pre>"
