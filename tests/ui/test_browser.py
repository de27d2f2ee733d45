"""The banner and its controls in JupyterLab and Notebook 7, under headless Chromium."""

import json
import re
from itertools import count

from playwright.sync_api import expect

from tests.support.browser import COUNTDOWN_PATTERN, ENDLESS_REPLY, wait_until_serving_page
from tests.support.free_text import SPECIAL_CHARACTERS_TEXT
from wad_magic.testing import bash, call, error, python, say

INJECTED_MARKUP = (
    "<img src=x onerror='window.hit=1'> ![a](http://127.0.0.1:9/a.png) [b](javascript:hit=1)"
)
MAX_FEED_ENTRY_COUNT = 60


def test_the_main_scenario(open_notebook, server):
    server.script += [
        say("Let me **look**.") + python("mean = df.a.mean()\ndf.plot();"),
        call("write", file_path="notes.md", content="The mean is 2\n"),
        say("Done."),
    ]
    notebook = open_notebook(
        "import pandas as pd\ndf = pd.DataFrame({'a': [1, 2, 3]})", "%wad 1 Plot it"
    )
    page = notebook.page
    banner = notebook.banner
    expect(banner.locator(".wad-feed img")).to_be_visible()
    expect(banner.locator(".wad-feed strong")).to_have_text("look")
    expect(banner.locator(".gi")).to_have_text("+The mean is 2")
    expect(banner.locator(".wad-mark-continuation").nth(2)).to_be_attached()
    for element in (banner.get_by_role("timer"), notebook.bar, notebook.status_item):
        expect(element).to_contain_text(COUNTDOWN_PATTERN)
    expect(page).to_have_title(re.compile("^⏱ 0:2"))
    banner.get_by_label("Add a rule").press_sequentially("No new columns")
    page.keyboard.press("Enter")
    wait_until_serving_page(page, lambda: "Remember:\n- No new columns" in server.requests[-1].text)
    notebook.run_code("%wad 2s")  # Move the deadline to two seconds from now.

    expect(page.get_by_role("link", name=re.compile("wad-report"))).to_be_visible()
    expect(page.locator(".wad-banner, .wad-bar, .wad-status")).to_have_count(0)
    assert "⏱" not in page.title()
    assert notebook.run_code("print(mean)") == "2.0\n"
    saved_json = notebook.save_notebook()
    assert "Reached its deadline" in saved_json
    assert "widget-view" not in saved_json


def test_notebook_7_shows_the_banner(open_notebook, server):
    server.default = ENDLESS_REPLY
    notebook = open_notebook("%wad 1 task", app="notebooks")
    expect(notebook.banner).to_contain_text("Writing")
    notebook.click_button("Stop")
    expect(notebook.page.get_by_text("Stopped. Worked")).to_be_visible()


def test_controls_work_while_the_agent_blocks_the_main_thread(open_notebook, server):
    server.default = python("print('spinning')\nwhile True: pass")
    notebook = open_notebook("kept = 7", "%wad rule add Old\n%wad 1 task")
    banner = notebook.banner
    timer = banner.get_by_role("timer")
    expect(banner).to_contain_text("Running python")
    expect(banner.locator(".wad-draft")).to_contain_text("spinning")
    expect(timer).not_to_have_text(timer.inner_text())
    notebook.click_button("+30 min")
    expect(timer).to_contain_text("0:59:")
    notebook.click_button("Delete rule 1")
    expect(banner.locator("li")).to_have_count(0)
    banner.get_by_label("Message the agent").fill("Stop spinning")
    notebook.click_button("Send")
    notebook.click_button("Pause")
    expect(notebook.status_item).to_contain_text("paused")

    notebook.page.keyboard.press("Enter")  # The focus has moved to Resume.
    wait_until_serving_page(notebook.page, lambda: b"Stop spinning" in server.requests[-1].raw)
    expect(banner).to_contain_text("Running python")
    notebook.bar.get_by_role("button", name="Stop").click()
    expect(notebook.bar).to_have_count(0)
    assert notebook.run_code("print(kept)") == "7\n"
    assert len(server.requests) == 2


def test_double_click_acts_once_and_an_error_clears_on_a_state_change(open_notebook, server):
    server.script.append(say("x" * 9000))
    server.default = ENDLESS_REPLY
    notebook = open_notebook("%wad rule add A\n%wad rule add B", "%wad 1 --budget 0.01 task")
    banner = notebook.banner
    banner.get_by_role("button", name="Raise the budget to $0.1").click()
    expect(banner).to_contain_text("Writing")

    # Commands execute in order, so a later extension proves that both clicks have been handled.
    banner.get_by_role("button", name="Delete rule 1").dblclick(delay=150)
    notebook.click_button("+30 min")
    expect(banner.get_by_role("timer")).to_contain_text("0:5")
    expect(banner.locator("li")).to_have_count(1)
    banner.get_by_role("button", name="Pause").dblclick(delay=150)
    notebook.click_button("+30 min")
    expect(banner.get_by_role("timer")).to_contain_text(re.compile(r"1:2\d:\d\d"))
    expect(banner.locator(".wad-primary:visible")).to_have_count(1)

    notebook.run_code("%env ANTHROPIC_BASE_URL=nonsense")
    notebook.click_button("Resume")
    expect(notebook.bar).to_contain_text("must start with http")
    notebook.run_code(f"%env ANTHROPIC_BASE_URL={server.url}\n%wad resume")
    expect(notebook.page.get_by_text("must start with http")).to_have_count(0)


