"""The definition of a secret: by its name and, if the name is inconclusive, by its value."""

import re
from enum import IntEnum
from functools import lru_cache

NAME_KEYWORD_REGEX = r"key|token|pass|pw|secret|credential|auth|pat(?![a-z])|webhook"
"""Matches a part of every secret's name, in lower case."""

_MAX_PLACEHOLDER_LENGTH = 300


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CERTAIN_WORD_PATTERN = re.compile(
    r"\w*(passw(or)?d|passphrase|(api|secret|access)keys?)"
    r"|secrets?|(db|auth|access|api)(pass|token)"
)
_SECRET_NOUNS = _parse_word_set("""
    key keys token pass pw pwd auth authorization pat credential credentials webhook
""")
# A name that starts with one of these words is a flag or a count.
_NON_SECRET_PREFIXES = _parse_word_set("has is use n num max min")
# Before the noun, these words make it a secret, as in AWS_KEY.
_SERVICE_WORDS = _parse_word_set("""
    access anthropic api auth aws azure bearer db encryption ftp gh github gitlab google hf kaggle
    mongo mysql openai pg postgres private redis signing slack smtp wandb
""")
# So do these, except before "key": CLIENT_KEY may be the name of a column.
_ACCOUNT_WORDS = _parse_word_set("admin app bot client mail root sql")
# Directly before the noun, these words make it a term of data processing, as in sort_key.
_DATA_QUALIFIERS = _parse_word_set("""
    batch blob bos bucket cache cls col column composite data eos feature field file foreign group
    hash id image index input join label layer lookup mask merge metric model next object obs
    order output pad page partition primary product public range routing row s sep shard sort
    special split stop target text unique unk
""")
# After the noun, these words name a property of the secret, as in password_length.
_METADATA_WORDS = _parse_word_set("""
    age at change changed col cols column columns count date dir endpoint env error expiry field
    file hash header id ids index label len length limit manager max method min mode name names
    num path pattern policy prefix prompt rate re regex required reset score set size strength
    time type url user username var version
""")
_PLACEHOLDER_PATTERN = re.compile(
    r"\$(?-i:[A-Z_]+|[a-z_]+)|\$[({].*|.*\{[\w.\[\]'\" ()]*\}.*|\{\{.*"
    r"|%\(?\w*\)?s|<[\w |/-]+>|\[\w+\]"
    r"|[\W_x]*|\[redacted by wad\]|none|null|nan|true|false|yes|no|str|string|object|bool|int\d*"
    r"|count|sum|mean|first|last|nunique|float\d*|category|"
    r"bytes|secretstr|any|string\[\w+\]|(optional|list)\[.*",
    re.IGNORECASE,
)
_PLAIN_WORD_PATTERN = re.compile(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|[\d.,+-]+")
# An identifier, a path, a file or host name, or several words.
_DATA_VALUE_PATTERN = re.compile(
    r"[A-Za-z]++(_[A-Za-z]++|_?\d{1,2}(?!\d))*|[~.]*/.*|.*\.[a-z]{2,7}|.*\s.*"
)
_ALPHANUMERIC_RUN_PATTERN = re.compile(r"[A-Za-z\d]{8,}")
_SEGMENT_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


class SecretLikelihood(IntEnum):
    """How likely a name is to hold a secret."""

    NONE = 0
    POSSIBLE = 1  # key, user_key
    LIKELY = 2  # token, MY_KEY
    CERTAIN = 3  # password_prod, WANDB_KEY, DB_PASS


@lru_cache(maxsize=10_000)
def classify_name(name: str) -> SecretLikelihood:
    """Classify `name` by its last secret noun, such as "key", and by the words around that."""
    words = [word.lower() for word in _WORD_PATTERN.findall(name)]
    noun_indexes = [
        index
        for index, word in enumerate(words)
        if word in _SECRET_NOUNS or _CERTAIN_WORD_PATTERN.fullmatch(word)
    ]
    if not noun_indexes or name == "PWD" or words[0] in _NON_SECRET_PREFIXES:
        return SecretLikelihood.NONE
    noun_index = noun_indexes[-1]
    noun = words[noun_index]
    preceding_words = words[:noun_index]
    following_words = set(words[noun_index + 1 :])
    if noun == "webhook":  # A webhook's URL is the secret itself.
        following_words.discard("url")
    if following_words & _METADATA_WORDS:
        return SecretLikelihood.NONE
    if any(_CERTAIN_WORD_PATTERN.fullmatch(words[index]) for index in noun_indexes):
        return SecretLikelihood.CERTAIN
    if preceding_words and preceding_words[-1] in _DATA_QUALIFIERS:
        return SecretLikelihood.NONE
    owner_words = _SERVICE_WORDS if noun.startswith("key") else _SERVICE_WORDS | _ACCOUNT_WORDS
    if owner_words.intersection(preceding_words) and noun not in ("auth", "credentials"):
        return SecretLikelihood.CERTAIN
    if noun in ("keys", "pat") or (noun in ("key", "pass", "pw") and not name.isupper()):
        return SecretLikelihood.POSSIBLE
    return SecretLikelihood.LIKELY


def is_secret(name: str, value: str) -> bool:
    """Return whether `value`, assigned to `name`, is a secret.

    The lower the secrecy of `name`, the more `value` must resemble a generated key.
    """
    secrecy = classify_name(name)
    if not secrecy or is_placeholder(value):
        return False
    if secrecy is SecretLikelihood.CERTAIN:
        return not value.startswith(("/", "~/", "./")) or is_random_string(value)
    if secrecy is SecretLikelihood.POSSIBLE:
        if len(value) < 20 or not is_random_string(value):
            return False
        # A separator indicates a path or a phrase, unless the value ends in base64 padding.
        return not re.search(r"[\s/.].*[^=]$", value)
    if len(value) < 8 or not value.isascii() or is_plain_word(value):
        return False
    if not _DATA_VALUE_PATTERN.fullmatch(value):
        return True
    return is_random_string(value) and bool(_ALPHANUMERIC_RUN_PATTERN.fullmatch(value))


def is_placeholder(text: str) -> bool:
    """Return whether `text` is a placeholder, a type's name or a tokenizer's special token."""
    return len(text) <= _MAX_PLACEHOLDER_LENGTH and bool(_PLACEHOLDER_PATTERN.fullmatch(text))


def is_plain_word(value: str) -> bool:
    """Return whether `value` is so short, or such a word or number, that any text may have it."""
    return len(value) < 6 or bool(_PLAIN_WORD_PATTERN.fullmatch(value))


def is_random_string(value: str) -> bool:
    """Return whether `value` alternates between cases and digits more often than words do."""
    runs = _ALPHANUMERIC_RUN_PATTERN.findall(value[:200])
    return any(len(_SEGMENT_PATTERN.findall(run)) > max(3, len(run) // 4) for run in runs)
