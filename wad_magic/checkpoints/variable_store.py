"""Opening the notebook's variable history on first use."""

import threading

from wad_magic.checkpoints.retention import compute_priorities
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.journal.event_store import EventStore
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.storage.eviction import RetentionPriorities
from wad_magic.variables.snapshotter import NamespaceSource, VariableSnapshotter


class VariableStore:
    """Owns the `VariableSnapshotter`, whose creation reads the whole history."""

    def __init__(
        self,
        event_store: EventStore,
        settings: Wad,
        environment: KernelEnvironment,
        redactor: Redactor,
    ) -> None:
        self._event_store = event_store
        self._settings = settings
        self._environment = environment
        self._redactor = redactor
        self._pinned_revision = ""
        self._snapshotter: VariableSnapshotter | None = None
        self._lock = threading.Lock()

    @property
    def is_enabled(self) -> bool:
        return self._settings.checkpoints and self._settings.save_variables

    @property
    def is_open(self) -> bool:
        return self._snapshotter is not None

    @property
    def snapshotter(self) -> VariableSnapshotter:
        with self._lock:
            if self._snapshotter is None:
                self._snapshotter = self._create_snapshotter()
            return self._snapshotter

    def pin_revision(self, revision: str) -> None:
        """Exempt `revision` from eviction until another revision is pinned."""
        self._pinned_revision = revision

    def _create_snapshotter(self) -> VariableSnapshotter:
        environment = self._environment
        source = NamespaceSource(
            environment.namespace, environment.get_variables, environment.kernel_id, self._redactor
        )
        directory = self._event_store.state_directory / "variables"
        return VariableSnapshotter(directory, source, self._settings, self._compute_priorities)

    def _compute_priorities(self) -> RetentionPriorities:
        return compute_priorities(
            self._event_store, None, self._pinned_revision, history_name="variables"
        )
