"""Undo restores the exact content, type and mode of each path."""

import subprocess

import pytest

from tests.support.undo import parse_redo_command, read_files, run_shell
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow

# Hooks, attributes, filters and ignore rules that would take effect if git stored the snapshots.
CREATE_GIT_CONFIGURATION = r"""
git init -q; git init -q nested; echo inner > nested/f
printf '#!/bin/sh\ntouch hook-ran' | tee .git/hooks/pre-commit >.git/hooks/post-index-change
chmod +x .git/hooks/*; git config --global filter.up.clean 'tr a-z A-Z'
echo '* text eol=lf ident filter=up' > .gitattributes; echo 'data/' > .gitignore
"""
CREATE_UNUSUAL_FILES = r"""
mkdir data; printf 'a\r\n$Id$\r\n' > data/crlf.csv; echo s > .env; chmod 600 .env
echo x > run.sh; chmod +x run.sh; ln -s data/crlf.csv link; echo odd > '-n *:
        é'; mkdir .GIT; touch .GIT/f; ln -s run.sh .gitmodules; echo raw > "$(printf '\377')"
"""


def test_undo_restores_exact_bytes_and_does_not_modify_the_git_repository(
    wad, run_turns, working_directory
):
    run_shell(CREATE_GIT_CONFIGURATION + CREATE_UNUSUAL_FILES, working_directory)
    files_before = read_files(working_directory)
    run_turns(
        "rm -r .GIT .gitmodules data link .env ./-n* nested/f $'\\377'; echo y > data;"
        " chmod -x run.sh; mkdir n; touch n/f"
    )
    files_after = read_files(working_directory)

    output = wad("undo 0")
    assert read_files(working_directory) == files_before
    assert not (working_directory / "n").exists()
    assert "data/crlf.csv" in output

    wad(parse_redo_command(output))
    assert read_files(working_directory) == files_after


def test_undo_restores_empty_directories_and_permissions(wad, server, working_directory):
    for name in ("filled", "removed/deep"):
        (working_directory / name).mkdir(parents=True)
    (working_directory / "key").touch(0o600)
    (working_directory / "removed").chmod(0o700)
    server.script.append(bash("touch filled/x; rm -r removed; mkdir -p new/deep; chmod 644 key"))
    wad.run_to_completion("say task")

    wad("undo 0")
    paths = sorted(
        str(path.relative_to(working_directory)) for path in working_directory.rglob("*")
    )
    assert paths[:-1] == ["filled", "key", "removed", "removed/deep"]
    assert "report" in paths[-1]
    assert (working_directory / "key").stat().st_mode & 0o777 == 0o600
    assert (working_directory / "removed").stat().st_mode & 0o777 == 0o700


def test_a_sqlite_suffix_alone_does_not_mark_a_path_as_a_database(
    wad, run_turns, working_directory
):
    wad.settings.checkpoint_file_mb = 0.001
    run_shell(
        "mkdir paper; seq 999 > paper/large; echo mine > paper/small; echo mine > notes",
        working_directory,
    )
    expected_files = read_files(working_directory)
    expected_inode = (working_directory / "notes").stat().st_ino
    run_turns("mkdir paper-journal; touch paper-journal/a notes-wal")

    assert "The files are as they were" in wad("undo 0")
    assert read_files(working_directory) == expected_files
    assert (working_directory / "notes").stat().st_ino == expected_inode


def test_undo_restores_writes_through_a_memory_map(wad, server, working_directory):
    wad.shell.run_cell("import numpy as np; m = np.memmap('m', 'u1', 'w+', shape=9)")
    for value in (1, 2, 3):
        # The sleep ages the change time, so that the snapshot does not reread the file as recent.
        server.script += [python(f"m[0] = {value}; import time; time.sleep(0.03)"), say("Done.")]
    wad.run_to_completion("1s task")

    wad("undo 2")
    assert (working_directory / "m").read_bytes()[0] == 2


def test_undo_restores_a_subdirectory_on_another_file_system(wad, run_turns, working_directory):
    mount_point = working_directory / "data"
    mount_point.mkdir()
    if subprocess.run(["sh", "-c", "mount -t tmpfs -o size=1m tmpfs data"]).returncode:
        pytest.skip("this user cannot mount")
    try:
        (mount_point / "x.csv").write_text("mine")
        run_turns("rm data/x.csv; touch made")
        wad("undo 0")
        assert list(read_files(working_directory)) == ["data/x.csv"]
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
