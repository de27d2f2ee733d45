"""The banner across page reloads and across kernel restarts, crashes and hangs."""

import contextlib
import re

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.browser import COUNTDOWN_PATTERN, ENDLESS_REPLY, wait_until_serving_page
from tests.support.crashes import CRASH_CODE
from tests.support.waiting import BLOCK_UNTIL_GO
from wad_magic.testing import bash, error, python, say

SESSION_CONTEXT = "window.jupyterapp.shell.currentWidget.sessionContext"
HEARTBEAT_TIMEOUT_MS = 20_000


def dismiss_restart_dialog(page):
    page.get_by_label("Kernel Restarting").get_by_role("button", name="Ok").click()


def advance_page_clock(page, milliseconds):
    """Add `milliseconds` to every later result of `Date.now()` in `page`."""
    page.evaluate(
        "offset => { const now = Date.now; Date.now = () => now() + offset; }", milliseconds
    )


def test_reload_shows_the_current_state_and_restart_stops_the_countdown(open_notebook, server):
    server.script += [bash("echo first step"), error(429, "Slow down", retry_after=600)]
    notebook = open_notebook("%wad 1 task")
    page = notebook.page
    retry_pattern = re.compile(r"Retrying in 0:\d\d:\d\d: HTTP 429: Slow down")
    expect(notebook.banner).to_contain_text(retry_pattern)
    notebook.save_notebook()
    page.reload()
    expect(notebook.banner.locator(".wad-feed")).to_contain_text("first step")
    expect(notebook.bar).to_contain_text("Retrying")

    page.evaluate(f"() => {SESSION_CONTEXT}.restartKernel()")
    expect(page.locator(".wad-bar, .wad-status")).to_have_count(0)
    expect(notebook.banner).to_have_count(0)
    assert "⏱" not in page.title()
    saved_json = notebook.save_notebook()
    assert "The kernel has restarted" in saved_json
    assert "widget-view" not in saved_json

    notebook.wait_for_kernel()
    assert "The kernel was restarted" in notebook.run_code("%load_ext wad_magic\n%wad status")
    notebook.run_all_cells()
    expect(page.get_by_text("This resumes the paused run")).to_be_visible()
    wait_until_serving_page(page, lambda: len(server.requests) > 2)
    assert server.requests[2].raw.count(b'task"') == 1


@pytest.mark.parametrize(
    ("app", "ends_while_closed"), [("lab/tree", False), ("lab/tree", True), ("notebooks", False)]
)
def test_reopened_page_saves_the_summary(
    open_notebook, server, working_directory, app, ends_while_closed
):
    server.script += [bash(BLOCK_UNTIL_GO), say("All **done**.")]
    notebook = open_notebook("%wad say go", app=app)
    expect(notebook.banner).to_contain_text("Running bash")
    notebook.save_notebook()
    with notebook.leave_page():
        if ends_while_closed:
            (working_directory / "go").touch()
            wait_until_serving_page(notebook.page, lambda: len(server.requests) == 2)
    if not ends_while_closed:
        expect(notebook.banner).to_contain_text("Running bash")
        (working_directory / "go").touch()
    expect(notebook.page.locator(".jp-RenderedHTML strong")).to_have_text("done")
    saved_json = notebook.save_notebook()
    assert "All **done**." in saved_json
    assert "widget-view" not in saved_json


def test_reload_during_a_python_call_restores_the_banner_and_a_copy_shows_text(
    open_notebook, shared_jupyter, server, working_directory
):
    server.script.append(python("import time; time.sleep(600)"))
    notebook = open_notebook("%wad 1 task")
    expect(notebook.banner).to_contain_text("Running python")
    copy_path = working_directory / "copy.ipynb"
    copy_path.write_text(notebook.save_notebook())
    notebook.page.reload()
    expect(notebook.banner).to_contain_text("Running python")
    notebook.click_button("Pause")
    expect(notebook.status_item).to_contain_text("paused")

    notebook.execute_command("docmanager:open", path=shared_jupyter.get_api_path(copy_path))
    expect(notebook.page.get_by_text("A run was on when this was saved")).to_be_visible()
    expect(notebook.page.get_by_text("model not found")).to_have_count(0)


