"""An input transformer that exempts `%wad` lines from IPython's own syntax.

Without it, a trailing `?` would open the help, and a trailing backslash would join the next line.
"""

import io
import re
import tokenize

MAGIC_NAMES = ("wad", "workallday")
MAGIC_NAME_REGEX = f"(?:{'|'.join(MAGIC_NAMES)})"
_LINE_MAGIC_PATTERN = re.compile(rf"([ \t]*)%{MAGIC_NAME_REGEX}[ \t\xa0]+(.*?)\s*", re.DOTALL)
_CELL_MAGIC_PATTERN = re.compile(rf"\s*%%{MAGIC_NAME_REGEX}(?=\s|$)([^\n]*)\n?(.*)", re.DOTALL)
_AWAIT_STATEMENT = "await get_ipython().meta['wad_magic'].wait_until_idle()\n"


def transform_magics(lines: list[str], may_await: bool) -> list[str]:
    """Return a cell's `lines` with each `%wad` magic replaced by the call that executes it.

    With `may_await`, `%wad wait` becomes an `await` in a cell that has no Python code.
    """
    cell = "".join(lines)
    if "%w" not in cell:
        return lines
    if match := _CELL_MAGIC_PATTERN.fullmatch(cell):
        command_text, body = match.groups()
        if not body.strip():
            return [_format_line_magic_call(command_text)]
        return [f"get_ipython().run_cell_magic('wad', {command_text!r}, {body!r})\n"]
    if cell.lstrip().startswith("%%"):
        return lines
    # An awaiting cell reacts differently to an interrupt, so it must not contain the user's code.
    has_only_magics = all(line.startswith(("%w", "#")) or not line.strip() for line in lines)
    transformed_lines: list[str] = []
    for line in lines:
        match = _LINE_MAGIC_PATTERN.fullmatch(line)
        if match and _ends_at_statement_boundary(transformed_lines):
            indentation, command_text = match.groups()
            if may_await and has_only_magics and command_text.lower() == "wait":
                line = _AWAIT_STATEMENT
            else:
                line = indentation + _format_line_magic_call(command_text)
        transformed_lines.append(line)
    return transformed_lines


def _format_line_magic_call(command_text: str) -> str:
    return f"get_ipython().run_line_magic('wad', {command_text!r})\n"


def _ends_at_statement_boundary(lines: list[str]) -> bool:
    """Return False if `lines` end inside a string or brackets."""
    source = "".join(line.lstrip() for line in lines if not line.lstrip().startswith(("%", "!")))
    try:
        for _ in tokenize.generate_tokens(io.StringIO(source).readline):
            pass
    except tokenize.TokenError:
        return False
    return True