def test_text_from_the_user_model_and_tools_is_escaped(open_notebook, server):
    server.script += [
        error(500, INJECTED_MARKUP),
        say(INJECTED_MARKUP)
        + python(f"print({INJECTED_MARKUP!r})")
        + call("read", file_path=INJECTED_MARKUP)
        + call(INJECTED_MARKUP),
    ]
    server.default = say(INJECTED_MARKUP * 3).but(breakage="pings")
    notebook = open_notebook(
        f"x = 1\n%wad rule add {SPECIAL_CHARACTERS_TEXT}", f"%wad 1 {INJECTED_MARKUP}"
    )
    expect(notebook.banner.locator("li span")).to_have_text(SPECIAL_CHARACTERS_TEXT)
    expect(notebook.banner.locator(".wad-draft")).to_contain_text(INJECTED_MARKUP)
    expect(notebook.banner.locator(".wad-feed :is(img, a)")).to_have_count(0)
    notebook.click_button("Stop")
    expect(notebook.banner).to_have_count(0)
    expect(notebook.page.locator(".jp-OutputArea :is(img, a[href^=javascript])")).to_have_count(0)
    assert notebook.page.evaluate("window.hit") is None


def test_long_run_bounds_the_feed_and_preserves_the_scroll_position(open_notebook, server):
    step_numbers = count()

    def reply_with_short_turns(request):
        if request.results:
            return say("Done.")
        return bash(f"echo step {next(step_numbers)}")

    def wait_for_feed_overflow():
        """Wait for enough new requests to replace every entry of the feed twice."""
        target_count = len(server.requests) + 2 * MAX_FEED_ENTRY_COUNT
        wait_until_serving_page(notebook.page, lambda: len(server.requests) > target_count)

    def scroll_feed_up():
        """Scroll with the mouse wheel, and return whether the feed stays away from its end."""
        feed.hover()
        notebook.page.mouse.wheel(0, -600)
        # For 700 ms after any gesture the feed is frozen regardless of its scroll position.
        notebook.page.wait_for_timeout(1000)
        return feed.evaluate("e => e.scrollHeight - e.clientHeight - e.scrollTop") >= 300

    server.script += [
        python("print('x' * 50_000_000)"),
        python("for n in range(300_000): print(n, end='\\r')"),
    ]
    server.default = reply_with_short_turns
    notebook = open_notebook("%config Wad.compact_at_tokens = 8000\n%wad 1 task")
    feed = notebook.banner.locator(".wad-feed")
    wait_for_feed_overflow()
    expect(feed.locator("> div").nth(MAX_FEED_ENTRY_COUNT)).to_be_attached()
    wait_until_serving_page(notebook.page, scroll_feed_up)
    scroll_top, text = feed.evaluate("e => [e.scrollTop, e.innerText]")

    wait_for_feed_overflow()
    assert feed.evaluate("e => e.scrollTop") == scroll_top
    assert feed.evaluate("e => e.innerText") == text
    assert feed.evaluate("e => e.children.length") <= MAX_FEED_ENTRY_COUNT + 1  # And the draft.
    assert len(notebook.save_notebook()) < 20_000
    feed.evaluate("e => { e.scrollTop = e.scrollHeight }")
    expect(feed).not_to_have_text(text, use_inner_text=True)


def test_each_notebook_has_its_own_bar_and_title(
    open_notebook, shared_jupyter, server, working_directory
):
    server.default = ENDLESS_REPLY
    notebook = open_notebook("%wad 1 task")
    page = notebook.page
    bars = page.locator(".wad-bar")
    expect(notebook.banner).to_contain_text("Writing")
    notebook.save_notebook()

    other_path = shared_jupyter.get_api_path(working_directory / "other.ipynb")
    shared_jupyter.server.write_notebook(other_path, "%load_ext wad_magic", "%wad 5h task")
    notebook.execute_command("docmanager:open", path=other_path)
    expect(page.locator(".lm-TabBar-tab.jp-mod-current")).to_have_text("other.ipynb")
    expect(page).not_to_have_title(re.compile("⏱"))
    notebook.wait_for_kernel()
    notebook.run_all_cells()
    expect(page).to_have_title(re.compile("^⏱ 4:5"))
    expect(notebook.status_item).to_have_text(
        [re.compile("0:2.* book.ipynb"), re.compile("4:5.* other.ipynb")]
    )

    page.locator(".lm-TabBar-tab", has_text="book.ipynb").locator(".lm-TabBar-tabCloseIcon").click()
    expect(bars).to_have_count(1)
    expect(bars).to_contain_text("4:5")
    notebook.execute_command("docmanager:open", path=shared_jupyter.get_api_path(notebook.path))
    expect(page).to_have_title(re.compile("^⏱ 0:2"))
    expect(bars).to_have_count(2)
    bars.locator("visible=true").get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped. Worked")).to_be_visible()


def test_each_cell_keeps_its_output_and_only_one_has_the_banner(open_notebook, server):
    replies = {"One": say("First answer."), "Two": say("Second answer."), "more": ENDLESS_REPLY}
    server.default = lambda request: replies.get(request.text, say("The run's words."))
    notebook = open_notebook(
        "%wad 2s task\n%wad wait",
        "%wad say One\n%wad wait",
        "%wad say Two\n%wad wait",
        "%wad 1 more",
        "%wad status",
        "%wad resume",
    )
    expect(notebook.page.get_by_text("The banner moved to another cell")).to_have_count(2)
    expect(notebook.page.locator(".wad-banner")).to_have_count(1)
    notebook.click_button("Stop")
    expect(notebook.page.get_by_text("Stopped. Worked")).to_have_count(1)
    outputs = [
        json.dumps(cell["outputs"]) for cell in json.loads(notebook.save_notebook())["cells"]
    ]
    assert "its deadline" in outputs[1]
    assert "answer" not in outputs[1]
    assert "First answer" in outputs[2]
    assert "Second" not in outputs[2]
    assert "Second answer" in outputs[3]
