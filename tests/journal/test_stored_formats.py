"""State directories of every format open completely. The scripts in samples/ wrote them."""

import dataclasses
import hashlib
import json
import re
import shutil
import tarfile

import nbformat
import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.samples.common import SAMPLE_WORKING_DIRECTORY, describe_files
from tests.samples.write_sample import VARIABLES_EXPRESSION
from tests.support.environment import REPOSITORY_ROOT
from tests.support.reports import read_changes_section
from wad_magic.journal.migrations import upgrade_lines

SAMPLE_DIRECTORY = REPOSITORY_ROOT / "tests/samples"


@pytest.fixture
def state_directory(wad, state_home):
    """The state directory of the `wad` fixture, closed and without a journal."""
    wad("rules")
    wad.extension.close()
    [directory] = state_home.iterdir()
    (directory / "journal.jsonl").unlink()
    return directory


@pytest.fixture
def version():
    """The format of `sample`. A test overrides it with a parameter."""
    return 1


@pytest.fixture
def sample(version, state_directory, working_directory, tmp_path):
    """Install the sample's files, and return the outputs that its writer recorded."""
    extracted = tmp_path / "sample"
    with tarfile.open(SAMPLE_DIRECTORY / f"format-{version}.tar.gz") as archive:
        archive.extractall(extracted, filter="fully_trusted")
    shutil.copytree(extracted / "state", state_directory, dirs_exist_ok=True)
    shutil.copytree(extracted / "work", working_directory, dirs_exist_ok=True)

    def read_relocated_text(path):
        return path.read_text().replace(str(SAMPLE_WORKING_DIRECTORY), str(working_directory))

    journal_path = state_directory / "journal.jsonl"
    journal_path.write_text(read_relocated_text(journal_path))
    original_hash = hash_path(SAMPLE_WORKING_DIRECTORY)
    [store] = state_directory.glob(f"*-{original_hash}*")
    store.rename(store.with_name(store.name.replace(original_hash, hash_path(working_directory))))
    return json.loads(read_relocated_text(extracted / "shown.json"))


def hash_path(working_directory):
    """Return the hash in the name of the store of `working_directory`."""
    return hashlib.sha256(str(working_directory).encode()).hexdigest()[:12]


def remove_times(text):
    return re.sub(r"\d\d:\d\d:\d\d", "", text)


def get_status_as_json():
    return json.loads(json.dumps(dataclasses.asdict(wad_magic.status())))


def serialize_blocks(messages):
    """Return the content blocks of `messages` as JSON, ignoring thinking and cache markers."""
    blocks = (block for message in messages for block in message["content"])
    texts = (json.dumps(block | {"cache_control": 0}, sort_keys=True) for block in blocks)
    return [text for text in texts if '"thinking"' not in text]


def test_format_1_status_turns_and_log_are_unchanged(wad, sample):
    for _ in range(2):  # The first load upgrades the journal, and the second reads the result.
        wad.load_extension()
        assert get_status_as_json() == sample["status"]
        for command in ("turns", "turns --runs-ago 1"):
            output = wad(command).replace("calls  [notes.md]", "calls  [files changed]")
            output = output.replace(", rolled back", "")
            assert remove_times(output) == remove_times(sample[command])
        log = re.sub(r".*(/plots/|a new one took over).*\n", "", wad("log 50"))
        assert log == sample["log 50"]
        wad.extension.close()


def test_format_1_every_turn_can_be_undone(wad, sample, working_directory):
    wad.load_extension()
    for target, expected_files in sample["undo"].items():
        wad(f"undo {target} .")  # Undo in format 1 also reverted the user's changes.
        assert describe_files(working_directory) == expected_files, target


@pytest.mark.parametrize("version", [2, 3])
def test_turns_files_and_variables_are_restored(wad, sample, working_directory):
    wad.load_extension()
    assert get_status_as_json() == sample["status"]
    for row, expected_row in zip(wad_magic.turns(), sample["turns"], strict=True):
        assert row | {"started": ""} == expected_row | {"started": ""}  # It is in local time.
    for target, expected_files in sample["undo"].items():
        wad(f"undo {target}")
        assert describe_files(working_directory) == expected_files, target
        assert eval(VARIABLES_EXPRESSION, wad.shell.user_ns) == sample["variables"][target]
    wad("cells")
    assert "grid[0] = 7" in wad.shell.rl_next_input


