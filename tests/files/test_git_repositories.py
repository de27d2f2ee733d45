"""Undo restores a destroyed or damaged git repository, and never reverts an intact one."""

import os
import subprocess

import pytest

from tests.support.undo import reply_after, run_shell
from wad_magic.testing import bash

pytestmark = pytest.mark.slow

COMMIT_ALL = "git add -A; git -c user.name=a -c user.email=a commit -qm"


def list_commit_subjects(directory):
    return subprocess.check_output(["git", "log", "--format=%s"], cwd=directory, text=True).split()


@pytest.fixture
def reftable_repository(working_directory):
    """A repository in the working directory with reftable references and the commit `first`."""
    process = subprocess.run(["git", "init", "-q", "--ref-format=reftable"], cwd=working_directory)
    if process.returncode and not os.environ.get("CI"):
        pytest.skip("reftable needs git 2.45")
    assert process.returncode == 0
    run_shell(f"echo 1 > f; {COMMIT_ALL} first", working_directory)


@pytest.mark.parametrize(
    "destructive_command", ["rm -rf .git", "rm -rf .git; git init -q", "rm -rf .git/objects"]
)
def test_undo_restores_the_latest_state_of_a_destroyed_repository(
    wad, server, working_directory, destructive_command
):
    def commit_as_user():
        run_shell(f"echo 2 > f; {COMMIT_ALL} second", working_directory)

    run_shell(f"git init -q; echo 1 > f; {COMMIT_ALL} first", working_directory)
    server.script += [bash("true"), reply_after(commit_as_user, bash(destructive_command))]
    wad.run_to_completion("say task")

    assert "Restored: .git\n" in wad("undo 0")
    assert list_commit_subjects(working_directory) == ["second", "first"]
    run_shell("git fsck", working_directory)


@pytest.mark.parametrize("init_command", ["git init -q", "git init -q --ref-format=reftable"])
def test_undo_restores_a_destroyed_reftable_repository(
    wad, run_turns, working_directory, reftable_repository, init_command
):
    run_turns(f"rm -rf .git && {init_command} && {COMMIT_ALL} agents")

    assert "Restored: .git\n" in wad("undo 0")
    assert list_commit_subjects(working_directory) == ["first"]
    run_shell("git fsck", working_directory)


def test_undo_does_not_revert_an_intact_reftable_repository(
    wad, run_turns, working_directory, reftable_repository
):
    run_turns(f"echo 2 > f; {COMMIT_ALL} agents; git gc -q --prune=now")

    assert "Never rewound: .git" in wad("undo 0")
    assert list_commit_subjects(working_directory) == ["agents", "first"]


def test_undo_does_not_revert_an_intact_repository(wad, run_turns, working_directory):
    run_shell(f"git init -q; echo 1 > f; {COMMIT_ALL} first", working_directory)
    run_turns(f"echo 2 > f; {COMMIT_ALL} agents; git gc -q --prune=now")
    assert ".git" not in wad("diff")

    for command in ("undo 0", "undo 0 ."):
        assert "Never rewound: .git" in wad(command)
        assert list_commit_subjects(working_directory) == ["agents", "first"]
        assert (working_directory / "f").read_text() == "1\n"


@pytest.mark.parametrize(
    "damaging_command",
    ["find .git/objects -type f -size +9k -delete", "echo x > .git/index", "rm -rf .git/modules"],
)
def test_undo_repairs_a_damaged_repository_and_keeps_its_commits(
    wad, run_turns, working_directory, damaging_command
):
    run_shell(f"git init -q ../lib; cd ../lib; touch l; {COMMIT_ALL} lib", working_directory)
    add_submodule = "git -c protocol.file.allow=always submodule add ../lib"
    run_shell(
        f"git init -q; {add_submodule}; head -c 20000 /dev/urandom > large; {COMMIT_ALL} first",
        working_directory,
    )
    run_turns(f"touch new; {COMMIT_ALL} agents; {damaging_command}")

    assert "Restored: .git" in wad("undo 0")
    assert list_commit_subjects(working_directory) == ["agents", "first"]
    run_shell("git fsck && git status && git -C lib log", working_directory)

    wad("undo 0 .git")
    assert list_commit_subjects(working_directory) == ["first"]
