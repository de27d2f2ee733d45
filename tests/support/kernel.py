"""A real IPython kernel in a child process, with a blocking client."""

import ast
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty
from types import SimpleNamespace

import zmq
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from tests.support.kernel_managers import ForkingKernelManager
from tests.support.waiting import wait_until

STATUS_EXPRESSION = "__import__('dataclasses').asdict(__import__('wad_magic').status())"
_MAX_MESSAGE_COUNT = 2000
_STARTUP_TIMEOUT_SECONDS = 60
_RECONNECT_INTERVAL_MILLISECONDS = 10


@dataclass
class CellResult:
    """The output of one cell. `error` is "ExceptionName: message", or empty on success."""

    stdout: str = ""
    stderr: str = ""
    error: str = ""
    displays: list = field(default_factory=list)


class Kernel:
    """A running kernel and its client.

    `notebook` is the file name in JPY_SESSION_NAME, or None to leave that variable unset. With
    `load`, the extension is loaded. `messages` holds the latest IOPub messages, and `reply` the
    content of the latest execute reply.

    The kernel is forked from a process that has imported its libraries (see fork_server.py).
    With `is_cold`, or with the path of an interpreter in `python`, it starts as a new interpreter.
    Benchmarks need that, as do tests of imports, of start-up and of /proc/PID/environ.
    """

    def __init__(
        self,
        working_directory,
        environment,
        notebook="book.ipynb",
        load=True,
        python=None,
        is_cold=False,
    ):
        self.working_directory = working_directory
        self.environment = dict(environment)
        if notebook:
            self.environment["JPY_SESSION_NAME"] = str(working_directory / notebook)
        self.manager = KernelManager() if is_cold or python else ForkingKernelManager()
        argv = [str(python or sys.executable), "-m", "ipykernel_launcher"]
        argv += ["-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        self.manager.start_kernel(cwd=str(working_directory), env=self.environment)
        self.client = None
        self.reply = None
        self.reconnect()
        if load:
            self.run_checked("%load_ext wad_magic")

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def reconnect(self):
        """Replace the client, and wait until the kernel replies to the new one."""
        if self.client:
            self.client.stop_channels()
        self.messages = []
        self.client = self.manager.client()
        connect_client(self.client, self.manager.is_alive)

    def send_cell(self, code, **options):
        """Request the execution of `code` without waiting, and return the request's id."""
        return self.client.execute(code, stop_on_error=False, **options)

    def collect_result(self, request, timeout=90):
        """Wait for the request with the id `request` to finish, and return its `CellResult`.

        `timeout` is in seconds and applies to each message.
        """
        messages = self._receive_output(request, timeout)
        self.reply = self._receive_reply(request, timeout)
        self.messages = self.messages[-_MAX_MESSAGE_COUNT:]
        return _build_result(self.reply, messages)

    def _receive_output(self, request, timeout):
        """Return the IOPub messages of `request`, once its idle status has arrived."""
        messages = [message for message in self.messages if _is_response(message, request)]
        is_finished = any(map(_is_idle_status, messages))
        while not is_finished:
            message = self.client.get_iopub_msg(timeout=timeout)
            self.messages.append(message)
            if _is_response(message, request):
                messages.append(message)
                is_finished = _is_idle_status(message)
        return messages

    def _receive_reply(self, request, timeout):
        while True:
            message = self.client.get_shell_msg(timeout=timeout)
            if _is_response(message, request):
                return message["content"]

    def run_cell(self, code):
        """Execute `code` and return its `CellResult`."""
        return self.collect_result(self.send_cell(code))

    def run_checked(self, code):
        """Execute `code`, assert that it raised no exception, and return its stdout."""
        result = self.run_cell(code)
        assert not result.error, result
        return result.stdout

    def evaluate_expression(self, expression):
        """Return the value of `expression`, whose repr must be a literal, in a silent request."""
        expressions = {"value": f"repr(({expression}))"}
        self.collect_result(self.send_cell("", silent=True, user_expressions=expressions))
        result = self.reply["user_expressions"]["value"]
        assert result["status"] == "ok", result
        return ast.literal_eval(ast.literal_eval(result["data"]["text/plain"]))

    def get_status(self):
        """Return the fields of `wad_magic.status()` as attributes."""
        return SimpleNamespace(**self.evaluate_expression(STATUS_EXPRESSION))

    def get_turns_text(self):
        """Return the plain text that `%wad turns` displays."""
        return self.run_cell("%wad turns").displays[0]["text/plain"]

    def wait_for_state(self, state):
        """Wait until the run is in `state`, and return that status."""

        def get_matching_status():
            status = self.get_status()
            return status if status.state == state else None

        return wait_until(get_matching_status)

    def restart(self, now=False, **environment):
        """Restart the kernel with the additional variables in `environment`.

        With `now`, send no shutdown request, like a Jupyter server that finds its kernel dead.
        """
        self.environment |= environment
        self.manager.restart_kernel(now=now, env=self.environment)
        self.reconnect()

    def close(self):
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel(now=True)


def connect_client(client, is_kernel_alive=lambda: True):
    """Start the channels of `client`, and wait until its shell and IOPub channels both work.

    Unlike `wait_for_ready` of jupyter_client, this has no fixed delays.
    """
    client.context.setsockopt(zmq.RECONNECT_IVL, _RECONNECT_INTERVAL_MILLISECONDS)
    client.start_channels(hb=False)  # The heartbeat reports a slow start as a dead kernel.
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while True:
        assert is_kernel_alive(), "the kernel exited before it replied to kernel_info"
        assert time.monotonic() < deadline, "the kernel did not reply to kernel_info"
        with suppress(Empty, TimeoutError):
            request = client.kernel_info(reply=True, timeout=1)["parent_header"]["msg_id"]
            # IOPub drops the messages that precede the subscription, which needs another request.
            while True:
                message = client.get_iopub_msg(timeout=0.1)
                if _is_response(message, request) and _is_idle_status(message):
                    return


def _is_response(message, request):
    return message["parent_header"].get("msg_id") == request


def _is_idle_status(message):
    return message["content"].get("execution_state") == "idle"


def _build_result(reply, messages):
    result = CellResult()
    if "ename" in reply:
        result.error = f"{reply['ename']}: {reply['evalue']}"
    for message in messages:
        content = message["content"]
        if message["msg_type"] in ("display_data", "execute_result"):
            result.displays.append(content["data"])
        elif message["msg_type"] == "stream" and content["name"] == "stdout":
            result.stdout += content["text"]
        elif message["msg_type"] == "stream":
            result.stderr += content["text"]
    return result
