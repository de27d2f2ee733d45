"""The fixtures that all tests share, and the assignment of the `quick` marker."""

import compileall
import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import wad_magic
from tests.support.environment import build_environment
from tests.support.kernel import Kernel
from tests.support.shell import FakeClock, InProcessShell
from wad_magic.testing import ScriptedServer, bash, say

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A test that depends on one of these fixtures starts a kernel, a browser or a Jupyter server.
_PROCESS_FIXTURES = {
    "start_kernel",
    "browser",
    "terminal",
    "execute_example",
    "start_server",
    "headless",
}


def pytest_configure(config):
    # With PYTHONDONTWRITEBYTECODE set, each kernel and helper process would compile the package.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(wad_magic.__file__).parent, quiet=2)


def pytest_collection_finish():
    gc.freeze()  # Later collections skip the objects of the imported libraries.


def pytest_collection_modifyitems(items):
    for item in items:
        if _PROCESS_FIXTURES.isdisjoint(item.fixturenames) and not item.get_closest_marker("slow"):
            item.add_marker("quick")


@pytest.fixture
def server():
    """A scripted model server. The test fails if it refused a request as invalid."""
    with ScriptedServer() as server:
        yield server
    assert server.refused == []


@pytest.fixture
def working_directory(tmp_path):
    directory = tmp_path / "work"
    directory.mkdir()
    return directory


@pytest.fixture
def state_home(tmp_path):
    """The value of WAD_HOME, which holds one state directory for each notebook."""
    return tmp_path / "home" / "state"


@pytest.fixture
def environment(tmp_path, server):
    return build_environment(tmp_path / "home") | server.environment


@pytest.fixture
def start_kernel(working_directory, environment):
    """Return a function that starts a `Kernel` with the given options. Teardown closes it."""
    kernels = []

    def start_kernel(**options):
        kernel = Kernel(working_directory, environment, **options)
        kernels.append(kernel)
        return kernel

    yield start_kernel
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(start_kernel):
    return start_kernel()


@pytest.fixture
def wad(working_directory, environment, server, monkeypatch):
    """An `InProcessShell`: `wad("4 task")` runs `%wad 4 task` on a clock that skips waits."""
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name, value in (environment | {"WAD_NAME": "test", "MPLBACKEND": "agg"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(working_directory)
    clock = FakeClock()
    server.now = clock.get_time
    wad = InProcessShell(clock)
    yield wad
    internal_errors = wad.take_internal_errors()
    wad.extension.close()
    wad.shell.reset()
    gc.freeze()  # The reset collects garbage, and the next one need not visit the survivors.
    assert internal_errors == ""


@pytest.fixture
def run_turns(wad, server):
    """Return a function that runs one turn for each shell command and returns the output."""

    def run_turns(*commands):
        for command in commands:
            server.script += [bash(command), say("Done.")]
        return wad("1s task") + wad("wait")

    return run_turns
