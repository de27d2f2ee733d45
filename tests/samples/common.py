"""What the sample writers share with each other and with the tests that read the samples.

It must work with the `wad_magic` of every commit that a writer runs in.
"""

import json
import shutil
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.environment import build_environment
from tests.support.kernel import Kernel
from wad_magic.testing import ScriptedServer

SAMPLE_ROOT = Path("/tmp/wad-sample")
SAMPLE_WORKING_DIRECTORY = SAMPLE_ROOT / "work"
ARCHIVED_DIRECTORY = SAMPLE_ROOT / "sample"
PLOT_CODE = "from PIL import Image; Image.new('RGB', (9, 9), 'red')"
EVALUATION_OPTIONS = """--maximize "int(open('score').read())" --check "test -s score" """


def describe_files(directory):
    """Return the mode and the content of each path under `directory`, excluding reports."""
    return {
        str(path.relative_to(directory)): [oct(path.lstat().st_mode), _read_content(path)]
        for path in sorted(directory.rglob("*"))
        if "wad-report" not in path.name
    }


def _read_content(path):
    """Return the target of a symbolic link, the text of a file, or False for a directory."""
    if path.is_symlink():
        return str(path.readlink())
    return path.read_text() if path.is_file() else False


def reset_sample_root():
    """Replace `SAMPLE_ROOT` with a working directory that has a score file and a link to it."""
    shutil.rmtree(SAMPLE_ROOT, ignore_errors=True)
    SAMPLE_WORKING_DIRECTORY.mkdir(parents=True)
    (SAMPLE_WORKING_DIRECTORY / "score").write_text("1\n")
    (SAMPLE_WORKING_DIRECTORY / "link").symlink_to("score")


@contextmanager
def start_sample_kernel():
    """Yield a kernel in `SAMPLE_WORKING_DIRECTORY`, and its scripted server."""
    with ScriptedServer() as server:
        environment = build_environment(SAMPLE_ROOT / "home") | server.environment
        environment["WAD_NAME"] = "test"
        with closing(Kernel(SAMPLE_WORKING_DIRECTORY, environment, is_cold=True)) as kernel:
            yield kernel, server


def find_state_directory():
    [directory] = SAMPLE_ROOT.glob("home/state/*")
    return directory


def copy_directories(ignore=None):
    """Copy the state and working directories for the archive. `ignore` filters the latter."""
    shutil.copytree(find_state_directory(), ARCHIVED_DIRECTORY / "state", symlinks=True)
    destination = ARCHIVED_DIRECTORY / "work"
    shutil.copytree(SAMPLE_WORKING_DIRECTORY, destination, symlinks=True, ignore=ignore)


def write_archive(archive_path, outputs):
    """Write the copied directories and the recorded `outputs` to `archive_path`."""
    (ARCHIVED_DIRECTORY / "shown.json").write_text(json.dumps(outputs, indent=1))
    with tarfile.open(archive_path, "w:gz") as archive:
        archive.add(ARCHIVED_DIRECTORY, ".")
