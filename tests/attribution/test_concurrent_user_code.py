"""Changes by the user's cells, threads, tasks and widget callbacks during a run are the user's."""

import os

import pytest

from tests.support.undo import (
    BLOCKING_CODE,
    BLOCKING_COMMAND,
    REQUIRES_WRITE_RECORDING,
    read_files,
    read_texts,
    release_blocked_call,
    run_during_blocked_call,
    wait_for_blocked_call,
    wait_for_rollback,
)
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python, say

# A namespace this large is too expensive to snapshot unless user code is known to have run.
CREATE_LARGE_NAMESPACE = "score = 1; large = [str(n) for n in range(500_000)]"
CREATE_BUTTON = """
import ipywidgets
labels = []
button = ipywidgets.Button()
button.on_click(lambda _: labels.append(len(labels)))
"""
START_FILE_THREAD = """
import threading
go = threading.Event()
log = open('log', 'w')
def write_files():
    go.wait()
    print('mine', file=log, flush=True)
    open('new', 'w').close()
thread = threading.Thread(target=write_files)
thread.start()
"""
START_LABEL_THREADS = """
import queue, threading
labels = []
requests = queue.Queue()
def collect_labels():
    while requests.get():
        labels.append(len(labels))
        requests.task_done()
def serve_clicks():
    for _ in open('../clicks'):
        requests.put(1)
        requests.join()
        open('../done', 'w').close()
for target in (collect_labels, serve_clicks):
    threading.Thread(target=target, daemon=True).start()
"""
START_LABEL_TASK = """
async def collect_label():
    while not os.path.exists('../click'):
        await asyncio.sleep(0.02)
    labels.append(0)
    open('../done', 'w').close()
asyncio.ensure_future(collect_label());"""
START_ROW_TASK = """
import asyncio
rows = []
log = open('log', 'w')
go = asyncio.Event()
async def collect_row():
    await go.wait()
    rows.append(1)
    print('mine', file=log, flush=True)
task = asyncio.ensure_future(collect_row())
"""
WAIT_FOR_DONE_FLAG = "until [ -e ../done ]; do sleep 0.02; done"


def create_subshell(kernel):
    """Return the id of a new subshell of `kernel`. Skip the test if subshells are unsupported."""
    kernel.client.control_channel.send(kernel.client.session.msg("create_subshell_request"))
    reply = kernel.client.get_control_msg(timeout=30)["content"]
    if "subshell_id" not in reply:
        pytest.skip("this ipykernel has no subshells")
    return reply["subshell_id"]


def assert_rollback_kept_only_labels(kernel):
    assert kernel.evaluate_expression("labels") == [0]
    assert kernel.evaluate_expression("score") == 1
    assert kernel.evaluate_expression("'made' in globals()") is False


def test_undo_keeps_files_that_a_cell_writes_during_a_call(kernel, server, working_directory):
    server.script.append(bash(f"{BLOCK_UNTIL_GO}; echo agent > made"))
    kernel.run_checked("%wad say task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked(
        "open('named.csv', 'w').write('1'); open('un' + 'named.txt', 'w').write('2')"
    )
    kernel.run_checked("open('go', 'w')\n%wad wait")

    output = kernel.run_checked("%wad undo 0")
    assert sorted(read_files(working_directory))[-2:] == ["named.csv", "unnamed.txt"]
    assert "did not change them: go, named.csv, unnamed.txt" in output
    assert "Removed: began, made" in output


@REQUIRES_WRITE_RECORDING
def test_undo_keeps_a_cells_write_to_a_file_that_the_shell_only_reads(
    kernel, server, working_directory
):
    (working_directory / "features.csv").write_text("old")
    server.script.append(bash(f"exec 3< features.csv; {BLOCKING_COMMAND}; cat features.csv"))
    kernel.run_checked("from pathlib import Path; FEATURES = 'features.csv'\n%wad say task")
    wait_for_blocked_call(working_directory)
    kernel.run_checked("Path(FEATURES).write_text('mine'); Path('../go').touch()")

    assert "did not change them: features.csv" in kernel.run_checked("%wad wait\n%wad undo 0")
    assert read_texts(working_directory) == {"features.csv": "mine"}


