"""The token usage of one request: the server's counts, or estimates where those are missing."""

from contextlib import suppress

from wad_magic.journal.conversation import list_image_sizes
from wad_magic.journal.events import Usage
from wad_magic.model.connection import EncodedRequest

_PROMPT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_HOUR_CACHE_FIELD = "ephemeral_1h_input_tokens"
# These three overestimate the cost, so that an estimate cannot let a run exceed its budget.
_BYTES_PER_TOKEN = 3
_TOKENS_PER_IMAGE = 4800
_TOKENS_PER_SECOND = 110
_MAX_OVERESTIMATE_FACTOR = 20  # No tokenizer needs this many times fewer tokens than estimated.
_MAX_TOKEN_COUNT = 10**8


class UsageMeter:
    """Merges the `usage` fields of a stream, which a gateway may have altered in any way."""

    def __init__(self) -> None:
        self.is_us_only = False
        self.character_count = 0  # The length of the reply so far.
        self._counts: dict[str, int] = {}

    def add_usage(self, usage: object) -> None:
        """Merge the valid counts in `usage`. A count of zero means "unchanged"."""
        if not isinstance(usage, dict):
            return
        if usage.get("inference_geo") == "us":
            self.is_us_only = True
        counts = self._counts | _parse_counts(usage) | _parse_counts(usage.get("cache_creation"))
        counts |= {name: count for name, count in self._counts.items() if not counts[name]}
        # A prompt count that falls by more than half also means "unchanged".
        if 2 * _sum_prompt_tokens(counts) < _sum_prompt_tokens(self._counts):
            counts = self._counts | {"output_tokens": counts.get("output_tokens", 0)}
        self._counts = counts

    def compute_usage(
        self, request: EncodedRequest, ttl: str, seconds: float, is_complete: bool
    ) -> tuple[Usage, bool]:
        """Return the usage of `request`, which took `seconds`, and whether it is an estimate."""
        reported_input, cache_read, cache_write = (
            self._counts.get(name, 0) for name in _PROMPT_FIELDS
        )
        input_tokens = reported_input
        max_plausible_estimate = _MAX_OVERESTIMATE_FACTOR * _sum_prompt_tokens(self._counts)
        if max_plausible_estimate < len(request.encoded_body):  # Cheaper than the estimate.
            estimate = _estimate_prompt_tokens(request)
            if max_plausible_estimate < estimate:
                input_tokens = estimate - cache_read - cache_write

        reported_output = self._counts.get("output_tokens", 0)
        output_tokens = reported_output
        received_tokens = self.character_count // _BYTES_PER_TOKEN
        if not is_complete or _MAX_OVERESTIMATE_FACTOR * reported_output < received_tokens:
            # The server also bills for thinking and tool input that never arrived.
            generated_tokens = min(int(seconds * _TOKENS_PER_SECOND), request.body["max_tokens"])
            output_tokens = max(reported_output, received_tokens, generated_tokens)

        default_write_1h = cache_write if ttl == "1h" else 0
        cache_write_1h = min(cache_write, self._counts.get(_HOUR_CACHE_FIELD, default_write_1h))
        is_estimate = (
            not is_complete or input_tokens != reported_input or output_tokens != reported_output
        )
        usage = Usage(input_tokens, output_tokens, cache_read, cache_write, cache_write_1h)
        return usage, is_estimate


def _parse_counts(usage: object) -> dict[str, int]:
    """Return the fields of `usage` whose values are plausible token counts."""
    if not isinstance(usage, dict):
        return {}
    counts = {}
    for name, value in usage.items():
        with suppress(TypeError, ValueError, OverflowError):  # The value is not a finite number.
            count = int(float(value))
            if 0 <= count < _MAX_TOKEN_COUNT:
                counts[name] = count
    return counts


def _sum_prompt_tokens(counts: dict[str, int]) -> int:
    return sum(counts.get(name, 0) for name in _PROMPT_FIELDS)


def _estimate_prompt_tokens(request: EncodedRequest) -> int:
    image_sizes = list_image_sizes(request.body["messages"])
    text_bytes = len(request.encoded_body) - sum(image_sizes)
    return text_bytes // _BYTES_PER_TOKEN + len(image_sizes) * _TOKENS_PER_IMAGE
