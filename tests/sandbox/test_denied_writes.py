"""The sandbox denies the agent's writes outside the working directory."""

import os
from pathlib import Path

import pytest

from tests.support.reports import run_all_cells
from tests.support.sandbox import read_directory, requires_landlock
from tests.support.tool_calls import get_tool_results
from tests.support.waiting import BLOCK_UNTIL_GO
from wad_magic.testing import bash, call, python

IMPORTS = """\
import asyncio, multiprocessing as mp, os, shutil, sqlite3, subprocess, threading
from concurrent.futures import ThreadPoolExecutor"""
KERNEL_WRITES = [
    "open(path, 'w')",
    "os.remove(path)",
    "shutil.rmtree(directory)",
    "os.rename(path, 'here')",
    "os.chmod(path, 0)",
    "shutil.move(path, 'here')",
    "os.mkdir(directory + '/new')",
    "os.symlink(path, 'link'); open('link', 'a')",
    "os.unlink('existing', dir_fd=os.open(directory, os.O_RDONLY))",
    "sqlite3.connect(directory + '/new')",
    "import pandas; pandas.DataFrame([1]).to_csv(path)",
    "import numpy; numpy.save(path, 1)",
    "ThreadPoolExecutor().submit(os.remove, path).result()",
    "await asyncio.to_thread(os.remove, path)",
    "thread = threading.Thread(target=os.remove, args=[path]); thread.start(); thread.join()",
]
SUBPROCESS_WRITES = [
    "!rm {path}",
    "os.system('rm ' + path)",
    "subprocess.run(['rm', path])",
    "%%bash -s {path}\nrm $1",
    "subprocess.run(['/bin/rm', path], close_fds=False)",
    "os.waitpid(os.posix_spawnp('rm', ['rm', path], os.environ), 0)",
    "await (await asyncio.create_subprocess_exec('rm', path)).wait()",
    "with mp.get_context('fork').Pool(1) as pool: pool.apply(os.remove, [path])",
    "with mp.get_context('spawn').Pool(1) as pool: pool.apply(os.remove, [path])",
    "with mp.get_context('forkserver').Pool(1) as pool: pool.apply(os.remove, [path])",
    "import joblib; joblib.Parallel(2)([joblib.delayed(os.remove)(path)])",
]
REMOVE_STATE_IN_FORK = """\
if not (pid := os.fork()):
    os.execlp('rm', 'rm', '-rf', 'state')
os.waitpid(pid, 0)"""


@pytest.mark.parametrize(
    "statements",
    [KERNEL_WRITES, pytest.param(SUBPROCESS_WRITES, marks=requires_landlock)],
    ids=["kernel", "subprocess"],
)
def test_python_cannot_write_outside_the_working_directory(
    kernel, server, external_directory, statements
):
    kernel.run_checked(
        f"{IMPORTS}\ndirectory = '{external_directory}'\npath = directory + '/existing'"
    )
    server.script += map(python, statements)
    kernel.run_checked("%wad say task\n%wad wait")
    for statement, result in zip(statements, get_tool_results(server), strict=True):
        assert "You may write only in the working directory" in result, statement
    assert read_directory(external_directory) == {"existing": b"mine"}


@requires_landlock
def test_shell_and_check_are_confined_and_denials_are_reported(wad, server, external_directory):
    server.script.append(
        bash(
            f"cat {external_directory}/existing; rm -r {external_directory}; "
            f"(echo > {external_directory}/new) & wait"
        )
    )
    status = wad.run_to_completion(f'1s --check "touch {external_directory}/checked" task')
    assert server.requests[1].results[0].startswith("mine")
    assert status.check_passed is False
    assert read_directory(external_directory) == {"existing": b"mine"}
    summary_table = Path(status.report).read_text().partition("</table>")[0]
    for name in ("existing", "new", "checked"):
        assert f"{external_directory}/{name}" in summary_table


def test_external_database_is_read_only(wad, server, external_directory):
    connect = (
        f"import sqlite3; db = sqlite3.connect('{external_directory}/db', check_same_thread=False)"
    )
    wad.shell.run_cell(
        f"{connect}; db.executescript('create table t(a); insert into t values(7)');"
    )
    server.script += [
        python(f"{connect}; db.execute('select * from t').fetchall()"),
        python("db.execute('drop table t')"),
    ]
    wad.run_to_completion("say task")
    assert server.requests[1].results == ["[(7,)]"]
    assert "sandbox" in server.requests[2].results[0]
    wad.shell.user_ns["db"].execute("drop table t")  # The same connection is writable by the user.


@requires_landlock
def test_state_directory_is_read_only_inside_the_working_directory(
    wad, server, tmp_path, state_home
):
    if os.system("unshare --map-current-user --mount true"):
        pytest.skip("this user cannot create namespaces")
    wad.settings.folder = str(tmp_path / "home")
    server.script += [
        python("import os, shutil; shutil.rmtree('state')")
        + call("write", file_path="state/x", content=""),
        python(REMOVE_STATE_IN_FORK),
        bash("touch new; rm -rf state; touch state/x"),
    ]
    assert "can write" not in wad("say task") + wad("wait")
    assert "Read-only file system" in server.requests[3].results[0]
    assert (tmp_path / "home/new").exists()
    assert not (state_home / "x").exists()
    assert list(state_home.glob("*/journal.jsonl"))


@requires_landlock
@pytest.mark.slow
def test_report_replay_cannot_write_to_the_original_directory(wad, server, working_directory):
    wad.shell.run_cell(
        "import dataclasses, pathlib, polars\n"
        "cfg = dataclasses.make_dataclass('Config', ['out'], module='__main__')(pathlib.Path.cwd())"
    )
    server.script += [
        python("polars.DataFrame({'a': [1]}).write_csv(cfg.out / 'a.csv')"),
        bash("mktemp >/dev/null && touch made && ls"),
    ]
    report_path = wad.run_to_completion("say task").report
    (working_directory / "a.csv").write_text("corrected")
    *_, write_cell, shell_cell = run_all_cells(report_path, working_directory)
    assert (working_directory / "a.csv").read_text() == "corrected"
    assert "Permission denied" in str(write_cell.outputs)
    assert shell_cell.outputs[0].text == "made\n"


def test_pool_worker_that_is_respawned_between_calls_is_confined(
    kernel, server, working_directory, external_directory
):
    denied_path = external_directory / "late"
    submit_tasks = f"""{IMPORTS}
pool = mp.Pool(1, maxtasksperchild=1)
pool.apply_async(os.system, [{BLOCK_UNTIL_GO!r}])
task = pool.apply_async(os.mkdir, ['{denied_path}'], error_callback=lambda _: open('failed', 'w'))
"""
    server.script += [
        python(submit_tasks),
        bash("touch go; until [ -e failed ]; do sleep .05; done", timeout_s=30),
    ]
    kernel.run_checked("%wad say task\n%wad wait")
    assert (working_directory / "failed").exists()
    assert not denied_path.exists()
