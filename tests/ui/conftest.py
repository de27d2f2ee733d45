"""Fixtures for the tests that drive JupyterLab and Notebook 7 in headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import SharedJupyterServer
from tests.support.jupyter_server import Notebook

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Playwright occupies this thread's event loop, hence the module scope."""
    executable = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if not executable and not os.environ.get("CI"):
        pytest.skip("the browser tests need Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture(scope="module")
def shared_jupyter(tmp_path_factory):
    jupyter = SharedJupyterServer(tmp_path_factory.getbasetemp(), tmp_path_factory.mktemp("lab"))
    yield jupyter
    jupyter.server.close()


@pytest.fixture
def open_notebook(browser, shared_jupyter, working_directory, environment):
    """Return a function that creates book.ipynb from `cells`, opens it and runs all cells.

    A request from the page to any other server is blocked and fails the test.
    """
    jupyter_server = shared_jupyter.server
    blocked_urls = []
    reference_errors = []

    def block_request(route):
        blocked_urls.append(route.request.url)
        route.abort()

    def record_reference_error(error):
        if error.name == "ReferenceError":
            reference_errors.append(error.message)

    def open_notebook(*cells, **options):
        api_path = shared_jupyter.get_api_path(working_directory / "book.ipynb")
        jupyter_server.write_notebook(api_path, "%load_ext wad_magic", *cells)
        notebook = Notebook(page, jupyter_server, api_path, **options)
        notebook.run_all_cells()
        return notebook

    shared_jupyter.prepare_test(environment)
    page = browser.new_page(viewport={"width": 1200, "height": 1000})
    page.route(lambda url: not url.startswith(jupyter_server.url), block_request)
    page.on("pageerror", record_reference_error)
    yield open_notebook
    page.close()
    shared_jupyter.shut_down_kernels()
    assert blocked_urls == []
    assert reference_errors == []
