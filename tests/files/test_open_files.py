"""Snapshots, undo and rollback while the kernel or a job has a file or a database open."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.undo import wait_for_rollback
from wad_magic.testing import bash, call, python, say

pytestmark = pytest.mark.slow

OPEN_DATABASE = """
import sqlite3; db = sqlite3.connect('r.db', isolation_level=None)
db.executescript('pragma journal_mode=wal; create table t(x)')
"""
INSERT_ROWS = "db.executemany('insert into t values (?)', zip(range(100)));"
PRINT_ROW_COUNT = (
    "import sqlite3; print(*sqlite3.connect('r.db').execute('select count(*) from t'))"
)


def query_row_count(directory):
    """Return the output of `PRINT_ROW_COUNT` from a separate process in `directory`."""
    return subprocess.check_output([sys.executable, "-c", PRINT_ROW_COUNT], cwd=directory)


def test_undo_lists_the_replaced_files_that_the_kernel_has_open(kernel, server):
    kernel.run_checked(
        "import logging, sqlite3; db = sqlite3.connect('a.db'); db.execute('create table t(x)')\n"
        "logging.basicConfig(filename='run.log'); logging.warning('mine'); f = open('same', 'w')"
    )
    server.script.append(python("db.execute('drop table t'); logging.warning('agent')"))
    kernel.run_checked("%wad say task\n%wad wait")
    assert "its processes: a.db, run.log. Close and reopen" in kernel.run_checked("%wad undo 0")


@pytest.mark.parametrize("is_closed_before_undo", [False, True])
def test_undo_restores_a_sqlite_database_with_its_write_ahead_log(
    kernel, server, is_closed_before_undo
):
    kernel.run_checked(
        "import sqlite3; db = sqlite3.connect('r.db', isolation_level=None)\n"
        "db.executescript('pragma journal_mode=wal; create table t(x); insert into t values (1)')"
    )
    server.script.append(python("db.execute('delete from t')"))
    kernel.run_checked("%wad say task\n%wad wait")

    if is_closed_before_undo:
        assert "%wad undo 0 r.db" in kernel.run_checked("db.close()\n%wad undo 0")
        kernel.run_checked("%wad undo 0 r.db")
    else:
        kernel.run_checked("%wad undo 0\ndb.close()")
    query = "sqlite3.connect('r.db').execute('select x from t').fetchall()"
    assert kernel.evaluate_expression(query) == [(1,)]


@pytest.mark.parametrize(
    "reply", [bash("true"), call("read", file_path="r.db")], ids=["snapshot", "read_tool"]
)
def test_an_open_sqlite_database_keeps_its_locks(kernel, server, working_directory, reply):
    kernel.run_checked(OPEN_DATABASE)
    server.script.append(reply)
    kernel.run_checked("%wad say task\n%wad wait")

    # If the kernel has lost its locks, this connection deletes the write-ahead log as it closes.
    query_row_count(working_directory)
    kernel.run_checked(INSERT_ROWS)
    os.kill(kernel.pid, signal.SIGKILL)
    with closing(sqlite3.connect(working_directory / "r.db")) as database:
        assert database.execute("select count(*) from t").fetchall() == [(100,)]


def test_an_open_duckdb_database_keeps_its_lock(kernel, server, working_directory):
    connect_code = "import duckdb; db = duckdb.connect('d.duckdb')"
    kernel.run_checked(f"{connect_code}; db.sql('create table t(x int)')")
    server.script.append(python("db.sql('insert into t values (1); checkpoint')"))
    kernel.run_checked("%wad say task\n%wad wait")

    second_writer = subprocess.run(
        [sys.executable, "-c", connect_code], cwd=working_directory, capture_output=True
    )
    assert b"Could not set lock" in second_writer.stderr


def test_a_rollback_does_not_replace_a_database_that_the_agent_only_read(
    kernel, server, working_directory
):
    kernel.run_checked(f"{OPEN_DATABASE}\n{INSERT_ROWS}\nscore = 1")
    server.script += [bash(f'python -c "{PRINT_ROW_COUNT}"') + python("score = 0"), say("Worse.")]
    kernel.run_checked("%wad 1h --keep-best --maximize score task")
    wait_for_rollback(server)

    kernel.run_checked(INSERT_ROWS)
    assert query_row_count(working_directory) == b"(200,)\n"


def test_the_users_open_files_stay_usable_after_a_rollback(kernel, server, working_directory):
    kernel.run_checked(f"{OPEN_DATABASE}\nlog = open('log', 'a', buffering=1); score = 1")
    server.script += [python(f"score = 0; print('agent', file=log); {INSERT_ROWS}"), say("Worse.")]
    kernel.run_checked("%wad 1h --keep-best --maximize score task")
    wait_for_rollback(server)

    kernel.run_checked(f"%wad off\nprint('mine', file=log); {INSERT_ROWS}")
    assert (working_directory / "log").read_text() == "agent\nmine\n"
    assert query_row_count(working_directory) == b"(200,)\n"


def test_a_rollback_reports_an_open_file_that_it_must_replace(wad, server):
    wad.shell.run_cell("log = open('log', 'a', buffering=1)")
    server.script += [python("print('agent', file=log)"), say("Worse.")]
    wad.run_to_completion("""1m --keep-best --minimize "len(open('log').read())" task""")

    assert "its processes: log. Close and reopen" in server.requests[2].text
    assert "its processes: log. Close and reopen" in wad("status")


def test_a_rollback_skips_a_file_that_a_job_is_still_writing(wad, server):
    wad.shell.run_cell("score = 1")
    server.script += [
        bash("exec > log; while :; do echo line; done", background=True),
        bash("until [ -s log ]; do :; done; touch made"),
        python("score = 0"),
        say("Worse."),
        call("jobs", action="kill", id=1),
    ]
    wad.run_to_completion("1m --keep-best --maximize score task")
    assert "apart from log. Files that changed: made" in server.requests[4].text
