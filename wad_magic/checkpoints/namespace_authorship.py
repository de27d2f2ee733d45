"""Tracking the author of the changes to the namespace that no snapshot has stored yet."""

from collections.abc import Callable

from wad_magic.checkpoints.snapshot_budget import SnapshotBudget
from wad_magic.checkpoints.variable_store import VariableStore
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.events import Author


class NamespaceAuthorship:
    """Calls `take_snapshot` before another author's code runs, so that each change has one author.

    Call its methods on the main thread.
    """

    def __init__(
        self,
        event_store: EventStore,
        environment: KernelEnvironment,
        store: VariableStore,
        budget: SnapshotBudget,
        take_snapshot: Callable[[], None],
    ) -> None:
        self._event_store = event_store
        self._environment = environment
        self._store = store
        self._budget = budget
        self._take_snapshot = take_snapshot
        # Who may have changed a variable since the last snapshot. None: the namespace is clean.
        self.pending_author: Author | None = "user"
        self._background_authors: set[Author] = set()  # As of the last snapshot.

    def switch_author(self, author: Author | None) -> None:
        """Save the pending changes of any other author, and attribute later ones to `author`."""
        previous_author = self.pending_author
        is_snapshot_needed = previous_author == "agent" or author != "user"
        if self._store.is_enabled and is_snapshot_needed and previous_author not in (None, author):
            self._take_snapshot()
        self.pending_author = author

    def mark_clean(self) -> None:
        """Record that the history matches the namespace."""
        self.pending_author = None

    def begin_snapshot(self, explicit_author: Author | None) -> Author:
        """Return the author of the snapshot that is starting: `explicit_author`, if there is one.

        The user stays pending, because the rest of their cell may still change variables.
        """
        pending_author = self.pending_author
        if not (explicit_author or pending_author) and "agent" in self._background_authors:
            pending_author = "agent"
        self.pending_author = None if pending_author == "agent" else pending_author
        return explicit_author or pending_author or "user"

    def end_snapshot(self) -> None:
        """Record who has threads or tasks that can change variables before the next snapshot."""
        self._background_authors = self._environment.find_background_authors()

    def assign_background_changes(self) -> None:
        """Mark a clean namespace as dirty if background code may have changed it.

        Such changes are the user's unless the agent has background code. If no code is known to
        have run, the namespace is marked only if a snapshot is cheap.
        """
        if not self._store.is_enabled or self.pending_author is not None:
            return
        authors = self._background_authors
        if "agent" in authors:
            self.pending_author = "agent"
        elif self.is_snapshot_justified(authors) or (
            self._event_store.state.active_run and self._budget.is_snapshot_cheap()
        ):
            self.pending_author = "user"

    def is_snapshot_justified(self, background_authors: set[Author]) -> bool:
        """Return whether the code of `background_authors` calls for an extra snapshot.

        The user's code always does. Code of an unknown author does within the run's budget.
        """
        if "user" in background_authors:
            return True
        if "unknown" in background_authors and self._event_store.state.active_run:
            return self._budget.can_afford_snapshot()
        return False
