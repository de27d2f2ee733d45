"""A real IPython shell in the test's process, and a clock that skips waits."""

import asyncio
import contextlib
import io

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import wad_magic
from wad_magic.ui.extension import Extension
from wad_magic.util.clock import Clock


class FakeClock(Clock):
    """A clock that jumps to the end of each wait, but not while `holds()` is true."""

    def __init__(self):
        self.time = 1_800_000_000.0
        self.holds = lambda: False

    def get_time(self):
        return self.time

    async def wait_until(self, moment):
        await asyncio.sleep(0)
        while self.holds() and moment() > self.time:
            await asyncio.sleep(0.002)
        self.time = max(self.time, moment())


class InProcessShell:
    """An IPython shell with the extension loaded, whose runs use the `FakeClock` `clock`."""

    def __init__(self, clock):
        self.shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.clock = clock
        self.load_extension()
        # A paused run waits for its deadline, and would expire immediately if that were skipped.
        clock.holds = lambda: wad_magic.status().state != "running"

    def __call__(self, line, cell=None):
        """Run `%wad line`, or `%%wad line` with the body `cell`, and return its stdout."""
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            if cell is None:
                self.shell.run_line_magic("wad", line)
            else:
                self.shell.run_cell_magic("wad", line, cell)
        return stdout.getvalue()

    def run_to_completion(self, line):
        """Run `%wad line`, wait until the run ends or pauses, and return the status."""
        self(line)
        self("wait")
        return wad_magic.status()

    def load_extension(self):
        self.extension = Extension(self.shell, self.clock)
        self.settings = self.extension.settings
        self.settings.keep_awake = False

    def reload_extension(self):
        """Close the extension and load a new instance, which reads its state from disk."""
        assert self.take_internal_errors() == ""
        self.extension.close()
        self.load_extension()

    def take_internal_errors(self):
        """Return the text of the exceptions that background tasks raised, and clear them."""
        console = self.extension._console
        warnings = console.session.runtime_status.warnings if console else {}
        return "".join(
            warnings.pop(key) for key in list(warnings) if key.startswith("internal error")
        )
