"""Reading the state of other processes from /proc. Any of them may exit at any time."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress


def read_thread_state(thread_id: int) -> str:
    """Return the state letter of a thread, such as "R", or "" if it has exited."""
    try:
        with open(f"/proc/{thread_id}/stat", "rb") as file:
            fields_after_name = file.read().rpartition(b")")[2].split()
    except OSError:
        return ""
    return fields_after_name[0].decode() if fields_after_name else ""


def read_link(link: str) -> str:
    """Return the target of `link`, or "" if it cannot be read."""
    try:
        return os.readlink(link)
    except OSError:
        return ""


def list_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def find_descriptor_links(paths: Collection[str], pids: Iterable[int]) -> dict[str, str]:
    """Return a link in /proc for each of `paths` that one of `pids` has open for writing."""
    links = {}
    requested_paths = set(paths)
    for pid in pids:
        with suppress(OSError):  # The process has exited, or belongs to another user.
            for name in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{name}"
                path = read_link(link)
                if path in requested_paths and os.lstat(link).st_mode & stat.S_IWUSR:
                    links[path] = link
    return links
