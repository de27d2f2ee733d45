"""Tab completion for commands and options."""

import re
from collections.abc import Iterable

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult

from wad_magic.settings import EFFORTS
from wad_magic.ui.commands.table import COMMANDS, START_COMMAND_NAME, list_subcommands
from wad_magic.ui.input_transformer import MAGIC_NAME_REGEX

_PARTIAL_COMMAND_PATTERN = re.compile(rf"\s*%%?{MAGIC_NAME_REGEX}\s+(.*?)(\S*)")
_SUGGESTED_MODELS = ("claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5")


def complete_command(context: CompletionContext) -> SimpleMatcherResult:
    """Return the completions of the word before the cursor, if that is on a `%wad` line."""
    match = _PARTIAL_COMMAND_PATTERN.fullmatch(context.text_until_cursor)
    if not match:
        return {"completions": []}
    preceding_text, prefix = match.groups()
    candidates = _list_candidates(preceding_text.lower().split())
    words = [candidate for candidate in candidates if candidate.startswith(prefix)]
    return {
        "completions": [SimpleCompletion(word, type="keyword") for word in words],
        "matched_fragment": prefix,
        "suppress": bool(words),
    }


def _list_candidates(preceding_words: list[str]) -> Iterable[str]:
    match preceding_words:
        case []:
            return {name.partition(" ")[0] or "until" for name in COMMANDS}
        case [*_, "--effort"]:
            return EFFORTS
        case [*_, "--model"]:
            return _SUGGESTED_MODELS
    if subcommands := list_subcommands(preceding_words[0]):
        return subcommands if len(preceding_words) == 1 else ()
    command = COMMANDS.get(preceding_words[0], COMMANDS[START_COMMAND_NAME])
    return [
        word
        for argument in command.arguments
        for word in argument.completions
        if word not in preceding_words
    ]
