"""A cache of the state, so that opening a long journal does not replay all of it.

The file is a checksum line followed by `[position, state]` as JSON. The checksum covers the source
of this package and the journal's bytes before `position`, so other code or another journal
invalidates the cache.
"""

import hashlib
from pathlib import Path

import msgspec

from wad_magic.journal.journal import Journal
from wad_magic.journal.state import State
from wad_magic.util.loggers import get_logger
from wad_magic.util.private_files import write_atomically

_logger = get_logger(__name__)

_CACHE_FILE_NAME = "snapshot"
_MAX_UNCACHED_BYTES = 5_000_000
_CHECKSUMMED_JOURNAL_BYTES = 1000
_PACKAGE_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def load_state(journal: Journal) -> State:
    """Return the state at the end of `journal`, and update the cache after a long replay."""
    position, state = _read_state_cache(journal) or (0, State())
    for event in journal.read_events(position):
        state.apply_event(event)
    if journal.size - position > _MAX_UNCACHED_BYTES:
        write_state_cache(journal, state)
    return state


def write_state_cache(journal: Journal, state: State) -> None:
    """Cache `state` as the state at the end of `journal`. A failure is only logged."""
    if journal.write_error:  # `state` includes events that are not in the file.
        return
    payload = msgspec.json.encode((journal.size, state))
    try:
        with write_atomically(journal.path.with_name(_CACHE_FILE_NAME)) as file:
            file.writelines([_compute_checksum(journal, journal.size, payload), b"\n", payload])
    except OSError:
        _logger.debug("Cannot write the state cache", exc_info=True)


def _read_state_cache(journal: Journal) -> tuple[int, State] | None:
    """Return the cached journal position and state, or None if there is no valid cache."""
    try:
        checksum, payload = journal.path.with_name(_CACHE_FILE_NAME).read_bytes().split(b"\n", 1)
        position, state = msgspec.json.decode(payload, type=tuple[int, State])
        if checksum == _compute_checksum(journal, position, payload):
            return position, state
    except FileNotFoundError:
        pass
    except OSError, ValueError:
        _logger.debug("Cannot read the state cache", exc_info=True)
    return None


def _compute_checksum(journal: Journal, position: int, payload: bytes) -> bytes:
    journal_tail = journal.read_bytes_before(position, _CHECKSUMMED_JOURNAL_BYTES)
    return hashlib.sha256(_PACKAGE_SOURCE + journal_tail + payload).hexdigest().encode()
