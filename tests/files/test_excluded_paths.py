"""Paths that a snapshot does not copy are reported, and undo does not modify them."""

from tests.support.undo import read_files, run_shell


def test_undo_never_deletes_or_overwrites_a_file_without_a_copy(wad, run_turns, working_directory):
    wad.settings.checkpoint_file_mb = 0.001
    run_shell(
        "seq 999 > was-big; echo s > grows; echo s > blocked; mkdir env; touch env/pyvenv.cfg",
        working_directory,
    )
    output = run_turns(
        "echo s > was-big; seq 999 | tee grows > new-big; rm blocked;"
        " mkdir blocked; cp grows blocked; touch env/new"
    )
    assert "Not protected by undo" in output
    assert "was-big" in output

    files_before = read_files(working_directory)
    assert "in the way: blocked, blocked/grows, grows, new-big, was-big" in wad("undo 0")
    assert read_files(working_directory) == files_before


def test_a_snapshot_of_the_home_directory_excludes_its_hidden_entries(
    wad, run_turns, monkeypatch, working_directory
):
    monkeypatch.setenv("HOME", str(working_directory))
    run_shell("mkdir project .config; touch project/.env .config/a", working_directory)
    output = run_turns("rm -r project .config; touch .new")
    assert "the hidden files of your home directory" in output

    wad("undo 0")
    assert sorted(read_files(working_directory)) == [".new", "project/.env"]


def test_undo_reports_that_a_virtual_environment_has_no_copy(wad, run_turns, working_directory):
    run_shell("mkdir -p env pkg; touch env/pyvenv.cfg pkg/mine.py", working_directory)
    run_turns(
        "rm -r env; touch pkg/pyvenv.cfg; mkdir -p new/__pycache__; touch new/__pycache__/a.pyc"
    )

    output = wad("undo 0")
    assert "in the way: env\n" in output
    assert "as they were" not in output
    assert sorted(read_files(working_directory)) == ["pkg/mine.py"]


def test_a_symlink_that_leaves_the_working_directory_is_reported_as_unprotected(
    wad, working_directory, tmp_path
):
    (working_directory / "data").symlink_to(tmp_path)
    (working_directory / "inside").symlink_to(working_directory)
    assert "Not protected by undo (links to elsewhere): data\n" in wad("1s task")
