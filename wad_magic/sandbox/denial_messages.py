"""Recognizing the sandbox's refusals in the error messages of other programs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wad_magic.sandbox.default_paths import find_repository_root
from wad_magic.sandbox.policy import WritePolicy

_DENIAL_PHRASES = ("permission denied", "read-only file system", "eacces", "sandbox refuses")
_GIT_MESSAGE_PATTERN = re.compile(r"(error|warning|fatal): (unable to|cannot) ")
_PROGRAM_PREFIX_PATTERN = re.compile(r"^\S*/s?bin/[\w.-]+: ")
_PATH_PATTERN = re.compile(
    r"""['"`\u2018]([^'"`\u2019\n]+)['"`\u2019]|((?<![\w.])[~.]*/[^\s:'"`()]+)"""
)
_MAX_LINE_LENGTH = 2000


def contains_denial(output: str) -> bool:
    """Return whether `output` reports a denied access, whether or not the sandbox caused it."""
    lowercase_output = output.lower()
    return any(phrase in lowercase_output for phrase in _DENIAL_PHRASES)


def find_denied_paths(policy: WritePolicy, output: str) -> Iterator[str]:
    """Yield each path that `output` reports as denied, and that only `policy` would deny."""
    if not contains_denial(output):
        return
    for line in filter(contains_denial, output.splitlines()):
        base_directory = Path(policy.working_directory)
        if _GIT_MESSAGE_PATTERN.match(line):  # git prints paths relative to the repository's root.
            base_directory = find_repository_root(base_directory)
        message = _PROGRAM_PREFIX_PATTERN.sub("", line[:_MAX_LINE_LENGTH])
        for quoted_text, bare_text in _PATH_PATTERN.findall(message):
            try:
                path = (base_directory / Path(quoted_text or bare_text).expanduser()).resolve()
            except OSError, ValueError, RuntimeError:
                continue  # The text is not a valid path.
            if not policy.permits_write(str(path)) and _has_file_permission(path):
                yield str(path)


def _has_file_permission(path: Path) -> bool:
    """Return whether this user may write to `path` or else to its nearest existing ancestor."""
    existing_path = next(candidate for candidate in (path, *path.parents) if candidate.exists())
    return os.access(existing_path, os.R_OK | os.W_OK)
