"""The IPython shell as the `KernelEnvironment` that a run works in."""

import os
import signal
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from IPython.core.interactiveshell import InteractiveShell

from wad_magic.attribution import context
from wad_magic.attribution.process_tracker import ProcessTracker
from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.environment.protocol import CodeRequest, VariableSummary
from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal.events import Author
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.kernel.capture.figures import FigureCollector
from wad_magic.kernel.capture.redirector import OutputRedirector
from wad_magic.kernel.executor import Execution
from wad_magic.kernel.jupyter_server import SaveListener
from wad_magic.kernel.namespace import describe_variables, get_user_variables
from wad_magic.kernel.notebook_identity import NotebookIdentity, get_launcher_pid
from wad_magic.kernel.python_call import PythonCall
from wad_magic.kernel.reload.reloader import ModuleReloader
from wad_magic.kernel.scheduler import KernelScheduler
from wad_magic.patches.kernel_patches import KernelPatches
from wad_magic.variables.scanner import TimeoutGuard

_NATIVE_CODE_WARNING = " It is stuck in native code, which cannot be stopped."
_THREAD_WARNING = (
    "\n[A thread that you started is still running. It shares the user's current directory, so a "
    "relative path may hit their files, and a crash loses it. Use background: true instead.]"
)


class IPythonEnvironment:
    """Runs the agent's Python on the main thread, with its output captured."""

    def __init__(
        self,
        shell: InteractiveShell,
        identity: NotebookIdentity,
        scheduler: KernelScheduler,
        runtime_status: RuntimeStatus,
        capture: OutputRedirector,
        patches: KernelPatches,
        processes: ProcessTracker,
        authors: AuthorResolver,
        can_restart: Callable[[], bool],
    ) -> None:
        self.kernel_id = f"{os.getpid()}@{psutil.Process().create_time():.0f}"
        self.capture = capture
        self.figures = FigureCollector(capture)
        self.modules = ModuleReloader(shell.user_ns, patches.shared_pools.invalidate_workers)
        self._shell = shell
        self._identity = identity
        self._scheduler = scheduler
        self._runtime_status = runtime_status
        self._patches = patches
        self._processes = processes
        self._authors = authors
        self._can_restart = can_restart
        self._save_listener = SaveListener()
        scheduler.user_code.before_hooks.append(authors.record_user_code)
        scheduler.user_code.overlap_hooks.append(authors.record_user_code)

    def get_notebook_path(self) -> Path | None:
        return self._identity.get_notebook_path()

    @property
    def namespace(self) -> dict[str, Any]:
        namespace: dict[str, Any] = self._shell.user_ns
        return namespace

    def get_variables(self) -> dict[str, Any]:
        return get_user_variables(self._shell)

    def scan_modules(self, directory: str) -> None:
        self.modules.scan_modules(directory)

    def reload_modules(self, directory: str, files: Collection[Path]) -> dict[str, str]:
        return self.modules.reload_changed_modules(directory, files)

    async def run_on_main_thread[T](self, task: Callable[[], T]) -> T:
        return await self._scheduler.run_task(task)

    def enable_pickle_timeout(self) -> AbstractContextManager[TimeoutGuard]:
        return self._scheduler.pickle_timeout.enable_timer()

    def add_code_hooks(
        self,
        before_agent: Callable[[], None],
        after_agent: Callable[[], None],
        before_user: Callable[[], None],
    ) -> None:
        self._scheduler.before_call_hooks.append(before_agent)
        self._scheduler.after_call_hooks.append(after_agent)
        self._scheduler.user_code.before_hooks.append(before_user)

    def find_background_authors(self) -> set[Author]:
        return self._scheduler.user_code.find_background_authors()

    def find_contested_names(self) -> set[str]:
        return self._scheduler.user_code.find_contested_names()

    def describe_variables(self) -> Iterator[VariableSummary]:
        return describe_variables(self._shell)

    async def listen_for_saves(self, on_save: Callable[[Path], None]) -> None:
        if self._save_listener.socket is None:
            await self._save_listener.subscribe_to_saves(get_launcher_pid(), on_save)

    def restart_kernel(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    async def close(self) -> None:
        self._save_listener.close()
        await self.capture.close_pipe()

    async def execute_code(self, code: CodeRequest, tool_result: ToolResult) -> object:
        label = "Scoring" if code.is_score else "Running python"
        self._runtime_status.set_activity("queued", "Waiting for your cell to finish")
        on_start = partial(self._runtime_status.set_activity, "tool", label)
        execution = Execution(
            self._shell,
            self.capture,
            self.figures,
            self.modules,
            code,
            tool_result,
            self._can_restart(),
        )

        async def execute_call(call: PythonCall) -> object:
            with self._authors.track_python_call(), self._patches.enter_python_call():
                return await execution(call)

        kill_processes = partial(self._processes.kill_processes, self._processes.tags.begin_call())
        call = PythonCall(execute_call, kill_processes)
        earlier_threads = set(context.agent_threads)
        try:
            with self.capture.collect_output(tool_result):
                value = await self._scheduler.run_call(call, code.timeout, on_start)
        except TimeoutError:
            detail = "" if call.done.done() else _NATIVE_CODE_WARNING
            tool_result.mark_aborted(f"[Timed out after {code.timeout:g} s.{detail}]")
            return None
        if any(thread.is_alive() for thread in set(context.agent_threads) - earlier_threads):
            tool_result.output.write(_THREAD_WARNING)
        return value
