"""A real Jupyter server on loopback, and a notebook open in a real browser."""

import contextlib
import json
import subprocess
import sys
import urllib.request
from functools import cache
from pathlib import Path

import nbformat
from jupyter_client.blocking.client import BlockingKernelClient

from tests.support.fork_server import ForkedProcess, can_fork, start_fork_server
from tests.support.kernel import connect_client
from tests.support.kernel_managers import get_fork_server_addresses
from tests.support.waiting import wait_until

TOKEN = "test-token"
_ARGUMENTS = (
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    f"--IdentityProvider.token={TOKEN}",
    "--LabApp.news_url=''",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LanguageServerManager.autodetect=False",
    "--expose-app-in-browser",
    "--JupyterNotebookApp.expose_app_in_browser=True",
    "--log-level=ERROR",
    "--LabApp.log_level=ERROR",
)
_NOTIFICATION_SETTINGS = {"fetchNews": "false", "checkForUpdates": False}
_MANAGER_MODULE = "tests.support.server_kernel_manager"


@cache
def _get_jupyter_fork_server_address():
    return start_fork_server(["jupyterlab.labapp", _MANAGER_MODULE])


def _start_cold_server(arguments, directory, environment):
    command = [sys.executable, "-m", "jupyterlab", *arguments]
    return subprocess.Popen(command, cwd=directory, env=environment)


def _start_forked_server(arguments, directory, environment):
    arguments = [
        *arguments,
        f"--MappingKernelManager.kernel_manager_class={_MANAGER_MODULE}.ForkingServerKernelManager",
        *(f"--ForkingProvisioner.addresses={address}" for address in get_fork_server_addresses()),
    ]
    address = _get_jupyter_fork_server_address()
    return ForkedProcess(address, "jupyterlab", arguments, directory, environment)


def _write_lab_settings(home):
    """Disable notifications, and the build check, which starts Node.js at each page load."""
    page_config_path = home / ".jupyter/labconfig/page_config.json"
    page_config_path.parent.mkdir(parents=True, exist_ok=True)
    page_config_path.write_text(json.dumps({"buildCheck": False}))
    directory = home / ".jupyter/lab/user-settings/@jupyterlab/apputils-extension"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "notification.jupyterlab-settings").write_text(json.dumps(_NOTIFICATION_SETTINGS))


class JupyterServer:
    """JupyterLab with the `root_directory` and the additional arguments `options`.

    The server and its kernels are forked (see fork_server.py), unless `is_cold` is true.
    """

    def __init__(self, root_directory, environment, *options, is_cold=False):
        self.root_directory = root_directory
        home = Path(environment["HOME"])
        _write_lab_settings(home)
        self.runtime = home / "runtime"
        environment = environment | {"JUPYTER_RUNTIME_DIR": str(self.runtime)}
        is_forked = can_fork(environment) and not is_cold
        start_server = _start_forked_server if is_forked else _start_cold_server
        self.process = start_server([*_ARGUMENTS, *options], root_directory, environment)
        info_path = self.runtime / f"jpserver-{self.process.pid}.json"
        info = wait_until(lambda: info_path.exists() and info_path.read_text(), timeout=60)
        self.url = json.loads(info)["url"]
        wait_until(self._is_listening)

    def _is_listening(self):
        try:
            self.call_api("GET", "status")
        except OSError:
            return False
        return True

    def call_api(self, method, path, body=None):
        """Send a request to /api/`path`, and return the decoded JSON response."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"token {TOKEN}"}
        request = urllib.request.Request(f"{self.url}api/{path}", data, headers, method=method)
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "null")

    def write_notebook(self, name, *cells):
        """Write the notebook file `name`, with one code cell for each of `cells`."""
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
        notebook.cells = list(map(nbformat.v4.new_code_cell, cells))
        nbformat.write(notebook, self.root_directory / name)

    def open_notebook(self, name):
        """Start a kernel for the notebook `name` without a browser, and return the session."""
        if not (self.root_directory / name).exists():
            self.write_notebook(name)
        session = {"path": name, "name": name, "type": "notebook", "kernel": {}}
        return self.call_api("POST", "sessions", session)

    def run_code(self, session, code):
        """Load the extension in the kernel of `session`, run `code` and return its output."""
        client = BlockingKernelClient()
        client.load_connection_file(self.runtime / f"kernel-{session['kernel']['id']}.json")
        connect_client(client)
        output = []
        reply = client.execute_interactive(
            f"%load_ext wad_magic\n{code}",
            output_hook=lambda message: output.append(message["content"].get("text", "")),
            timeout=60,
        )
        client.stop_channels()
        assert reply["content"]["status"] == "ok", output
        return "".join(output)

    def close(self):
        self.process.terminate()
        self.process.wait(30)


class Notebook:
    """The notebook `name` of `server`, open in the Playwright `page` under the route `app`."""

    def __init__(self, page, server, name="book.ipynb", app="lab/tree"):
        self.page = page
        self.path = server.root_directory / name
        page.goto(f"{server.url}{app}/{name}?token={TOKEN}")
        self.wait_for_kernel()
        self.banner = page.locator(".wad-banner").last
        self.bar = page.locator(".wad-bar")
        self.status_item = page.locator(".wad-status")

    def wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.status === 'idle'", timeout=90_000)

    @contextlib.contextmanager
    def leave_page(self):
        """Navigate away from the notebook for the duration of the context."""
        address = self.page.url
        self.page.goto("about:blank")
        yield
        self.page.goto(address)

    def execute_command(self, name, **arguments):
        """Start the Jupyter command `name` without waiting for it."""
        self.page.evaluate(
            "([n, a]) => { window.jupyterapp.commands.execute(n, a) }", [name, arguments]
        )

    def run_all_cells(self):
        self.execute_command("notebook:run-all-cells")

    def run_code(self, code):
        """Run `code` through the page's kernel connection, and return its output."""
        return self.page.evaluate(
            """async code => {
                const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
                const future = kernel.requestExecute({ code });
                let text = "";
                future.onIOPub = m => { text += m.content.text ?? ""; };
                await future.done;
                return text;
            }""",
            code,
        )

    def save_notebook(self):
        """Save the notebook, and return the text of its file."""
        self.page.evaluate("() => window.jupyterapp.shell.currentWidget.context.save()")
        return self.path.read_text()

    def click_button(self, name):
        self.banner.get_by_role("button", name=name, exact=True).click()
