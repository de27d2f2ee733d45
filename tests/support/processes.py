"""Queries of the process table."""

import psutil


def find_processes(text):
    """Return the processes whose command line contains `text`, excluding zombies."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "status"])
        if text in " ".join(process.info["cmdline"] or [])
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def list_descendants(pid):
    """Return the children of the process `pid`, recursively."""
    return psutil.Process(pid).children(recursive=True)
