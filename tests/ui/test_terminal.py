"""Terminal IPython on a pty, read through a terminal emulator."""

import contextlib
import re
import sys

import pexpect
import pyte
import pytest

from tests.support.waiting import wait_until
from wad_magic.testing import python, say

ROW_COUNT = 50
COLUMN_COUNT = 110
EMPTY_LAST_PROMPT = r"In \[\d+\]: +\n(?![\s\S]*In \[)"
PUSH_TITLE = "\x1b[22;0t"
POP_TITLE = "\x1b[23;0t"


class Terminal:
    """An IPython process. `screen` is the emulated screen, and `raw_output` all that was read."""

    def __init__(self, working_directory, environment):
        self.screen = pyte.Screen(COLUMN_COUNT, ROW_COUNT)
        self.raw_output = ""
        self._stream = pyte.Stream(self.screen)
        self.process = pexpect.spawn(
            sys.executable,
            ["-m", "IPython", "--no-banner", "--ext", "wad_magic"],
            cwd=working_directory,
            env=environment | {"TERM": "xterm"},
            dimensions=(ROW_COUNT, COLUMN_COUNT),
            encoding="utf-8",
        )
        self.screen.write_process_input = self.process.send

    def read_screen(self):
        """Apply the pending output to the screen, and return the screen's text."""
        with contextlib.suppress(pexpect.TIMEOUT):
            output = self.process.read_nonblocking(size=1 << 16, timeout=0.05)
            self.raw_output += output
            self._stream.feed(output)
        return "\n".join(self.screen.display)

    def wait_for_text(self, pattern):
        """Wait until the regular expression `pattern` matches the screen."""
        wait_until(lambda: re.search(pattern, self.read_screen()))

    def enter_line(self, line):
        """Wait for an empty prompt, then type `line` and Enter."""
        self.wait_for_text(EMPTY_LAST_PROMPT)
        self.process.send(f"{line}\r")


@pytest.fixture
def terminal(working_directory, environment):
    terminal = Terminal(working_directory, environment)
    yield terminal
    print(terminal.read_screen())  # pytest shows this if the test failed.
    terminal.process.close(force=True)


def test_terminal_shows_progress_pauses_on_ctrl_c_and_is_restored(terminal, server):
    server.script += [
        say("Let me \x1b]0;hijacked\x07see.") + python("x = 6 * 7; print('got', x)"),
        say("A first line\n" + "and more " * 9).but(breakage="pings"),
        python("import time; time.sleep(600)"),
    ]
    terminal.enter_line("%wad 1 task")
    terminal.wait_for_text(r"Let me see.\s+▶ python: x = 6 \* 7.*\s+│ got 42\s+A first line")
    terminal.wait_for_text(r"⏱ 0:29:\d\d · 0 continuations · \$0.0\d+ · Writing")
    assert terminal.screen.title.startswith("⏱ 0:")
    assert "hijacked" not in terminal.raw_output
    assert server.requests[1].results == ["got 42"]
    terminal.process.sendintr()
    terminal.wait_for_text(r"⏱ .* Paused")

    terminal.enter_line("%wad resume")
    terminal.wait_for_text(r"── Paused: The kernel was interrupted[\s\S]*▶ python: import time")
    terminal.process.sendintr()
    terminal.wait_for_text("Interrupted by the user")

    terminal.enter_line("%wad off")
    terminal.enter_line("x + 1")
    terminal.wait_for_text(r"Out\[\d\]: 43")
    assert "KeyboardInterrupt" not in terminal.raw_output
    wait_until(lambda: "⏱" not in terminal.read_screen())
    # IPython pushes one title of its own.
    assert terminal.raw_output.count(PUSH_TITLE) - terminal.raw_output.count(POP_TITLE) <= 1


def test_key_bindings_are_removed_when_the_run_ends(terminal):
    count_expression = "len(get_ipython().pt_app.key_bindings.bindings)"
    terminal.enter_line(f"before = {count_expression}")
    terminal.enter_line("%wad 1 task")
    terminal.wait_for_text(r"⏱ .* Idle")
    terminal.enter_line("%wad off")
    terminal.wait_for_text("🔥 Stopped")
    terminal.enter_line(f"{count_expression} - before")
    terminal.wait_for_text(r"Out\[\d\]: \d")
    assert re.search(r"Out\[\d\]: 0 ", terminal.read_screen())
