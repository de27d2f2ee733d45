"""The journal on disk: its permissions, and damaged or unwritable files."""

import json
import stat

import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python


@pytest.fixture
def journal_path(wad, state_home):
    """The journal of a closed notebook that has two rules."""
    wad("rule add First")
    wad("rule add Second")
    wad.extension.close()
    [path] = state_home.glob("*/journal.jsonl")
    return path


def test_state_files_are_accessible_to_the_owner_only(wad, server, working_directory, state_home):
    (working_directory / "data.txt").write_text("private")
    server.script.append(python("from PIL import Image; Image.new('RGB', (9, 9))"))
    wad.run_to_completion("say go")
    paths = [state_home, *state_home.rglob("*")]
    assert len(paths) > 10
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_truncated_last_line_loses_only_that_event(wad, journal_path):
    journal_path.write_bytes(journal_path.read_bytes()[:-9])
    wad.load_extension()
    wad("rule add Third")
    wad.reload_extension()
    assert wad_magic.status().rules == ("First", "Third")


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        pytest.param(b'"wad_journal":3', b'"wad_journal":4', "newer", id="newer_format"),
        pytest.param(b'["First"]', b"\0\xff", "damaged", id="invalid_event"),
        pytest.param(b"wad_journal", b"other", "damaged", id="invalid_header"),
        pytest.param(b"\n", b" ", "damaged", id="no_line_breaks"),
    ],
)
def test_unreadable_journal_is_reported_and_not_modified(
    wad, journal_path, capsys, old, new, expected_error
):
    content = journal_path.read_bytes().replace(old, new) + b"torn"
    journal_path.write_bytes(content)
    wad.load_extension()
    assert str(journal_path) in capsys.readouterr().err
    with pytest.raises(UsageError, match=expected_error):
        wad("4 task")
    assert journal_path.read_bytes() == content

    journal_path.unlink()
    assert wad("rules") == "No rules.\n"


def test_write_failure_is_reported_and_blocks_unrecorded_tool_calls(
    kernel, server, working_directory, state_home
):
    server.script.append(bash(f"touch ran # {'x' * 20_000}"))
    kernel.run_checked("%config Wad.checkpoints = False\nfrom resource import *")
    kernel.run_checked("setrlimit(RLIMIT_FSIZE, (15_000, RLIM_INFINITY))\n%wad 1 task")
    wait_until(lambda: "Cannot write the journal" in kernel.run_checked("%wad status"))
    [journal_path] = state_home.glob("*/journal.jsonl")
    assert not (working_directory / "ran").exists()

    kernel.run_checked("setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))")
    wait_until((working_directory / "ran").exists)
    kernel.run_checked("%wad off")
    events = [json.loads(line) for line in journal_path.read_bytes().splitlines()]
    assert "Replied" in [event.get("type") for event in events]