def test_draft_survives_a_reload_and_shutdown_removes_the_controls(open_notebook, server):
    server.default = ENDLESS_REPLY
    notebook = open_notebook("%wad 1 task")
    page = notebook.page
    notebook.banner.get_by_label("Message the agent").fill("Half a")
    notebook.save_notebook()
    page.reload()
    expect(notebook.banner.get_by_label("Message the agent")).to_have_value("Half a")

    page.evaluate(f"{SESSION_CONTEXT}.shutdown()")
    expect(page.get_by_text("restarted or shut down")).to_be_visible(timeout=10_000)
    expect(page.get_by_role("button", name="Stop", exact=True)).to_have_count(0)


@pytest.mark.parametrize("is_page_closed", [False, True], ids=["open", "closed"])
def test_banner_returns_to_its_cell_after_a_crash(
    open_notebook, server, working_directory, is_page_closed
):
    server.script.append(bash(BLOCK_UNTIL_GO) + CRASH_CODE)
    server.default = ENDLESS_REPLY
    notebook = open_notebook("%wad 1 task")
    page = notebook.page
    expect(notebook.banner).to_contain_text("Running bash")
    notebook.save_notebook()
    with notebook.leave_page() if is_page_closed else contextlib.nullcontext():
        (working_directory / "go").touch()
        wait_until_serving_page(page, lambda: len(server.requests) == 2)
    if not is_page_closed:
        dismiss_restart_dialog(page)
    expect(notebook.banner).to_contain_text("Writing")
    expect(notebook.banner.locator(".wad-mark").last).to_have_text("Resumed")

    # The new banner must survive Jupyter's two-second timeout for loading the old widget.
    page.wait_for_timeout(2500)
    notebook.click_button("Stop")
    expect(page.locator(".jp-RenderedHTML")).to_contain_text("Stopped. Worked")
    assert "widget-view" not in notebook.save_notebook()


def test_crash_after_the_deadline_still_shows_the_summary(open_notebook, server, working_directory):
    server.script.append(bash(BLOCK_UNTIL_GO) + CRASH_CODE)
    notebook = open_notebook("%wad 3s task")
    expect(notebook.banner).to_contain_text("Time is up")
    (working_directory / "go").touch()
    dismiss_restart_dialog(notebook.page)
    expect(notebook.page.get_by_role("link", name=re.compile("wad-report"))).to_be_visible()


def test_banner_recovers_after_a_heartbeat_timeout(open_notebook, server):
    server.default = ENDLESS_REPLY
    notebook = open_notebook("%wad 1 task")
    page = notebook.page
    message_input = notebook.banner.get_by_label("Message the agent")
    expect(notebook.banner).to_contain_text("Writing")
    kernel_process = psutil.Process(int(notebook.run_code("import os; print(os.getpid())")))
    message_input.fill("Half a tho")
    kernel_process.suspend()
    try:
        notebook.save_notebook()  # The round trip lets a heartbeat in transit arrive first.
        advance_page_clock(page, HEARTBEAT_TIMEOUT_MS)
        expect(page.get_by_text("Not answering").first).to_be_visible()
        expect(page.locator(".wad button:visible")).to_have_count(0)
        assert "widget-view" not in notebook.save_notebook()
    finally:
        kernel_process.resume()
    expect(notebook.banner).to_contain_text("Writing")
    expect(notebook.bar).to_contain_text(COUNTDOWN_PATTERN)
    expect(message_input).to_have_value("Half a tho")
    notebook.click_button("Stop")
    expect(page.get_by_text("not sent: Half a tho")).to_be_visible()
