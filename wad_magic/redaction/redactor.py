"""Collecting the user's secrets, and replacing them in text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from wad_magic.redaction.assignments import find_assigned_secrets, find_secret_names
from wad_magic.redaction.names import (
    SecretLikelihood,
    classify_name,
    is_plain_word,
    is_random_string,
    is_secret,
)
from wad_magic.redaction.patterns import Span, find_pattern_secrets
from wad_magic.redaction.sources import iterate_dict_items, read_environment_settings

REDACTION_MARKER = "[redacted by wad]"
# A data set may contain many passwords, and each known secret costs one pass over every text.
_MAX_INFERRED_SECRET_COUNT = 50
_MIN_SUBSTRING_SECRET_LENGTH = 12  # A shorter secret could be part of an ordinary word.
_MAX_DICT_ITEM_COUNT = 2000
_MAX_DICT_DEPTH = 3
_MAX_VALUE_DISTANCE = 60  # How far after a secret's name a plain word counts as its value.


class Redactor:
    """A callable that replaces the known and the recognizable secrets in a text."""

    def __init__(self, get_variables: Callable[[], Mapping[str, object]] = dict) -> None:
        # Other threads read these lists, so they are replaced and never modified in place.
        self.secrets: list[str] = []  # From the environment, `.env` files, variables and code.
        self._dict_secrets: list[str] = []
        self._output_secrets: list[str] = []
        self._get_variables = get_variables

    @property
    def known_secrets(self) -> list[str]:
        return list(dict.fromkeys([*self.secrets, *self._dict_secrets, *self._output_secrets]))

    @property
    def distinctive_secrets(self) -> list[str]:
        """The secrets that prevent a variable that contains one from being saved.

        Plain words and secrets seen only in output are excluded, because they may be data.
        """
        secrets = (*self.secrets, *self._dict_secrets)
        return [secret for secret in secrets if not is_plain_word(secret)]

    def __call__(self, text: str, asked: str = "") -> str:
        """Return `text` with each secret replaced by `REDACTION_MARKER`.

        `asked` is the code that printed `text`, which may show that a plain word is a password.
        """
        spans = _find_secrets(text)
        for span in spans:
            value = text[span.start : span.end]
            if self._should_remember_secret(span.name, value, self._output_secrets):
                self._output_secrets = [*self._output_secrets, value]
        for secret in self.known_secrets:
            if secret in text:
                spans += _find_known_secret(secret, text, asked)
        return _replace_spans(text, spans)

    def add_secret(self, secret: str) -> None:
        if secret and secret not in self.secrets:
            self.secrets = [*self.secrets, secret]

    def collect_secrets(self, directory: str) -> None:
        """Add the secrets in the environment, the `.env` files in `directory` and the variables.

        A secret stays known after its source is deleted.
        """
        for name, value in read_environment_settings(directory):
            if is_secret(name, value.strip()):
                self.add_secret(value.strip())
            elif "://" in value:
                self._add_secrets_at(value, find_pattern_secrets(value))
        self._collect_variable_secrets(self._get_variables())

    def collect_secrets_from_code(self, source: str) -> None:
        """Add the secrets that are literals in `source`."""
        self._add_secrets_at(source, _find_secrets(source))

    def is_secret(self, name: str, value: str) -> bool:
        """Return whether the variable `name` holds a secret.

        This is stricter than `names.is_secret`, because of uses such as `for token in words`.
        """
        if not is_secret(name, value):
            return False
        return classify_name(name) is SecretLikelihood.CERTAIN or is_random_string(value)

    def contains_key(self, text: str) -> bool:
        """Return whether `text` contains a secret that has a known format."""
        return any(find_pattern_secrets(text))

    def _collect_variable_secrets(self, variables: Mapping[str, object]) -> None:
        for name, value in variables.items():
            if type(value) is str and self.is_secret(name, value):
                self.add_secret(value.strip())
        newest_values_first = reversed([*variables.values()])
        dict_items = iterate_dict_items(newest_values_first, _MAX_DICT_DEPTH)
        for key, item in islice(dict_items, _MAX_DICT_ITEM_COUNT):
            if type(key) is type(item) is str and is_secret(key, item):
                secret = item.strip()
                if self._should_remember_secret(key, secret, self._dict_secrets):
                    self._dict_secrets = [*self._dict_secrets, secret]

    def _should_remember_secret(self, name: str, value: str, inferred_secrets: list[str]) -> bool:
        """Return whether `value`, found under `name`, should be added to `inferred_secrets`."""
        if classify_name(name) is not SecretLikelihood.CERTAIN or is_plain_word(value):
            return False
        if value.replace("_", "").replace(".", "").isalpha():  # It may be an identifier.
            return False
        if len(inferred_secrets) >= _MAX_INFERRED_SECRET_COUNT:
            return False
        return value not in inferred_secrets and value not in self.secrets

    def _add_secrets_at(self, text: str, spans: Iterable[Span]) -> None:
        for span in spans:
            self.add_secret(text[span.start : span.end])


def _find_secrets(text: str) -> list[Span]:
    """Return the spans of the secrets in `text` that are recognizable by name or by format."""
    return [*find_assigned_secrets(text), *find_pattern_secrets(text)]


def _find_known_secret(secret: str, text: str, source_code: str) -> Iterator[Span]:
    """Yield the span of each occurrence of `secret` in `text` that must be redacted."""
    if is_plain_word(secret):
        yield from _find_plain_secret(secret, text, source_code)
        return
    if len(secret) >= _MIN_SUBSTRING_SECRET_LENGTH:
        matches = re.finditer(re.escape(secret), text)
    else:
        matches = re.finditer(_build_whole_word_regex(secret), text, re.DOTALL)
    for match in matches:
        yield Span(*match.span())


def _find_plain_secret(secret: str, text: str, source_code: str) -> Iterator[Span]:
    """Yield the occurrences of the plain word `secret` whose context shows it to be the secret.

    That is after a secret's name, or alone on a line if `source_code` has a secret's name.
    """
    value_pattern = re.compile(
        rf"(?:\W{{1,{_MAX_VALUE_DISTANCE}}}?is)?[^\w\n]{{1,{_MAX_VALUE_DISTANCE}}}?"
        rf"({_build_whole_word_regex(secret)})"
    )
    for name_span in find_secret_names(text):
        match = value_pattern.match(text, name_span.end)
        if match and "," not in match[0] and name_span.name != secret:
            yield Span(*match.span(1))
    if any(
        classify_name(span.name) is SecretLikelihood.CERTAIN
        for span in find_secret_names(source_code)
    ):
        for match in re.finditer(rf"""(?m)^['"]?({re.escape(secret)})['"]?$""", text):
            yield Span(*match.span(1))


def _build_whole_word_regex(word: str) -> str:
    """Return a regex that matches `word` where no letter or digit is adjacent to it."""
    # The lookbehind follows the literal, so that `re` can search for the literal quickly.
    return rf"{re.escape(word)}(?<![^\W_].{{{len(word)}}})(?![^\W_])"


def _replace_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace `spans` in `text` with `REDACTION_MARKER`. Overlapping spans share one marker."""
    fragments = []
    position = 0
    for start, end, _ in sorted(spans):
        if start >= position:
            fragments += [text[position:start], REDACTION_MARKER]
        position = max(position, end)
    fragments.append(text[position:])
    return "".join(fragments)
