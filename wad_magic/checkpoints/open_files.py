"""The files that an undo would replace while they are open. An open handle keeps the old file."""

from collections.abc import Callable

import psutil

from wad_magic.attribution.process_tracker import list_open_files
from wad_magic.files.restore import find_in_place_paths
from wad_magic.files.restore_plan import RestorePlan, keep_parent_directories
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.util.formatting import format_list

_MAX_NAME_COUNT = 50


def exclude_open_files(
    plan: RestorePlan, snapshotter: FileSnapshotter, is_input: Callable[[str], bool]
) -> None:
    """Remove the files that the kernel has open for writing from `plan`.

    A file stays if it is restored in place, or if `is_input` says that the evaluation reads it.
    """
    writable_files = list_open_files([psutil.Process()], only_writable=True)
    in_place_paths = find_in_place_paths(snapshotter, plan.versions)
    for path in list(plan.versions):
        is_open = f"{snapshotter.working_directory}/{path}" in writable_files
        if is_open and path not in in_place_paths:
            related_paths = plan.databases.get(path, [path])
            if not any(map(is_input, related_paths)):
                plan.exclude_path(path)
    keep_parent_directories(plan, snapshotter)


def find_open_paths(plan: RestorePlan, snapshotter: FileSnapshotter) -> list[str]:
    """Return the paths that `plan` replaces while the kernel or a descendant has them open."""
    kernel = psutil.Process()
    open_files = list_open_files([kernel, *kernel.children(recursive=True)])
    directory = snapshotter.working_directory
    open_paths = {path for path in plan.versions if f"{directory}/{path}" in open_files}
    return sorted(open_paths - find_in_place_paths(snapshotter, plan.versions))


def describe_open_paths(paths: list[str]) -> str:
    """Return the warning that handles to `paths` become stale, or "" if there are no paths."""
    if not paths:
        return ""
    return (
        f"Open in this kernel or its processes: {format_list(paths, _MAX_NAME_COUNT)}. Close "
        "and reopen them after the undo, or restart the kernel. Until then they show the old "
        "contents, and what is written to them is lost."
    )
