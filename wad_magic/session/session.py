"""The life of one notebook's components in a kernel: opening, following the run, and closing."""

import atexit
from contextlib import ExitStack, suppress

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.agent.supervisor import StopEvent
from wad_magic.attribution import context
from wad_magic.journal import events as ev
from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.ipykernel_adapter import register_callback
from wad_magic.kernel.notebook_identity import NotebookIdentity
from wad_magic.kernel.sleep_inhibitor import SleepInhibitor
from wad_magic.session.components import Components
from wad_magic.settings import Wad
from wad_magic.util import gil
from wad_magic.util.clock import Clock
from wad_magic.util.debug_log import DebugLogHandler
from wad_magic.util.loggers import get_logger, redact_records

_EXIT_TIMEOUT_SECONDS = 2
_ACTIVATING_EVENTS = (ev.RunStarted, ev.RunReopened, ev.RunChanged, ev.RunResumed)
_logger = get_logger(__name__)


class Session(Components):
    """Open from the first command until the extension is unloaded. The UI works through it."""

    def __init__(
        self, shell: InteractiveShell, settings: Wad, identity: NotebookIdentity, clock: Clock
    ) -> None:
        super().__init__(shell, settings, identity, clock, self.interrupt_run)
        self.exit_stack = ExitStack()  # Unwound when the session closes.
        self._sleep_inhibitor = SleepInhibitor()
        self.exit_stack.enter_context(redact_records(self.redactor))
        self._debug_log = DebugLogHandler(identity.state_directory)
        self._debug_log.attach_to_logger()
        self.exit_stack.callback(self._debug_log.detach_from_logger)
        _logger.info(
            "Opened the session of %s", identity.last_known_path or identity.state_directory
        )
        self.event_store.listeners.append(self._handle_event)
        identity.claim_state_directory()
        self.run_thread.start_loop()
        self.run_thread.run_blocking(self._take_over_run())
        self._register_hooks()

    @property
    def warning_text(self) -> str:
        return f"{self.event_store.journal.write_error}\n{self.runtime_status.warning_text}".strip()

    def request_stop(self, stop: StopEvent) -> None:
        """Have the run's thread stop the run. Any thread or signal handler may call this."""

        async def stop_run() -> None:
            async with self.supervisor.lock:
                await self.supervisor.stop_run(stop)

        self.run_thread.post_task(stop_run())

    def interrupt_run(self) -> None:
        self.request_stop(ev.RunPaused("interrupt"))

    def record_pending_cells(self) -> None:
        """Journal the cells that have ended during the run, on the run's thread."""
        if self.cell_recorder.record_pending_cells():
            self.watchdog_updater.update_watchdog()  # A cell may have set a key.

    def close(self) -> None:
        self.run_thread.run_blocking(self._shut_down(ev.RunPaused("unload")))
        self.exit_stack.close()
        self.run_thread.run_blocking(self.environment.close())
        self.run_thread.close()
        self.event_store.close()

    async def _take_over_run(self) -> None:
        await self.supervisor.take_over_run()
        self.job_manager.serve_queue()

    async def _shut_down(self, pause: ev.RunPaused) -> None:
        await self.supervisor.close(pause)
        self.job_manager.close()
        await self.file_tracker.close()

    def _register_hooks(self) -> None:
        """Register callbacks with IPython. The patches wait until a run starts."""
        stack = self.exit_stack
        collect_figures = self.environment.figures.collect_figures
        stack.enter_context(self.kernel_scheduler.register_hooks())
        stack.callback(self.patches.close)
        stack.callback(self.environment.capture.remove_routes)
        stack.enter_context(
            register_callback(self.shell, "post_execute", collect_figures, first=True)
        )
        stack.enter_context(register_callback(self.shell, "post_run_cell", self._handle_cell_end))
        self.shell.observe(self._handle_shutdown, "exit_now")
        stack.callback(self.shell.unobserve, self._handle_shutdown, "exit_now")
        atexit.register(self._handle_exit)
        stack.callback(atexit.unregister, self._handle_exit)

    def _handle_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.CallStarted | ev.CallFinished | ev.ReplyReceived):
            self.watchdog_updater.update_if_stale()
            self._debug_log.attach_to_logger()
        elif isinstance(event, ev.RequestFailed):
            _logger.info("%r", event)
        elif isinstance(event, (*_ACTIVATING_EVENTS, ev.RunPaused, ev.RunEnded)):
            _logger.info("%r", event)
            if isinstance(event, _ACTIVATING_EVENTS):
                self._prepare_kernel()
            if self.state.mode == "running" and self.settings.keep_awake:
                self._sleep_inhibitor.inhibit_sleep()
            else:
                self._sleep_inhibitor.allow_sleep()
            self.watchdog_updater.update_watchdog()

    def _prepare_kernel(self) -> None:
        """Apply the run's options to the sandbox and the jobs, before any of its code runs."""
        run = self.event_store.run
        if self.state.mode == "running":
            self.patches.install_patches()
        self.sandbox.set_policy(
            run.working_directory, run.options.allow_write, self.settings.sandbox
        )
        self.job_manager.serve_queue()

    def _handle_cell_end(self, *_: object) -> None:
        if context.is_agent():  # The agent's %%capture runs a cell too.
            return
        self.environment.capture.refresh_routes()
        self._debug_log.attach_to_logger()
        if self.state.active_run and self.cell_recorder.record_finished_cell():
            self.run_thread.post_task(self._record_cells_when_idle())

    async def _record_cells_when_idle(self) -> None:
        await gil.wait_until_idle()
        self.record_pending_cells()

    def _handle_shutdown(self, _: object) -> None:
        """Pause before `_handle_exit`: ipykernel kills the shell first, which prompts a request."""
        self.kernel_scheduler.run_before_exit(self._save_last_variables)
        is_restart = ipykernel_adapter.is_restart_requested()
        self.request_stop(ev.RunPaused("restart" if is_restart else "shutdown"))

    def _save_last_variables(self) -> None:
        """Take a snapshot now, because IPython may empty the namespace before `_handle_exit`."""
        if self.state.active_run and self.variable_tracker.may_have_unsaved_changes:
            self.variable_tracker.take_snapshot()

    def _handle_exit(self) -> None:
        with suppress(TimeoutError, RuntimeError):  # No new thread may start this late.
            self.run_thread.post_task(self._shut_down(ev.RunPaused("shutdown"))).result(
                _EXIT_TIMEOUT_SECONDS
            )
        self.identity.refresh_notebook_path()
