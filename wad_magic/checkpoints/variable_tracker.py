"""Taking snapshots of the variables during a run, and restoring them."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from wad_magic.checkpoints.namespace_authorship import NamespaceAuthorship
from wad_magic.checkpoints.protected_variables import ProtectedVariables
from wad_magic.checkpoints.snapshot_budget import OVER_BUDGET_MESSAGE, SnapshotBudget
from wad_magic.checkpoints.turns import TurnHistory
from wad_magic.checkpoints.variable_changes import describe_variable_changes, format_reasons
from wad_magic.checkpoints.variable_recovery import VariableRecovery
from wad_magic.checkpoints.variable_store import VariableStore
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.storage.history import UndoRequester
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import replace_surrogates
from wad_magic.variables.snapshotter import LoadResult, VariableSnapshotter
from wad_magic.variables.version import VariableVersion

_MIN_SNAPSHOT_WAIT_SECONDS = 0.5
_KERNEL_LOST_MESSAGE = "The kernel stopped before they were saved."
_logger = get_logger(__name__)


class RevisionResult(NamedTuple):
    """The key "variables" is in at most one of these, and in neither if saving is disabled."""

    revisions: ev.Revisions
    failures: dict[str, str]


class VariableTracker:
    """The interface of the other subsystems to the variable history.

    Methods that take a snapshot must run on the main thread, unless they are coroutines.
    """

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        environment: KernelEnvironment,
        redactor: Redactor,
        protected: ProtectedVariables,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._environment = environment
        self._redactor = redactor
        self.protected = protected
        self._store = VariableStore(event_store, settings, environment, redactor)
        self._budget = SnapshotBudget(event_store)
        self._authorship = NamespaceAuthorship(
            event_store, environment, self._store, self._budget, self.take_snapshot
        )
        self._recovery = VariableRecovery(
            runtime_status, environment, self._store, self.take_snapshot
        )
        self._snapshot_error = ""  # Empty if the last snapshot succeeded.
        self._reported_revision = ""  # `take_changes` has returned the changes up to here.
        self._background_snapshot: asyncio.Task[None] | None = None
        prepare_for_user_code = partial(self._authorship.switch_author, "user")
        environment.add_code_hooks(
            self._prepare_for_agent_code, self._snapshot_after_agent_code, prepare_for_user_code
        )

    @property
    def is_enabled(self) -> bool:
        return self._store.is_enabled

    @property
    def snapshotter(self) -> VariableSnapshotter:
        return self._store.snapshotter

    @property
    def recovery_note(self) -> str:
        """The text that tells the agent which variables were loaded into a new kernel."""
        return self._recovery.agent_note

    @property
    def recovery_message(self) -> str:
        """The text that tells the user which variables were loaded into a new kernel."""
        return self._recovery.user_message

    @property
    def has_unsaved_agent_changes(self) -> bool:
        return self.is_enabled and self._authorship.pending_author == "agent"

    @property
    def may_have_unsaved_changes(self) -> bool:
        """False in a kernel that has not used the history yet, since it has nothing to lose."""
        if not (self.is_enabled and self._store.is_open) or self.snapshotter.is_from_another_kernel:
            return False
        return self._authorship.pending_author is not None

    def get_revision(self) -> RevisionResult:
        """Return the current revision for a checkpoint, or the reason why there is none."""
        if not self.is_enabled:
            return RevisionResult({}, {})
        reason = OVER_BUDGET_MESSAGE if self.has_unsaved_agent_changes else self._snapshot_error
        if self.snapshotter.is_from_another_kernel:
            reason = _KERNEL_LOST_MESSAGE
        if reason:
            return RevisionResult({}, {"variables": reason})
        return RevisionResult({"variables": self.snapshotter.history.revision}, {})

    def build_revisions(self, file_revision: str) -> ev.Revisions:
        """Return the revisions for a checkpoint of `file_revision` and the current variables."""
        return self.get_revision().revisions | {"files": file_revision}

    def pin_revision(self, revision: str) -> None:
        """Exempt `revision` from eviction until another revision is pinned."""
        self._store.pin_revision(revision)

    def is_agent_variable(self, name: str) -> bool:
        """Return whether `name` is the agent's. Always False if saving variables is disabled."""
        version = self.snapshotter.history.get_current_version(name) if self.is_enabled else None
        return not version.is_user_variable if version else self.has_unsaved_agent_changes

    def find_known_names(self) -> set[str]:
        """Return the names that are in the namespace or anywhere in the history."""
        history = self.snapshotter.history
        saved_names = history.group_changes_by_path(0, history.end_position)
        return {*saved_names, *self._environment.get_variables()}

    def take_changes(self) -> dict[str, str]:
        """Describe the agent's changes to the user's variables since the last call."""
        revision = self.snapshotter.history.revision
        previous_revision = self._reported_revision or revision
        self._reported_revision = revision
        return self.describe_changes(
            {"variables": previous_revision}, {"variables": revision}, ["agent"], users_only=True
        )

    def describe_changes(
        self,
        old: ev.Revisions,
        new: ev.Revisions,
        authors: Collection[ev.Author],
        users_only: bool = False,
    ) -> dict[str, str]:
        """Return a description such as "10 → 9 columns" by name, the user's variables first."""
        try:
            history = self.snapshotter.history
            start = history.get_position(old["variables"])
            end = history.get_position(new["variables"])
        except KeyError, UserError:  # A checkpoint has no variables, or its change set is lost.
            return {}
        return describe_variable_changes(history, start, end, authors, users_only)

    def describe_run_changes(self, turns: TurnHistory, users_only: bool) -> dict[str, str]:
        """Describe the net changes of the run that `turns` belongs to."""
        return self.describe_changes(
            turns.turns[0].revisions_after, turns.final_revisions, ["agent", "undo"], users_only
        )

    def has_crashed_while_loading(self) -> bool:
        """Return whether the last kernel died loading a variable, which recovery will now skip."""
        return self._recovery.has_crashed_while_loading()

    async def recover_variables(self) -> None:
        """Load each variable of the previous kernel whose name is not bound in this one."""
        await self._recovery.recover_variables()

    async def start_run(self) -> str:
        """Take the run's initial snapshot, and return any warning about it."""
        if not self.is_enabled:
            return ""
        await self.request_snapshot()
        self._budget.reset_spent_time()
        self._recovery.clear_note()
        self.snapshotter.discard_unrecovered_variables()
        return self._runtime_status.warnings.get("variables", "")

    async def request_snapshot(self) -> None:
        await self._environment.run_on_main_thread(self.take_snapshot)

    async def request_snapshot_if_dirty(self) -> None:
        if self._is_dirty():
            await self._environment.run_on_main_thread(self.snapshot_if_dirty)

    async def snapshot_after_call(self) -> None:
        """Save the changes of the agent's tool call, if a snapshot is cheap."""
        if self.has_unsaved_agent_changes and self._budget.is_snapshot_cheap():
            await self.request_snapshot()

    async def snapshot_after_turn(self, ignores_budget: bool) -> None:
        """Save the pending changes. `ignores_budget` applies only to those of the agent."""
        if not self.is_enabled or self.snapshotter.is_from_another_kernel:
            return
        budget = self._budget
        is_queued = self._background_snapshot is not None and not self._background_snapshot.done()
        if self.has_unsaved_agent_changes:
            if ignores_budget or budget.can_afford_snapshot():
                await self.request_snapshot()
        elif self._authorship.pending_author == "user" and not is_queued:
            if not budget.can_afford_snapshot():
                return
            save_changes = partial(self._authorship.switch_author, None)
            task = asyncio.create_task(self._environment.run_on_main_thread(save_changes))
            self._background_snapshot = task
            self._runtime_status.watch_task(task)
            # The timeout keeps a long cell of the user's from blocking the run.
            timeout = _MIN_SNAPSHOT_WAIT_SECONDS + 2 * budget.last_duration_seconds
            await asyncio.wait([task], timeout=timeout)

    def snapshot_if_dirty(self) -> None:
        """Take a snapshot unless the history is known to match the namespace."""
        self._authorship.assign_background_changes()
        if self._is_dirty():
            self.take_snapshot()
        self._authorship.mark_clean()

    def take_snapshot(
        self,
        author: ev.Author | None = None,
        loaded_names: Collection[str] = (),
        requester: UndoRequester = "user",
    ) -> None:
        """Store what has changed as a change set of `author`, by default the pending author.

        `loaded_names` were just restored for `requester`. A failure only sets a warning.
        """
        start_time = time.monotonic()
        author = self._authorship.begin_snapshot(author)
        try:
            self._snapshot_error = "The save was interrupted."  # Remains after a KeyboardInterrupt.
            self._write_snapshot(author, loaded_names, requester)
            self._snapshot_error = ""
            warning = _describe_unsaved_variables(self.snapshotter.history.versions_without_copy)
        except Exception as error:
            _logger.debug("The snapshot of the variables failed", exc_info=True)
            # An empty reason would count as success, and a MemoryError has no message.
            self._snapshot_error = replace_surrogates(str(error) or type(error).__name__)
            warning = f"The variables could not be saved: {self._snapshot_error}"
        self._runtime_status.set_warning("variables", warning)
        self._authorship.end_snapshot()
        self._budget.record_snapshot(start_time)
        if author == "agent" and not self._snapshot_error:
            self.protected.revert_changes(self.snapshotter.history, self.restore_variables)

    def restore_variables(
        self, versions: Mapping[str, VariableVersion | None], requester: UndoRequester
    ) -> LoadResult:
        """Bind each name in `versions`, or delete it if its version is None, and save that."""
        result = self.snapshotter.restore_variables(versions, requester)
        self.take_snapshot("undo", result.restored, requester)
        return result

    def run_with_rollback[T](self, function: Callable[[], T]) -> T:
        """Call `function`, and then restore the saved variables that it changed.

        This keeps a score that fits a model from replacing the model that an undo just restored.
        """
        if not self.is_enabled:
            return function()
        self.snapshot_if_dirty()
        history = self.snapshotter.history
        start = history.end_position
        try:
            return function()
        finally:
            self.take_snapshot("undo")
            old_versions = {}
            for name, changes in history.group_changes_by_path(start, history.end_position).items():
                old_version = changes[0].old
                if old_version and old_version.chunks:
                    old_versions[name] = old_version
            if old_versions:
                self.restore_variables(old_versions, "user")

    def _is_dirty(self) -> bool:
        return bool(self._authorship.pending_author) or self.snapshotter.is_from_another_kernel

    def _write_snapshot(
        self, author: ev.Author, loaded_names: Collection[str], requester: UndoRequester
    ) -> None:
        run = self._event_store.state.run
        self._redactor.collect_secrets(run.working_directory if run else ".")
        with self._environment.enable_pickle_timeout() as pickle_timeout:
            contested_names = self._environment.find_contested_names() if author == "agent" else ()
            self.snapshotter.take_snapshot(
                author, pickle_timeout, loaded_names, contested_names, requester
            )
        self._reported_revision = self._reported_revision or self.snapshotter.history.revision

    def _prepare_for_agent_code(self) -> None:
        self._authorship.assign_background_changes()
        self._authorship.switch_author("agent")
        if self.is_enabled:
            with self._runtime_status.warn_on_failure("sync the saved variables"):
                self.snapshotter.sync_user_versions()

    def _snapshot_after_agent_code(self) -> None:
        """Save the agent's changes before background code of the user's can add its own."""
        authors = self._environment.find_background_authors()
        if self.has_unsaved_agent_changes and self._authorship.is_snapshot_justified(authors):
            self.take_snapshot()


def _describe_unsaved_variables(versions: Mapping[str, VariableVersion]) -> str:
    reasons = {name: version.save_error for name, version in versions.items()}
    return f"Variables that cannot be saved: {format_reasons(reasons)}" if reasons else ""
