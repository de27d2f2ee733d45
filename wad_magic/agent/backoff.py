"""Detecting that the agent makes no progress, and computing the delay before its next request."""

import json
import re
from collections import deque
from typing import NamedTuple

from wad_magic.agent import prompts
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import extract_text, filter_blocks
from wad_magic.journal.run import Run

_OVERTIME_SECONDS = 15 * 60
MAX_DELAY_SECONDS = 240.0  # Less than the lifetime of the prompt cache.
_INITIAL_DELAY_SECONDS = 2.0
_MAX_DELAY_EXPONENT = 10
_UNDELAYED_REPEAT_COUNT = 2
_HISTORY_LENGTH = 4  # In steps or turns: enough to detect a short cycle such as A, B, A, B.
# Text that varies between equivalent results. A decimal number that is not a time does not
# match, since it may be a new measurement.
_VOLATILE_TEXT_PATTERN = re.compile(
    r"""0x[\da-f]+ | (?<![\w.])[\da-f][\da-f-]{6,}+(?!\w|\.\d) | tmp[\w./-]{6,}   # Ids.
    | (?:took|time|elapsed|duration|secs?|seconds|\bin)(?:\ \(s\))?\W{1,4}
        (?:array\(\[[\d.e,\s-]+|[\d.e-]+)
    | (?<![\d.])(?:
        [\d.]++(?:e[-+]\d+)?\s?(?:[nuµμm]?s|secs?|seconds?|min|minutes?|it/s|[kmg]i?b/s)\b
        | \d++:\d\d[\d:.]* | \d{10}\.\d+   # Times of day.
        | (?<!e[-+])\d++(?!\.\d|e[-+]\d)   # Counters.
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD_WITH_DIGIT_PATTERN = re.compile(r"\b[^\W\d]*+\d\w*")


def is_far_past_deadline(run: Run, now: float) -> bool:
    """Return whether the last turn has overrun so far that it is slowed and reported."""
    return now >= run.ends_at + _OVERTIME_SECONDS


class _CallHashes(NamedTuple):
    """Two hashes of a tool call and its result. They are equal for a call that failed."""

    normalized: int  # Ignores ids, times and counters.
    exact: int  # Includes them, since they may show progress to an agent that is polling.


class IdleDetector:
    """Counts consecutive idle turns and consecutive repeated steps."""

    def __init__(self) -> None:
        self.idle_turn_count = 0
        self.stuck_step_count = 0  # Repeated steps that failed, or in which no counter changed.
        self._repeated_step_count = 0
        self._recent_normalized_steps: deque[frozenset[int]] = deque(maxlen=_HISTORY_LENGTH)
        self._recent_exact_steps: deque[frozenset[int]] = deque(maxlen=_HISTORY_LENGTH)
        self._turn_hashes: set[int] = set()
        self._recent_working_turns: deque[set[int]] = deque(maxlen=_HISTORY_LENGTH)
        self._was_refused = False
        self._has_sent_corrective_prompt = False

    @property
    def turn_delay_seconds(self) -> float:
        return _compute_delay(self.idle_turn_count)

    @property
    def step_delay_seconds(self) -> float:
        return _compute_delay(self._repeated_step_count)

    def record_step(
        self, calls: list[tuple[ev.ContentBlock, ev.CallFinished]], was_refused: bool
    ) -> None:
        """Count the step as repeated if it has no `calls`, or the same ones as a recent step."""
        hashes = [_hash_call(call, result) for call, result in calls]
        normalized_step = frozenset(call_hashes.normalized for call_hashes in hashes)
        exact_step = frozenset(call_hashes.exact for call_hashes in hashes)
        is_repeated = not calls or normalized_step in self._recent_normalized_steps
        is_stuck = not calls or exact_step in self._recent_exact_steps
        self._repeated_step_count = self._repeated_step_count + 1 if is_repeated else 0
        self.stuck_step_count = self.stuck_step_count + 1 if is_stuck else 0
        self._recent_normalized_steps.append(normalized_step)
        self._recent_exact_steps.append(exact_step)
        self._turn_hashes |= normalized_step
        self._was_refused = was_refused
        self._has_sent_corrective_prompt = False

    def record_turn(self) -> None:
        """Count the turn as idle if all its calls also occurred in recent working turns."""
        if self._turn_hashes.difference(*self._recent_working_turns):
            self.idle_turn_count = 0
            self._recent_working_turns.append(self._turn_hashes)
        else:
            self.idle_turn_count += 1
        self._turn_hashes = set()
        self._repeated_step_count = 0
        self.stuck_step_count = 0
        self._recent_normalized_steps.clear()
        self._recent_exact_steps.clear()

    def reset_counts(self) -> None:
        """End the backoff, because the agent has new input or a job result."""
        self.idle_turn_count = 0
        self._repeated_step_count = 0
        self.stuck_step_count = 0

    def take_corrective_prompt(self, is_opening_turn: bool) -> str:
        """Return any prompt to change approach: at most one per step, regardless of retries."""
        if self._has_sent_corrective_prompt:
            return ""
        self._has_sent_corrective_prompt = True
        if not is_opening_turn:
            return prompts.REPETITION_PROMPT if self.step_delay_seconds else ""
        # Do not pressure the model into reversing a refusal.
        if not self.turn_delay_seconds or self._was_refused:
            return ""
        return prompts.IDLE_PROMPTS[self.idle_turn_count % len(prompts.IDLE_PROMPTS)]


def _compute_delay(repeat_count: int) -> float:
    """Return the exponential backoff in seconds after `repeat_count` consecutive repeats."""
    if repeat_count <= _UNDELAYED_REPEAT_COUNT:
        return 0.0
    exponent = min(repeat_count - _UNDELAYED_REPEAT_COUNT - 1, _MAX_DELAY_EXPONENT)
    return min(_INITIAL_DELAY_SECONDS * 2.0**exponent, MAX_DELAY_SECONDS)


def _hash_call(call: ev.ContentBlock, result: ev.CallFinished) -> _CallHashes:
    images = [image["source"]["data"] for image in filter_blocks(result.content, "image")]
    identity = (json.dumps([call["name"], call["input"]], sort_keys=True), *images)
    exact_text = extract_text(result.content)
    normalized_text = " ".join(_VOLATILE_TEXT_PATTERN.sub(" ", exact_text).split())
    if result.failed:
        normalized_text = _normalize_error(normalized_text)
        exact_text = normalized_text
    return _CallHashes(hash((identity, normalized_text)), hash((identity, exact_text)))


def _normalize_error(text: str) -> str:
    """Remove the words that contain a digit from the traceback, or from `text` if it has none."""
    output, separator, traceback = text.partition("Traceback")
    if not separator:
        return _WORD_WITH_DIGIT_PATTERN.sub("", text)
    return output + _WORD_WITH_DIGIT_PATTERN.sub("", traceback)
