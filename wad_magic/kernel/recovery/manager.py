"""Keeping the watchdog's copy of the run's state current, and resuming after a crash."""

from collections.abc import Callable

from wad_magic.agent.notifier import Notifier
from wad_magic.agent.supervisor import Supervisor
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.kernel.recovery.watchdog import RecoveryState, Watchdog
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
lazy from wad_magic.agent.loop import Agent

_MAX_CRASH_COUNT = 3


class WatchdogUpdater:
    """Runs the watchdog while a run is running. `watchdog` is None if nothing restarts kernels."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        redactor: Redactor,
        notifier: Notifier,
        watchdog: Watchdog | None,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._redactor = redactor
        self._notifier = notifier
        self._watchdog = watchdog
        self._sent_secret_count = 0

    def update_watchdog(self) -> None:
        self._sent_secret_count = len(self._redactor.known_secrets)
        if self._watchdog is None:
            return
        if self._event_store.state.mode != "running" or not self._settings.crash_recovery:
            self._watchdog.stop_process()
            return
        directory = self._event_store.run.working_directory
        state = RecoveryState.from_kernel(
            self._settings, directory, self._notifier.url, self._redactor.known_secrets
        )
        try:
            self._watchdog.send_state(state)
            self._runtime_status.set_warning("watchdog", "")
        except OSError as error:
            self._runtime_status.set_warning("watchdog", f"No crash recovery: {error}")

    def update_if_stale(self) -> None:
        """Update the watchdog if it has died or a secret has been learned."""
        if self._watchdog:
            has_new_secrets = self._sent_secret_count != len(self._redactor.known_secrets)
            if has_new_secrets or not self._watchdog.is_alive:
                self.update_watchdog()


class CrashRecovery:
    """Runs in the kernel that replaces one which crashed."""

    def __init__(
        self,
        event_store: EventStore,
        settings: Wad,
        redactor: Redactor,
        notifier: Notifier,
        variables: VariableTracker,
        supervisor: Supervisor,
        create_agent: Callable[[], Agent],
    ) -> None:
        self._event_store = event_store
        self._settings = settings
        self._redactor = redactor
        self._notifier = notifier
        self._variables = variables
        self._supervisor = supervisor
        self._create_agent = create_agent

    async def recover_run(self, recovery: RecoveryState) -> None:
        """Resume the run, or finalize it if the crash came in its last turn."""
        for secret in recovery.secrets:
            self._redactor.add_secret(secret)
        self._notifier.set_url(recovery.notify_url)
        run = self._event_store.run
        async with self._supervisor.lock:
            await self._supervisor.wait_for_finalizer()
            if run.end:
                self._supervisor.schedule_finalizer(notify=True)
            elif run.pause and run.pause.is_by_kernel:
                try:
                    await self._resume_run(recovery)
                except UserError as error:
                    self._supervisor.conclude_run(ev.RunPaused("cannot_recover", str(error)))

    async def _resume_run(self, recovery: RecoveryState) -> None:
        if not self._variables.has_crashed_while_loading():
            self._event_store.emit_event(ev.KernelCrashed())
        if self._event_store.run.failures.consecutive_crash_count >= _MAX_CRASH_COUNT:
            self._supervisor.conclude_run(ev.RunPaused("crashes"))
        elif recovery.had_own_client and self._settings.client is None:
            raise UserError("Your own client went with it; set Wad.client again.")
        else:
            await self._supervisor.resume_run(self._create_agent())
