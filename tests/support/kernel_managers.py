"""Kernel managers that fork their kernels from a fork server. See fork_server.py."""

import os
import sys
from functools import cache
from pathlib import Path

from jupyter_client.manager import AsyncKernelManager, KernelManager
from jupyter_client.provisioning import LocalProvisioner
from traitlets import List, Unicode, default

from tests.support.fork_server import ForkedProcess, can_fork, start_fork_server

_PRELOADED_MODULES = (
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "IPython.core.completerlib",
    "IPython.extensions.storemagic",
    "anthropic",
    "anthropic.lib.tools.agent_toolset",
    "anyio._backends._asyncio",
    "cloudpickle",
    "dotenv.parser",
    "filelock",
    "genai_prices.data",
    "httpcore2",
    "markdown_it",
    "msgspec",
    "PIL.Image",
    "PIL.ImageDraw",
    "psutil",
    "psygnal",
    "pyfastcdc",
    "pygments.formatters.html",
    "pygments.lexers.python",
    "tenacity",
    "truststore",
    "wakepy.dbus_adapters.jeepney",
    "xxhash",
)
_POLL_INTERVAL_SECONDS = 0.005


@cache
def get_fork_server_addresses():
    """Return the addresses of this process's fork servers for kernels, starting them once.

    There are two, so that a restart changes the hash seed and the memory layout, as it does when
    the interpreter starts anew.
    """
    return [start_fork_server(_PRELOADED_MODULES) for _ in range(2)]


class ForkingProvisioner(LocalProvisioner):
    """Forks an ipykernel of this interpreter, and launches any other kernel normally."""

    addresses = List(Unicode(), config=True)
    _launch_count = 0

    @default("addresses")
    def _get_default_addresses(self):
        return get_fork_server_addresses()

    async def launch_kernel(self, cmd, **kwargs):
        environment = {**kwargs["env"], "JPY_PARENT_PID": str(os.getpid())}
        is_ipykernel = cmd[:3] == [sys.executable, "-m", "ipykernel_launcher"]
        if not (is_ipykernel and can_fork(environment)):
            return await super().launch_kernel(cmd, **kwargs)
        address = self.addresses[self._launch_count % len(self.addresses)]
        self._launch_count += 1
        self.cwd = kwargs.get("cwd") or Path.cwd()
        self.process = ForkedProcess(address, cmd[2], cmd[3:], self.cwd, environment)
        self.pid = self.process.pid
        self.pgid = self.process.pid
        return self.connection_info


class ForkingMixin:
    """Makes a kernel manager use `ForkingProvisioner`, and detect an exit without delay."""

    async def _async_pre_start_kernel(self, **kwargs):
        if self.provisioner is None:
            self.provisioner = ForkingProvisioner(kernel_spec=self.kernel_spec, parent=self)
        return await super()._async_pre_start_kernel(**kwargs)

    async def _async_wait(self, pollinterval=None):
        await super()._async_wait(_POLL_INTERVAL_SECONDS)


class ForkingKernelManager(ForkingMixin, KernelManager):
    """The blocking manager."""


class AsyncForkingKernelManager(ForkingMixin, AsyncKernelManager):
    """The manager for nbclient."""
