"""Applying a restore plan: either every part of it that passes verification, or nothing."""

from collections.abc import Mapping
from contextlib import ExitStack

from wad_magic.files.restore_plan import RestorePlan, keep_parent_directories
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.files.swapper import FileSwapper, PathChangedError, collect_parents
from wad_magic.files.verification import verify_copies
from wad_magic.storage.history import FileVersion, UndoRequester, list_parents
from wad_magic.util.file_signature import Signature


def restore_files(
    snapshotter: FileSnapshotter, plan: RestorePlan, requester: UndoRequester
) -> None:
    """Restore `plan.versions`, and move the paths that fail verification to `plan.blocked`.

    The versions are first written to a staging directory. Every later step can be rolled back.
    """
    paths = list(plan.versions)
    with ExitStack() as cleanup:
        cleanup.callback(snapshotter.invalidate_stat_cache, paths)
        swapper = FileSwapper(snapshotter, paths)
        swapper.create_staging_directories(cleanup)
        swapper.stage_versions(plan.versions)
        signatures = verify_copies(snapshotter, {*paths, *collect_parents(paths)})
        while True:
            _exclude_unverified_paths(plan, snapshotter, signatures)
            if not plan.versions:
                return
            try:
                with snapshotter.record_pending_undo(plan.versions), ExitStack() as rollback:
                    in_place_paths = find_in_place_paths(snapshotter, plan.versions)
                    swapper.swap_versions(plan.versions, signatures, in_place_paths, rollback)
                    history = snapshotter.history
                    history.append_change_set("undo", plan.versions, requester=requester)
                    rollback.pop_all()
                return
            except PathChangedError as error:  # The swap was rolled back. Retry without the path.
                del signatures[error.path]


def find_in_place_paths(
    snapshotter: FileSnapshotter, versions: Mapping[str, FileVersion | None]
) -> set[str]:
    """Return the files that keep their inode, so that a memory map shows the restored content."""
    paths = set()
    for path in snapshotter.list_mapped_paths():
        target = versions.get(path)
        current = snapshotter.history.get_current_version(path)
        if target and current and (target.mode, target.size) == (current.mode, current.size):
            paths.add(path)
    return paths


def _exclude_unverified_paths(
    plan: RestorePlan, snapshotter: FileSnapshotter, signatures: Mapping[str, Signature]
) -> None:
    for path in list(plan.versions):
        if not all(entry in signatures for entry in (path, *list_parents(path))):
            plan.exclude_path(path)
    keep_parent_directories(plan, snapshotter)
