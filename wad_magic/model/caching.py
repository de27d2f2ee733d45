"""Prompt caching: the positions of the cache markers, and the lifetime of their entries."""

from typing import Any

from wad_magic.journal.conversation import Conversation, Message, create_text_block
from wad_magic.journal.events import Usage

# Costs are in multiples of the price of one input token.
_MISS_COST_PER_TOKEN = 1.25 - 0.1
_HOUR_PREMIUM_PER_TOKEN = 2.0 - 1.25
# About one cache miss. Without hysteresis, a tie would select "5m" again just before each gap.
_HYSTERESIS_COST = 150_000
_SHORT_TTL_SECONDS = 300
_LONG_TTL_SECONDS = 3600


class CacheTtlSelector:
    """Selects the cache lifetime that would have been cheaper so far.

    "1h" costs more for every new token. "5m" costs the whole context after a long tool call.
    """

    def __init__(self) -> None:
        self.ttl = "5m"
        self._hour_savings = 0.0
        self._last_request_time = 0.0
        self._context_tokens = 0

    def record_request(self, now: float) -> None:
        """Update `ttl` for a request that is sent at the time `now`."""
        if _SHORT_TTL_SECONDS < now - self._last_request_time < _LONG_TTL_SECONDS:
            self._hour_savings += self._context_tokens * _MISS_COST_PER_TOKEN
        self._last_request_time = now
        if self._hour_savings > 0:
            self.ttl = "1h"
        elif self._hour_savings < -_HYSTERESIS_COST:
            self.ttl = "5m"

    def record_usage(self, usage: Usage) -> None:
        """Account for the tokens that a request added to the cache."""
        new_tokens = max(0, usage.prompt - self._context_tokens)
        self._hour_savings -= new_tokens * _HOUR_PREMIUM_PER_TOKEN
        self._context_tokens = usage.prompt


def build_cached_prompt(
    conversation: Conversation, messages: list[Message], ttl: str
) -> dict[str, Any]:
    """Return the system prompt, the tools and `messages`, with cache markers on copied blocks."""
    cache_control = {"type": "ephemeral"}
    if ttl == "1h":
        cache_control["ttl"] = ttl
    marker = {"cache_control": cache_control}
    messages = list(messages)
    # The end of the previous request is marked too: the server looks back only 20 blocks for a hit.
    for index in (-1, -3):
        if len(messages) >= -index and messages[index]["role"] == "user":
            *earlier_blocks, last_block = messages[index]["content"]
            messages[index] = {"role": "user", "content": [*earlier_blocks, last_block | marker]}
    system = [create_text_block(conversation.system) | marker]
    return {"system": system, "tools": conversation.tools, "messages": messages}
