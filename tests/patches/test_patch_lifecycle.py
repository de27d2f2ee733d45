"""When the patches are installed and removed, and that docs/patches.md lists exactly those."""

import re

from tests.support.environment import REPOSITORY_ROOT
from wad_magic.testing import bash, python

SETUP_CELL = f"""\
import os, sys
sys.path += [os.getcwd(), {str(REPOSITORY_ROOT)!r}]
import bokeh.io.saving, joblib, matplotlib.pyplot
from tests.patches import patch_scanner"""
SCAN_EXPRESSION = "patch_scanner.list_patched_targets()"
# A module is reloaded at the start of a Python call, when every patch is installed.
SCANNING_MODULE = f"from tests.patches import patch_scanner\ntargets = {SCAN_EXPRESSION}\n"
PLATFORM_DEPENDENT_TARGETS = {"os.fork"}


def read_documented_targets(*headings):
    """Return the targets in the manual's sections with `headings`, or in all of them.

    Like the scanner's, each name has only its last two components.
    """
    manual = (REPOSITORY_ROOT / "docs/patches.md").read_text()
    targets = set()
    for section in manual.split("\n## "):
        heading, _, body = section.partition("\n")
        if "| Target |" not in body or (headings and heading not in headings):
            continue
        for first_column in re.findall(r"^\| (`[^|]+)\|", body, re.MULTILINE):
            targets.update(re.findall(r"(\w+\.\w+)`", first_column))
    return targets - PLATFORM_DEPENDENT_TARGETS


def find_patched_targets(kernel, expression=SCAN_EXPRESSION):
    return set(kernel.evaluate_expression(expression)) - PLATFORM_DEPENDENT_TARGETS


def test_only_a_run_installs_patches_and_unloading_removes_them(start_kernel, server):
    kernel = start_kernel(load=False)
    kernel.run_checked(f"{SETUP_CELL}\n%pdb on")
    for command in ("%load_ext wad_magic", "%wad rules", "%wad rule add x", "%wad status"):
        kernel.run_checked(command)
        assert find_patched_targets(kernel) == set(), command

    kernel.run_checked("%wad say task\n%wad wait")
    run_targets = read_documented_targets("Threads, processes and databases", "Kernel messages")
    assert find_patched_targets(kernel) == run_targets

    server.script.append(python("pass"))
    kernel.run_checked("%wad say task\n%wad wait")
    call_targets = read_documented_targets("Shared worker pools", "Output and figures")
    assert find_patched_targets(kernel) == run_targets | call_targets

    kernel.run_checked("%unload_ext wad_magic")
    assert find_patched_targets(kernel) == set()


def test_manual_lists_exactly_the_patched_targets(kernel, server, working_directory):
    (working_directory / "scanning.py").write_text(SCANNING_MODULE)
    kernel.run_checked(f"{SETUP_CELL}\nimport scanning\n%pdb on")
    server.script += [bash("echo >> scanning.py"), python("pass")]
    kernel.run_checked("%wad say task\n%wad wait")
    assert find_patched_targets(kernel, "scanning.targets") == read_documented_targets()
