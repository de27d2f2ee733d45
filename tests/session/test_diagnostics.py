"""Warnings, internal errors and the debug log."""

import io
import logging
import stat

import pytest

import wad_magic
from tests.support.waiting import wait_until
from wad_magic.journal import events as ev
from wad_magic.testing import bash, error, python, say
from wad_magic.util.loggers import get_logger

SECRET = "sk-ant-api03-Zq81LmWx72KpRt55VbNc09HdYe34UaSf"


def find_debug_log(state_home):
    [path] = state_home.glob("*/debug.log")
    return path


def fail_in_background(wad, message):
    async def raise_error():
        raise ValueError(message)

    wad.extension.console.session.run_thread.post_task(raise_error())
    wait_until(lambda: "internal error" in wad("status"))


def test_only_the_run_thread_may_emit_an_event(wad):
    with pytest.raises(RuntimeError, match="thread"):
        wad.extension.console.session.event_store.emit_event(ev.MessageQueued("From a cell"))


def test_a_failed_background_task_is_shown_with_the_path_of_the_log(wad, state_home):
    fail_in_background(wad, "Nothing awaits this")
    assert "Nothing awaits this" in wad("status")
    assert str(find_debug_log(state_home)) in wad.take_internal_errors()


def test_the_debug_log_has_the_traceback_without_secrets(wad, state_home):
    fail_in_background(wad, f"Rejected {SECRET}")
    wad.take_internal_errors()
    log_text = find_debug_log(state_home).read_text()
    assert "in raise_error" in log_text
    assert "ValueError: Rejected" in log_text
    assert SECRET not in log_text


def test_a_handler_of_the_user_gets_no_secret(wad):
    logger = logging.getLogger("wad_magic")
    handler = logging.StreamHandler(io.StringIO())
    logger.addHandler(handler)
    try:
        fail_in_background(wad, f"Rejected {SECRET}")
    finally:
        logger.removeHandler(handler)
    wad.take_internal_errors()
    assert "ValueError: Rejected" in handler.stream.getvalue()
    assert SECRET not in handler.stream.getvalue()


def test_logging_continues_redacted_after_dict_config(
    kernel, server, state_home, working_directory
):
    handlers = {"file": {"class": "logging.FileHandler", "filename": "own.log"}}
    configs = [
        {"version": 1},
        {"version": 1, "handlers": handlers, "loggers": {"wad_magic": {"handlers": ["file"]}}},
    ]
    kernel.run_checked("%wad say task\n%wad wait")
    for index, config in enumerate(configs):
        kernel.run_checked(f"import logging.config; logging.config.dictConfig({config!r})")
        server.script += [error(500, f"Failure {index} with {SECRET}"), say("Done.")]
        kernel.run_checked("%wad say task\n%wad wait")
        assert f"Failure {index}" in find_debug_log(state_home).read_text()
    own_log_text = (working_directory / "own.log").read_text()
    assert "Failure 1" in own_log_text
    assert SECRET not in own_log_text


def test_a_refused_notification_url_is_not_logged_to_the_cell(kernel):
    kernel.run_checked("import logging; logging.basicConfig()")
    result = kernel.run_cell("%wad 1 --notify slack://TOPSECRET123 task")
    assert "Apprise" in result.error + result.stderr
    assert "TOPSECRET123" not in result.stderr


def test_the_debug_log_is_private_and_bounded(wad, state_home):
    wad("rules")
    for index in range(300):
        get_logger("wad_magic.test").debug("%d %s", index, "word " * 3000)
    path = find_debug_log(state_home)
    log_files = sorted(path.parent.glob("debug.log*"))
    assert [file.name for file in log_files] == ["debug.log", "debug.log.1"]
    assert max(file.stat().st_size for file in log_files) <= 1_000_000
    assert {stat.S_IMODE(file.stat().st_mode) for file in log_files} == {0o600}
    assert ": 299 word" in path.read_text()


def test_the_debug_log_records_the_lifecycle_and_failed_requests(wad, server, state_home):
    server.script += [error(529), say("Done.")]
    wad.run_to_completion("say task")
    log_text = find_debug_log(state_home).read_text()
    assert "RunStarted" in log_text
    assert "HTTP 529" in log_text
    assert "RunEnded" in log_text
    assert wad_magic.status().state == "idle"


def test_our_log_records_never_reach_a_cell(kernel, server):
    server.script += [python("x = 1"), say("Done.")]
    kernel.run_checked("import logging; logging.basicConfig(level=logging.DEBUG)")
    result = kernel.run_cell("%wad say task\n%wad wait")
    assert "Answered" in result.stdout
    assert "wad_magic" not in result.stderr


def test_a_checkpoint_does_not_erase_another_warning(kernel, server):
    server.script += [python("x = 1"), say("Done."), bash("sleep 600")]
    kernel.run_checked("import sys; sys.executable = '/no/python'\n%wad 1 task")
    wait_until(lambda: len(server.requests) == 3)
    assert "No crash recovery" in kernel.run_checked("%wad status")
