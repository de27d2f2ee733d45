"""Which changes may be reverted. Undo, rollback and protection all use this one policy."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wad_magic.journal.events import AGENT_AUTHORS
from wad_magic.storage.history import Change, StoredVersion, UndoRequester


class Decision[V: StoredVersion](NamedTuple):
    """The version that one file or variable is restored to."""

    target: V | None
    kept_change: Change[V] | None  # The latest change that is kept. No earlier one is reverted.
    reverts_uncertain: bool  # A change by an unknown author is among those that are reverted.
    is_target_lost: bool = False  # The correct version may be in a corrupt change set.


@dataclass(frozen=True)
class RevertPolicy:
    """Decides which changes are reverted on behalf of `requester`.

    `includes_uncertain(name)` returns whether an unknown author's change to `name` is reverted.
    """

    requester: UndoRequester
    includes_uncertain: Callable[[str], bool] = lambda _: False

    @property
    def is_forced(self) -> bool:
        """Whether the user has named what to restore, so that any author's change is reverted."""
        return self.requester == "user_by_name"

    def may_revert[V: StoredVersion](self, change: Change[V]) -> bool:
        """Return whether `change` may be reverted, disregarding later changes."""
        if self.is_forced or change.author in AGENT_AUTHORS:
            return True
        is_protection = self.requester == "protection"
        match change.author:
            case "unknown":
                return is_protection or self.includes_uncertain(change.path)
            case "restart":  # A variable was lost with the kernel, or a cell recreated it.
                return change.new is None or not is_protection
            case "undo" if change.requester == "user_by_name":
                return self.requester == "user"
            case "undo":
                return change.requester != "user" or not is_protection
        return False

    def choose_version[V: StoredVersion](
        self,
        changes: Sequence[Change[V]],
        is_same: Callable[[V | None, V | None], bool],
        related_changes: Iterable[Change[V]] = (),
    ) -> Decision[V]:
        """Choose the version to restore, given the `changes` to one name since the checkpoint.

        `related_changes` are those of other names that are consistent only together with this one.
        """
        baseline = changes[0].old
        effective = [change for change in changes if not is_same(change.old, change.new)]
        if effective and effective[-1].author == "undo" and is_same(baseline, changes[-1].new):
            # An earlier undo has already restored it.
            return Decision(baseline, kept_change=None, reverts_uncertain=False)
        related = [change for change in related_changes if not is_same(change.old, change.new)]
        kept = [change for change in (*effective, *related) if not self.may_revert(change)]
        kept_change = max(kept, key=lambda change: change.position, default=None)
        kept_position = kept_change.position if kept_change else -1
        retained = [change for change in effective if change.position <= kept_position]
        reverted = [change for change in effective if change.position > kept_position]
        target = _find_copy(retained[-1].new if retained else baseline, changes, is_same)
        if self.is_forced:
            return Decision(target, kept_change, reverts_uncertain=False)
        return Decision(
            target,
            kept_change,
            reverts_uncertain=any(change.author == "unknown" for change in reverted),
            is_target_lost=any(change.is_old_lost for change in reverted),
        )


def _find_copy[V: StoredVersion](
    version: V | None, changes: Sequence[Change[V]], is_same: Callable[[V | None, V | None], bool]
) -> V | None:
    """Return `version`, or if it has no copy, an equal version in `changes` that has one.

    A version that exceeded the capacity is copied later if space becomes available.
    """
    if version and version.chunks is None:
        for change in changes:
            if change.new and change.new.chunks and is_same(change.new, version):
                return change.new
    return version
