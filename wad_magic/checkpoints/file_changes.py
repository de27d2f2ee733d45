"""Who changed which files, for `%wad turns`, `%wad diff` and the report."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from pathlib import Path

from wad_magic.checkpoints.turns import Turn, TurnHistory, TurnSelector
from wad_magic.files.diff import format_diff
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.journal.events import POSSIBLE_AGENT_AUTHORS, Author
from wad_magic.storage.history import (
    FileChange,
    find_repository,
    is_directory,
    is_same_content,
    list_parents,
)

type ChangeSequence = list[FileChange]
"""Consecutive changes to one path."""

_OTHER_AUTHORS: tuple[Author, ...] = ("user", "other")
_AUTHOR_DESCRIPTIONS: dict[Author, str] = {
    "agent": "the agent",
    "job": "a job of the agent's",
    "other": "another notebook's run",
    "undo": "undo",
    "unknown": "an unknown author",
    "user": "you",
}
_MAX_LINE_DIFF_COUNT = 200  # Further files are listed without their changed lines.


class FileChangeReader:
    """Reads the changes of the run in `turns` from the file history, sorted by path."""

    def __init__(
        self, snapshotter: FileSnapshotter, turns: TurnHistory, reports: Collection[str]
    ) -> None:
        self._snapshotter = snapshotter
        self._history = snapshotter.history
        self._turns = turns
        self._reports = reports

    def list_turn_changes(self, turn: Turn) -> list[ChangeSequence]:
        """Return the changes that the author of `turn` made in it."""
        if "files" not in turn.revisions_before or "files" not in turn.revisions_after:
            return []
        start = self._history.get_position(turn.revisions_before["files"])
        end = self._history.get_position(turn.revisions_after["files"])
        authors: list[Author] = ["user" if turn.author == "undo" else turn.author]
        if turn.author == "agent":
            authors.append("unknown")
        if turn.has_restored:
            authors.append("undo")
        return self._list_sequences(start, end, authors)

    def list_agent_changes(self, is_latest_run: bool) -> list[ChangeSequence]:
        """Return the run's changes by the agent or by an unknown author.

        The range ends at the agent's last work, so that a later undo does not empty the list.
        """
        start, end = self._get_run_range(is_latest_run)
        all_sequences = self._list_sequences(start, end, POSSIBLE_AGENT_AUTHORS, net_only=False)
        end_positions = [sequence[-1].position for sequence in all_sequences]
        if final_revision := self._turns.final_revisions.get("files"):
            end_positions.append(self._history.get_position(final_revision))
        work_end = max(end_positions, default=start)
        return [
            sequence
            for sequence in self._list_sequences(start, work_end, [*POSSIBLE_AGENT_AUTHORS, "undo"])
            if any(change.author in POSSIBLE_AGENT_AUTHORS for change in sequence)
        ]

    def list_other_changes(self) -> list[ChangeSequence]:
        """Return the changes by the user or by another notebook since the run began."""
        start, end = self._get_run_range(is_latest_run=True)
        return self._list_sequences(start, end, _OTHER_AUTHORS)

    def is_reverse_order(self, first: TurnSelector, second: TurnSelector) -> bool:
        """Return whether checkpoint `first` is later in the history than `second`."""
        return self._get_turn_position(first) > self._get_turn_position(second)

    def list_changes_between(
        self, first: TurnSelector, second: TurnSelector
    ) -> list[ChangeSequence]:
        """Return the changes that lead from `first` to `second`, inverted if `first` is later."""
        start = self._get_turn_position(first)
        end = self._get_turn_position(second)
        sequences = self._list_sequences(min(start, end), max(start, end), _AUTHOR_DESCRIPTIONS)
        if start <= end:
            return sequences
        return [_invert_sequence(sequence) for sequence in sequences]

    def format_diffs(self, sequences: list[ChangeSequence], is_reversed: bool) -> Iterator[str]:
        """Yield a diff of the net change of each of `sequences`, labelled with its authors."""
        for index, sequence in enumerate(sequences):
            authors = dict.fromkeys(_AUTHOR_DESCRIPTIONS[change.author] for change in sequence)
            label = " and ".join(authors)
            if is_reversed:
                label = f"going back over a change by {label}"
            includes_lines = index < _MAX_LINE_DIFF_COUNT
            change = compute_net_change(sequence)
            yield format_diff(self._snapshotter.chunk_store, change, label, includes_lines)

    def _get_turn_position(self, selector: TurnSelector) -> int:
        _, revisions = self._turns.get_checkpoint(selector)
        return self._history.get_position(revisions["files"])

    def _get_run_range(self, is_latest_run: bool) -> tuple[int, int]:
        """Return the run's first and last positions. The latest run extends to the present."""
        start = self._get_turn_position(0)
        if is_latest_run:
            return start, self._history.end_position
        return start, self._history.get_position(self._turns.latest_revisions["files"])

    def _list_sequences(
        self, start: int, end: int, authors: Collection[Author], net_only: bool = True
    ) -> list[ChangeSequence]:
        """Return the sequences of changes by `authors` between positions `start` and `end`.

        With `net_only`, a sequence that ends with the content that it began with is omitted.
        """
        sequences = []
        for _, changes in sorted(self._history.group_changes_by_path(start, end).items()):
            if not is_change_visible(
                changes[-1], self._snapshotter.working_directory, self._reports
            ):
                continue
            for is_selected, group in groupby(changes, lambda change: change.author in authors):
                if not is_selected:
                    continue
                sequence = list(group)
                if not (net_only and is_same_content(sequence[0].old, sequence[-1].new)):
                    sequences.append(sequence)
        leaf_paths = set(list_leaf_paths(sequence[0].path for sequence in sequences))
        return [
            sequence
            for sequence in sequences
            if sequence[0].path in leaf_paths or not _is_directory_added_or_removed(sequence)
        ]


def is_change_visible(change: FileChange, directory: Path, reports: Collection[str]) -> bool:
    """Return False for a change inside `.git`, and for our own write to one of `reports`."""
    is_agent_edit = change.author == "agent" and change.old is not None
    is_report_write = not is_agent_edit and f"{directory}/{change.path}" in reports
    return not (is_report_write or find_repository(change.path))


def list_leaf_paths(paths: Iterable[str]) -> list[str]:
    """Return `paths` sorted, without each directory that contains another of them."""
    unique_paths = set(paths)
    return sorted(unique_paths.difference(*map(list_parents, unique_paths)))


def compute_net_change(sequence: ChangeSequence) -> FileChange:
    """Return one change that has the effect of all those in `sequence`."""
    return sequence[0]._replace(new=sequence[-1].new)


def _invert_sequence(sequence: ChangeSequence) -> ChangeSequence:
    return [change._replace(old=change.new, new=change.old) for change in reversed(sequence)]


def _is_directory_added_or_removed(sequence: ChangeSequence) -> bool:
    old = sequence[0].old
    new = sequence[-1].new
    return is_directory(old or new) and not (old and new)