@REQUIRES_WRITE_RECORDING
def test_undo_keeps_files_that_a_user_thread_writes_during_a_call(
    kernel, server, working_directory
):
    kernel.run_checked(START_FILE_THREAD)
    server.script.append(python("open('made', 'w').close(); go.set(); thread.join()"))

    output = kernel.run_checked("%wad say task\n%wad wait\n%wad undo 0")
    assert read_texts(working_directory) == {"log": "mine\n", "new": ""}
    assert "Uncertain who changed these, so kept: log\n" in output


@REQUIRES_WRITE_RECORDING
@pytest.mark.parametrize("uses_subshell", [False, True])
def test_a_rollback_keeps_a_variable_that_a_widget_changes_between_python_calls(
    kernel, server, working_directory, uses_subshell
):
    kernel.run_checked(CREATE_BUTTON + CREATE_LARGE_NAMESPACE)
    content = {
        "comm_id": kernel.evaluate_expression("button.model_id"),
        "data": {"method": "custom", "content": {"event": "click"}},
    }
    click_message = kernel.client.session.msg("comm_msg", content)
    if uses_subshell:
        click_message["header"]["subshell_id"] = create_subshell(kernel)
    server.script += [python("made = 1"), bash(BLOCKING_COMMAND)]
    server.script += [python("score = 0"), say("Worse.")]
    kernel.run_checked("%wad 1h --keep-best --maximize score task")
    wait_for_blocked_call(working_directory)
    kernel.client.shell_channel.send(click_message)
    wait_until(lambda: kernel.evaluate_expression("labels"))
    release_blocked_call(working_directory)

    wait_for_rollback(server)
    assert_rollback_kept_only_labels(kernel)


@REQUIRES_WRITE_RECORDING
@pytest.mark.parametrize(
    "blocking_call",
    [bash(BLOCKING_COMMAND), python(BLOCKING_CODE)],
    ids=["between_python_calls", "during_python_call"],
)
def test_a_rollback_keeps_a_variable_that_a_user_thread_changes(
    kernel, server, working_directory, blocking_call
):
    os.mkfifo(working_directory.parent / "clicks")
    kernel.run_checked(START_LABEL_THREADS + CREATE_LARGE_NAMESPACE)
    server.script += [python("made = 1"), blocking_call, python("score = 0"), say("Worse.")]
    kernel.run_checked("%wad 1h --keep-best --maximize score task")
    run_during_blocked_call(f"echo > ../clicks; {WAIT_FOR_DONE_FLAG}", working_directory)

    wait_for_rollback(server)
    assert_rollback_kept_only_labels(kernel)


@REQUIRES_WRITE_RECORDING
@pytest.mark.parametrize(
    ("user_code", "agent_code", "expected_labels"),
    [(START_LABEL_TASK, "made = 1", [0]), ("", START_LABEL_TASK, [])],
    ids=["user", "agent"],
)
def test_a_change_by_an_asyncio_task_is_attributed_to_the_creator_of_the_task(
    kernel, server, working_directory, user_code, agent_code, expected_labels
):
    kernel.run_checked(f"import asyncio, os; labels = []{user_code}")
    server.script += [python(agent_code), bash(BLOCKING_COMMAND), python("last = 1")]
    kernel.run_checked("%wad say task")
    run_during_blocked_call(f"touch ../click; {WAIT_FOR_DONE_FLAG}", working_directory)

    kernel.run_checked("%wad wait\n%wad undo 0")
    assert kernel.evaluate_expression("labels") == expected_labels


@REQUIRES_WRITE_RECORDING
def test_undo_keeps_the_changes_of_a_user_task_that_runs_while_the_agent_awaits(
    kernel, server, working_directory
):
    kernel.run_checked(START_ROW_TASK)
    server.script += [python("made = 1; go.set(); await task"), bash(BLOCKING_COMMAND)]
    kernel.run_checked("%wad say task")
    wait_for_blocked_call(working_directory)
    release_blocked_call(working_directory)

    kernel.run_checked("%wad wait\n%wad undo 0")
    assert kernel.evaluate_expression("rows") == [1]
    assert kernel.evaluate_expression("'made' in globals()") is False
    assert read_texts(working_directory) == {"log": "mine\n"}
