"""Finding secrets by their format, such as a vendor's key prefix or a password in a URL.

Every pattern has bounded backtracking, so the search takes linear time.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from wad_magic.redaction.names import is_placeholder

# Each pattern starts with a literal, which lets `re` skip through text quickly. The secret is the
# group "value", or the whole match if there is no such group.
_SECRET_PATTERNS = [
    re.compile(regex)
    for regex in (
        r"sk-(?<![\w-]sk-)(?:ant-[\w-]{8,}|(?=[\w-]{0,40}[A-Z\d])[\w-]{32,}|[A-Za-z0-9]{20,})",
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{30,}",
        r"glpat-[\w-]{20,}",
        r"hf_[A-Za-z0-9]{30,}",
        r"gsk_[A-Za-z0-9]{40,}",
        r"npm_[A-Za-z0-9]{36}",
        r"pypi-AgE[\w-]{50,}",
        r"dapi[\da-f]{32}",
        r"k_live_[A-Za-z0-9]{16,}",
        r"xox[abeprs]-[\w-]{10,}",
        r"A[KS]IA(?<!\w....)[0-9A-Z]{16}\b",
        r"AIza(?<![\w+/]....)[\w-]{35}",
        r"eyJ(?<![\w-]eyJ)[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
        # grep and diff put a prefix on each line; a truncated key has no END line.
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:(?:(?!-----BEGIN)[\s\S]){0,10000}?"
        r"-----END [A-Z ]{0,20}PRIVATE KEY-----|[\w\s+/=\\]*)",
        r"""://[^\s/:@"'<>,;|?#]{0,200}:(?!\d+[,;|?#])(?P<value>[^\s/"'<>]{1,200})(?=@)""",
        r"Bearer (?P<value>[\w.~+/=-]{20,})",
        r"""Authorization\W{1,6}Basic (?P<value>[\w+/=]{12,})""",
        r"hooks\.slack\.com/(?P<value>[\w/-]{20,})",
        r"/api/webhooks/\d+/(?P<value>[\w-]{20,})",
        r"://(?P<value>[\w-]{24,200})(?=@)",
        r"curl [^\n]{0,200}?(?:-u|--user) ['\"]?[^\s:]{1,100}:(?P<value>[^\s'\"]+)",
        r"mysql(?:dump)? [^\n]{0,200}?(?<= )-p['\"]?(?P<value>[^\s'\"]+)",
        r"wandb login (?P<value>\w{32,})",
        r"login \S{1,100}\s{1,20}password (?P<value>\S+)(?=[ \r]*(?:\n|\Z))",  # In .netrc.
        r"<password>(?P<value>[^<\s]{1,200})(?=</)",
        r"--notify[ =]+(?P<value>\S+)",
    )
]


class Span(NamedTuple):
    """The location of a secret, or of a secret's name, in a text."""

    start: int
    end: int
    name: str = ""  # Empty for a secret that was not found by its name.


def find_pattern_secrets(text: str) -> Iterator[Span]:
    """Yield the span of each secret in `text` that has a known format."""
    for pattern in _SECRET_PATTERNS:
        for match in pattern.finditer(text):
            group = match.lastgroup or 0
            if not is_placeholder(match[group]):
                yield Span(*match.span(group))
