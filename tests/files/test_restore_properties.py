"""Properties of `plan_file_restore` and `restore_files` on generated trees and on invalid plans."""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from wad_magic.files.copier import Copier
from wad_magic.files.restore import restore_files
from wad_magic.files.restore_plan import RestorePlan, plan_file_restore
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.settings import Wad
from wad_magic.storage.revert_policy import RevertPolicy

pytestmark = pytest.mark.slow

MAX_COPIED_BYTES = 1000
DIRECTORY_ENTRY = ("directory", b"")
CONTENT_PREFIXES = {"file": "", "database": "SQLite format 3\0", "large": "x" * MAX_COPIED_BYTES}

NAMES = st.sampled_from(["paper", "paper-journal", "paper-wal", "pap", "__pycache__"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
EDIT_KINDS = st.sampled_from(
    ["file", "file", "database", "large", "directory", "environment", "link", "removal"]
)
EDITS = st.lists(st.tuples(PATHS, EDIT_KINDS), max_size=4)
AUTHORS = st.sampled_from(["agent", "agent", "user", "unknown"])
STEPS = st.lists(st.tuples(AUTHORS, EDITS), max_size=4)
REQUESTERS = st.sampled_from(["user", "agent", "keep_best", "protection"])


@pytest.fixture(scope="module")
def copier():
    with contextlib.closing(Copier()) as copier:
        yield copier


class Tree:
    """A working directory with its history, and an outside directory that symlinks point to."""

    def __init__(self, root, copier):
        self.directory = root / "work"
        self.outside_directory = root / "outside"
        state_directory = root / "s/s/files"
        for directory in (self.directory, self.outside_directory, state_directory / "changes"):
            directory.mkdir(parents=True)
        (self.outside_directory / "paper").write_text("outside")
        limits = Wad(checkpoint_file_mb=MAX_COPIED_BYTES / 1e6)
        self.snapshotter = FileSnapshotter(state_directory, self.directory, limits, copier)
        self.history = self.snapshotter.history
        self.initial_position = None
        self.initial_entries = None
        self._serial_numbers = itertools.count()

    def apply_edits(self, edits):
        """Replace the path of each `(relative path, kind)` in `edits` with such an entry."""
        for relative_path, kind in edits:
            path = self.directory / relative_path
            text = f"content {next(self._serial_numbers)}"
            self._create_parents(relative_path)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            if kind == "directory":
                path.mkdir()
            elif kind == "environment":
                path.mkdir()
                (path / "pyvenv.cfg").write_text(text)
            elif kind == "link":
                path.symlink_to(self.outside_directory)
            elif kind in CONTENT_PREFIXES:
                path.write_text(CONTENT_PREFIXES[kind] + text)

    def take_snapshot(self, author):
        """Record every change as made by `author`, and return the position in the history."""
        list(
            self.snapshotter.take_snapshot(
                lambda paths: dict.fromkeys(paths, author), dict, is_thorough=True
            )
        )
        return self.history.end_position

    def read_entries(self):
        """Return `(type, content)` by relative path."""
        entries = {}
        for parent, directory_names, file_names in os.walk(self.directory):
            for name in (*directory_names, *file_names):
                path = Path(parent, name)
                relative_path = str(path.relative_to(self.directory))
                if path.is_symlink():
                    entries[relative_path] = ("link", bytes(path.readlink()))
                elif path.is_dir():
                    entries[relative_path] = DIRECTORY_ENTRY
                else:
                    entries[relative_path] = ("file", path.read_bytes())
        return entries

    def list_copied_versions(self):
        """Return `(path, version)` for each version in the history that has a copy."""
        return [
            (path, change.new)
            for path, changes in self.history.group_changes_by_path(
                0, self.history.end_position
            ).items()
            for change in changes
            if change.new and change.new.chunks is not None
        ]

    def restore_checked(self, plan, requester):
        """Apply `plan`, and return the entries before and after it.

        Assert that each entry that was replaced or removed is in `plan` and has a copy.
        """
        entries_before = self.read_entries()
        copies = {
            (path, b"".join(self.snapshotter.chunk_store.read_chunks(version.chunks)))
            for path, version in self.list_copied_versions()
        }
        planned_paths = set(plan.versions)
        restore_files(self.snapshotter, plan, requester)
        entries_after = self.read_entries()
        for path, entry in entries_before.items():
            is_cache_directory = path.endswith("__pycache__") and entry == DIRECTORY_ENTRY
            if entries_after.get(path) != entry and not is_cache_directory:
                _, content = entry
                assert path in planned_paths
                assert (path, content) in copies
        assert [path.read_text() for path in self.outside_directory.iterdir()] == ["outside"]
        return entries_before, entries_after

    def _create_parents(self, relative_path):
        for relative_parent in reversed(Path(relative_path).parents[:-1]):
            parent = self.directory / relative_parent
            if parent.is_symlink() or parent.is_file():
                parent.unlink()
            parent.mkdir(exist_ok=True)


@contextlib.contextmanager
def create_tree(copier, initial_edits, steps):
    """Yield a `Tree` with a snapshot after `initial_edits` and each `(author, edits)` step."""
    with tempfile.TemporaryDirectory() as root:
        tree = Tree(Path(root), copier)
        with contextlib.closing(tree.snapshotter):
            tree.apply_edits(initial_edits)
            tree.initial_position = tree.take_snapshot("user")
            tree.initial_entries = tree.read_entries()
            for author, edits in steps:
                tree.apply_edits(edits)
                tree.take_snapshot(author)
            yield tree


def filter_saved_entries(entries):
    """Return `entries` without caches and the contents of environments, which are never saved."""
    environments = tuple(path.removesuffix("pyvenv.cfg") for path in entries if "pyvenv" in path)
    return {
        path: entry
        for path, entry in entries.items()
        if "__pycache__" not in path and not path.startswith(environments)
    }


def exclude_cache_edits(edits):
    return [(path, kind) for path, kind in edits if "__pycache__" not in path]


@settings(max_examples=200)
@given(EDITS, STEPS, REQUESTERS)
@example([("paper/pap", "large")], [("agent", [("paper-journal", "directory")])], "user")
@example([("paper", "file")], [("agent", [("paper-wal", "file")])], "keep_best")
def test_undo_reverts_only_what_the_policy_permits(copier, initial_edits, steps, requester):
    with create_tree(copier, initial_edits, steps) as tree:
        plan = plan_file_restore(tree.snapshotter, tree.initial_position, RevertPolicy(requester))
        kept_authors = {"user"} if requester == "protection" else {"user", "unknown"}
        changes = tree.history.group_changes_by_path(
            tree.initial_position, tree.history.end_position
        )
        entries_before, entries_after = tree.restore_checked(plan, requester)
        for path, entry in filter_saved_entries(entries_before).items():
            if path not in changes or changes[path][-1].author in kept_authors:
                assert entries_after.get(path) == entry
        if plan.is_exact:
            assert filter_saved_entries(entries_after) == filter_saved_entries(tree.initial_entries)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(PATHS, st.sampled_from(["file", "database", "directory", "link"]))),
    st.lists(st.tuples(PATHS, st.sampled_from(["file", "directory", "link", "removal"]))),
)
def test_undo_is_exact_if_every_change_of_the_agents_has_a_copy(copier, initial_edits, edits):
    steps = [("agent", exclude_cache_edits(edits))]
    with create_tree(copier, exclude_cache_edits(initial_edits), steps) as tree:
        plan = plan_file_restore(tree.snapshotter, tree.initial_position, RevertPolicy("user"))
        _, entries_after = tree.restore_checked(plan, "user")
        assert entries_after == tree.initial_entries
        assert plan.is_exact


@settings(max_examples=200)
@given(EDITS, STEPS, EDITS, st.dictionaries(PATHS, st.integers(0, 50), max_size=5))
def test_an_arbitrary_plan_never_destroys_an_entry_without_a_copy(
    copier, initial_edits, steps, unsaved_edits, version_indexes
):
    with create_tree(copier, initial_edits, steps) as tree:
        versions = [None, *(version for _, version in tree.list_copied_versions())]
        tree.apply_edits(unsaved_edits)
        plan = RestorePlan(
            {path: versions[index % len(versions)] for path, index in version_indexes.items()}
        )
        tree.restore_checked(plan, "user_by_name")
