"""A directory that exceeds the scanner's file limit is skipped only while it does."""

from contextlib import closing

from wad_magic.files.copier import Copier
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.settings import Wad

MAX_FILE_COUNT = 20  # So few that the inotify queue never overflows, which would force a scan.


def take_snapshot(snapshotter):
    snapshotter.check_directory()
    list(snapshotter.take_snapshot(lambda paths: dict.fromkeys(paths, "agent"), dict, False))


def test_a_directory_is_saved_once_it_is_within_the_limit_again(tmp_path, working_directory):
    store_directory = tmp_path / "state/notebook/files"
    (store_directory / "changes").mkdir(parents=True)
    labels = working_directory / "data/labels"
    labels.parent.mkdir()
    labels.write_text("mine")
    extra_files = [labels.with_name(f"extra-{index}") for index in range(MAX_FILE_COUNT)]
    with closing(Copier()) as copier:
        snapshotter = FileSnapshotter(
            store_directory, working_directory, Wad(), copier, max_file_count=MAX_FILE_COUNT
        )
        take_snapshot(snapshotter)
        labels.write_text("changed")
        for path in extra_files:
            path.touch()
        (working_directory / "output").mkdir()  # A new directory causes a full scan.
        take_snapshot(snapshotter)
        assert snapshotter.list_unprotected_paths() == ["data"]

        for path in extra_files:
            path.unlink()
        take_snapshot(snapshotter)
        snapshotter.close()

    assert snapshotter.list_unprotected_paths() == []
    assert snapshotter.history.get_current_version("data/labels").size == len("changed")
