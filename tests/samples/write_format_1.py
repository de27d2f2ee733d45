"""Write format-1.tar.gz: a state directory with every kind of event, and the writer's outputs.

It needs commit f8ac37b, the last that writes format 1. Copy tests/samples and tests/support into
a checkout of that commit, and run there:

    .ci/uv run python -m tests.samples.write_format_1 format-1.tar.gz
"""

import json
import sys

from tests.samples.common import (
    EVALUATION_OPTIONS,
    PLOT_CODE,
    SAMPLE_WORKING_DIRECTORY,
    copy_directories,
    describe_files,
    find_state_directory,
    reset_sample_root,
    start_sample_kernel,
    write_archive,
)
from tests.support.crashes import restart_after_crash
from tests.support.waiting import wait_until
from wad_magic.testing import bash, call, error, python, say


def execute_first_run(kernel, server):
    server.script += [bash("echo 5 > score; echo old > dropped"), say("Five.")]
    kernel.run_checked(f"%wad 3s {EVALUATION_OPTIONS} A forgotten task\n%wad wait\n%wad new")


def execute_second_run(kernel, server):
    """Execute a run with request failures, a pause, a compaction, a crash and an undo."""
    server.script += [
        python(PLOT_CODE).but(thinking="Hm."),
        error(400, "messages.1: bad"),
        bash("echo 9 > score; rm dropped link; rmdir empty; chmod 644 key"),
        say("Nine."),
        error(529),
        say("x" * 40_000) + call("write", file_path="src/a.py", content="a = 1\n"),
    ]
    kernel.run_checked(f"%wad 1h --budget 0.15 {EVALUATION_OPTIONS} The sample task\n%wad wait")
    (SAMPLE_WORKING_DIRECTORY / "notes.md").write_text("Written during the pause\n")
    server.script += [bash("echo 7 > score"), python("import os; os.kill(os.getpid(), 9)")]
    server.script += [call("work_mode_status"), say("Seven."), bash("touch began; sleep 600")]
    kernel.run_checked("%wad extend 1m --budget 5\n%wad compact the scores\n%wad wait")
    kernel.send_cell("%wad resume")
    restart_after_crash(kernel)
    wait_until((SAMPLE_WORKING_DIRECTORY / "began").exists)
    kernel.run_checked("%wad off\n%wad undo 1\n%wad report")
    server.script += [python(PLOT_CODE).but(thinking="Once more."), say("It was nine.")]
    kernel.run_checked("%wad say What was the best?\n%wad wait")


def assert_every_event_type_is_stored(kernel):
    lines = (find_state_directory() / "journal.jsonl").read_text().splitlines()[1:]
    stored_types = {json.loads(line)["type"] for line in lines}
    # This is the path of the module in commit f8ac37b.
    kernel.run_checked("from wad_magic.record.events import Event")
    defined_types = kernel.evaluate_expression("[cls.__name__ for cls in Event.__subclasses__()]")
    assert set(defined_types) <= stored_types


def main(archive_path):
    reset_sample_root()
    (SAMPLE_WORKING_DIRECTORY / "empty").mkdir()
    (SAMPLE_WORKING_DIRECTORY / "key").touch(0o600)
    with start_sample_kernel() as (kernel, server):
        kernel.run_checked("x = 2\n%wad rule add Keep it short\n%wad guide add Try a second way")
        execute_first_run(kernel, server)
        execute_second_run(kernel, server)
        outputs = {"status": vars(kernel.get_status()), "request": server.requests[-1].body}
        for command in ("turns", "turns --runs-ago 1", "log 50"):
            outputs[command] = kernel.run_checked(f"%wad {command}")
        copy_directories()
        assert_every_event_type_is_stored(kernel)
        outputs["undo"] = {}
        turn_count = len(outputs["turns"].splitlines())
        for target in (*range(turn_count), "best", "0 --runs-ago 1"):
            kernel.run_checked(f"%wad undo {target}")
            outputs["undo"][target] = describe_files(SAMPLE_WORKING_DIRECTORY)
    write_archive(archive_path, outputs)


if __name__ == "__main__":
    main(sys.argv[1])
