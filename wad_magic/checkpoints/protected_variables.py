"""Reverting the agent's changes to the variables that `--protect` names."""

from collections.abc import Callable, Mapping

from wad_magic.errors import UserError
from wad_magic.journal.event_store import EventStore
from wad_magic.storage.history import History, UndoRequester
from wad_magic.storage.revert_policy import RevertPolicy
from wad_magic.variables.snapshotter import LoadResult
from wad_magic.variables.version import VariableVersion, is_same_value

PROTECTION_POLICY = RevertPolicy("protection")


class ProtectedVariables:
    """Reverts right after each snapshot, so that no cell of the user's reads a changed value."""

    def __init__(self, event_store: EventStore) -> None:
        self._event_store = event_store
        self.failures: list[str] = []  # Each is a name followed by the reason.
        self._restored_names: set[str] = set()

    def revert_changes(
        self,
        history: History[VariableVersion],
        restore_variables: Callable[
            [Mapping[str, VariableVersion | None], UndoRequester], LoadResult
        ],
    ) -> None:
        """Restore each protected variable that has changed in `history`, on the main thread."""
        self.failures = []
        versions = self._find_versions(history)
        if versions:
            failed = restore_variables(versions, PROTECTION_POLICY.requester).failed
            self._restored_names |= versions.keys() - failed.keys()
            self.failures += [f"{name} ({reason})" for name, reason in failed.items()]

    def take_restored_names(self) -> list[str]:
        """Return the variables that were restored since the last call."""
        names = sorted(self._restored_names)
        self._restored_names = set()
        return names

    def _find_versions(
        self, history: History[VariableVersion]
    ) -> dict[str, VariableVersion | None]:
        """Return the version to restore for each changed variable, and record any failures."""
        run = self._event_store.state.run
        if run is None:
            return {}
        versions: dict[str, VariableVersion | None] = {}
        for name, revisions in run.checkpoints.protected_since.items():
            if name.startswith("./"):
                continue
            try:
                position = history.get_position(revisions["variables"])
            except UserError, KeyError:
                self.failures.append(f"{name} (its copy is gone)")
                continue
            changes = history.group_changes_by_path(position, history.end_position).get(name)
            if changes:
                decision = PROTECTION_POLICY.choose_version(changes, is_same_value)
                if decision.is_target_lost:
                    self.failures.append(f"{name} (its copy is gone)")
                elif not is_same_value(decision.target, changes[-1].new):
                    versions[name] = decision.target
        return versions
