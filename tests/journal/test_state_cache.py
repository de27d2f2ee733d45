"""The state cache, which a compaction writes so that opening need not replay the whole journal."""

from contextlib import closing

import pytest

import wad_magic
from wad_magic.journal.event_store import EventStore
from wad_magic.testing import bash
from wad_magic.util.clock import Clock

pytestmark = pytest.mark.slow

CACHE_FILE_NAME = "snapshot"


def run_past_compaction(wad, server):
    """Complete a run that compacts its conversation, and return the status."""
    wad.settings.compact_at_tokens = 3000
    server.script += [bash(f"seq {1000 + i}").but(thinking="Hm") for i in range(5)]
    return wad.run_to_completion("1m --maximize 1 task")


def read_state(state_directory):
    with closing(EventStore(state_directory, Clock())) as event_store:
        return event_store.state


@pytest.fixture
def state_directory(wad, server, state_home):
    """The state directory of a closed notebook that has a state cache, and events after it."""
    wad("rule add First")
    run_past_compaction(wad, server)
    wad.extension.close()
    [cache_path] = state_home.glob(f"*/{CACHE_FILE_NAME}")
    return cache_path.parent


def test_reopening_after_a_compaction_restores_the_same_state(wad, server):
    expected_status = run_past_compaction(wad, server)
    wad.reload_extension()
    assert wad_magic.status() == expected_status
    wad.run_to_completion("say more")
    assert server.requests[-1].usage["cache_read_input_tokens"] > 1000


def test_full_replay_equals_the_state_from_the_cache(state_directory):
    journal_path = state_directory / "journal.jsonl"
    original_content = journal_path.read_bytes()
    # The cache covers this event, so only a full replay reads the modified rule.
    journal_path.write_bytes(original_content.replace(b'["First"]', b'["?????"]', 1))
    cached_state = read_state(state_directory)
    (state_directory / CACHE_FILE_NAME).unlink()
    assert read_state(state_directory).rules == ("?????",)

    journal_path.write_bytes(original_content)
    assert read_state(state_directory) == cached_state
    assert cached_state.run.cost.usd > 0


def test_invalid_state_cache_is_ignored(state_directory):
    expected_state = read_state(state_directory)
    cache_path = state_directory / CACHE_FILE_NAME
    content = cache_path.read_bytes()
    replacements = [(b'"usd"', b'"dollars"'), (b'"First"', b'"Other"'), (b"{", b"\0"), (b"\n", b"")]
    for old, new in replacements:
        assert old in content
        cache_path.write_bytes(content.replace(old, new))
        assert read_state(state_directory) == expected_state, old


def test_state_cache_is_ignored_without_its_journal(wad, state_directory):
    (state_directory / "journal.jsonl").unlink()
    wad.load_extension()
    assert wad("rules") == "No rules.\n"
