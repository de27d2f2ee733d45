"""A simulated prompt cache, which computes the usage figures of replies."""

from typing import NamedTuple

from wad_magic.testing.script import Json
from wad_magic.testing.validation import Prefix

_LOOKBACK_BLOCK_COUNT = 20  # How far before a cache marker the API searches for a hit.
_TTL_SECONDS = {"5m": 300, "1h": 3600}


class _CacheEntry(NamedTuple):
    """A cached prefix, which expires `ttl` after its last use."""

    last_use_time: float
    ttl: str


class PromptCache:
    """The prefixes that the server has cached, by digest."""

    def __init__(self) -> None:
        self._entries: dict[bytes, _CacheEntry] = {}

    def record_request(self, chain: list[Prefix], now: float) -> Json:
        """Read and write the cache for the prompt whose prefixes are `chain`. Return its usage."""
        hit_index = self._find_hit_index(chain, now)
        hit = chain[hit_index]
        if hit_index:
            self._refresh_entry(hit.digest, now)
        written_token_counts = dict.fromkeys(_TTL_SECONDS, 0)
        cached_token_count = hit.token_count
        for prefix in chain:
            if not prefix.ttl:
                continue
            written_token_counts[prefix.ttl] += max(0, prefix.token_count - cached_token_count)
            cached_token_count = max(cached_token_count, prefix.token_count)
            if self._is_cached(prefix.digest, now):
                self._refresh_entry(prefix.digest, now)
            else:
                self._entries[prefix.digest] = _CacheEntry(now, prefix.ttl)
        return {
            "input_tokens": chain[-1].token_count - cached_token_count,
            "cache_read_input_tokens": hit.token_count,
            "cache_creation_input_tokens": sum(written_token_counts.values()),
            "cache_creation": {
                f"ephemeral_{ttl}_input_tokens": token_count
                for ttl, token_count in written_token_counts.items()
            },
        }

    def _find_hit_index(self, chain: list[Prefix], now: float) -> int:
        """Return the index of the longest cached prefix within a marker's lookback, or 0."""
        candidate_indexes: set[int] = set()
        for index, prefix in enumerate(chain):
            if prefix.ttl:
                candidate_indexes.update(range(max(0, index - _LOOKBACK_BLOCK_COUNT), index + 1))
        return max(
            (index for index in candidate_indexes if self._is_cached(chain[index].digest, now)),
            default=0,
        )

    def _is_cached(self, digest: bytes, now: float) -> bool:
        entry = self._entries.get(digest)
        return entry is not None and now - entry.last_use_time <= _TTL_SECONDS[entry.ttl]

    def _refresh_entry(self, digest: bytes, now: float) -> None:
        self._entries[digest] = _CacheEntry(now, self._entries[digest].ttl)