def test_format_1_undo_keeps_the_users_changes(wad, sample, working_directory):
    wad.load_extension()
    wad("undo 4 .")
    wad("undo 0")
    assert (working_directory / "score").read_text() == "5\n"
    assert (working_directory / "notes.md").exists()


def test_format_1_undo_is_refused_if_the_checkpoints_were_deleted(wad, sample, state_directory):
    shutil.rmtree(next(state_directory.glob("*.git")))
    wad.load_extension()
    with pytest.raises(UsageError, match="is missing or corrupt"):
        wad("undo 0")
    assert "Nine." in wad("turns")


def test_format_1_report_has_the_plots_and_the_changes(wad, sample, working_directory):
    wad.load_extension()
    wad("report new")
    report_path = working_directory / "new.ipynb"
    report = nbformat.read(report_path, 4)
    nbformat.validate(report)
    assert "The sample task" in report.cells[0].source
    assert "dropped" in read_changes_section(report_path)
    outputs = [output for cell in report.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_conversation_is_a_prefix_of_the_next_request(wad, sample, server):
    wad.load_extension()
    wad.run_to_completion("say Go on")
    expected_prefix = serialize_blocks(sample["request"]["messages"])
    blocks = serialize_blocks(server.requests[0].body["messages"])
    assert blocks[: len(expected_prefix)] == expected_prefix


def test_failed_upgrade_does_not_modify_the_journal(wad, sample, state_directory):
    journal_path = state_directory / "journal.jsonl"
    damaged_content = journal_path.read_bytes().replace(b'"usd":', b'"usd"', 1)
    journal_path.write_bytes(damaged_content)
    wad.load_extension()
    with pytest.raises(UsageError, match="is damaged"):
        wad("turns")
    assert journal_path.read_bytes() == damaged_content
    assert not list(state_directory.glob("*.draft"))


def test_format_1_journal_opens_without_its_other_files(
    wad, state_directory, server, working_directory
):
    shutil.copy(SAMPLE_DIRECTORY / "journal-format-1.jsonl", state_directory / "journal.jsonl")
    wad.load_extension()
    status = wad_magic.status()
    assert status.state == "idle"
    assert status.rules == ("Keep it short",)
    assert status.best_score == 2.0
    assert "x = 2" in wad("log 50")

    wad(f"report {working_directory}/sample")
    nbformat.validate(nbformat.read(working_directory / "sample.ipynb", 4))
    wad.run_to_completion("say Go on")
    assert "The sample task" in server.requests[0].raw.decode()


def test_format_2_upgrade_parses_text_into_fields():
    timeout_content = [{"type": "text", "text": "output\n[Timed out after 1 s.]"}]
    events = [
        {
            "type": "Saved",
            "number": 1,
            "author": "agent",
            "parts": {},
            "variables": ["a: 1 → 2", "…"],
        },
        {"type": "CallFinished", "id": "a", "content": timeout_content, "failed": True},
        {
            "type": "JobQueued",
            "number": 1,
            "language": "python",
            "text": "# A trial of the proposed cells",
        },
        {
            "type": "JobEnded",
            "number": 1,
            "text": "Done.\nThe score is -1e-05",
            "failed": False,
            "seconds": 1,
        },
    ]
    lines = [json.dumps(event).encode() + b"\n" for event in events]
    truncated_line = b'{"type":"To'
    upgraded_lines = upgrade_lines(2, [*lines, truncated_line])
    saved, call_finished, job_queued, job_ended = map(json.loads, upgraded_lines)
    assert saved["variables"] == {"a": "1 → 2"}
    assert saved["has_more_variables"]
    assert call_finished["is_incomplete"]
    assert job_queued["is_trial"]
    assert job_ended["score"] == -1e-05
