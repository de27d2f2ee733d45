"""A Jupyter server that the browser tests of one module share, and helpers for those tests."""

import json
import re
import shutil
import sys

from tests.support.environment import build_environment
from tests.support.jupyter_server import JupyterServer
from tests.support.waiting import wait_until
from wad_magic.testing import say

COUNTDOWN_PATTERN = re.compile(r"\d:\d\d:\d\d")
ENDLESS_REPLY = say("Thinking it over").but(breakage="pings")


class SharedJupyterServer:
    """A Jupyter server whose `root_directory` contains the working directory of every test.

    `home` holds only the server's own files. Each test's kernels get that test's environment,
    and so its home directory and model server, through the kernel spec.
    """

    def __init__(self, root_directory, home):
        self._root_directory = root_directory
        self._kernel_spec_path = home / "jupyter/kernels/python3/kernel.json"
        self._workspaces_directory = home / "workspaces"
        self._environment = build_environment(home) | {
            "JUPYTER_PATH": str(home / "jupyter"),
            "JUPYTERLAB_WORKSPACES_DIR": str(self._workspaces_directory),
        }
        self.server = JupyterServer(root_directory, self._environment)

    def prepare_test(self, environment):
        """Start new kernels with `environment`, and delete the previous test's open tabs."""
        # Inherited variables are omitted, so that the user's environment is not written to disk.
        overrides = dict(environment.items() - self._environment.items())
        kernel_spec = {
            "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
            "display_name": "Python 3",
            "language": "python",
            "env": overrides,
            "metadata": {"debugger": True},
        }
        self._kernel_spec_path.parent.mkdir(parents=True, exist_ok=True)
        self._kernel_spec_path.write_text(json.dumps(kernel_spec))
        shutil.rmtree(self._workspaces_directory, ignore_errors=True)

    def get_api_path(self, path):
        """Return the absolute `path` in the form that Jupyter's APIs take."""
        return path.relative_to(self._root_directory).as_posix()

    def shut_down_kernels(self):
        for session in self.server.call_api("GET", "sessions"):
            self.server.call_api("DELETE", f"sessions/{session['id']}")


def wait_until_serving_page(page, condition):
    """Wait for `condition` while Playwright keeps routing the network requests of `page`."""

    def check_condition():
        page.wait_for_timeout(20)
        return condition()

    return wait_until(check_condition, timeout=60)
