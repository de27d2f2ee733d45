"""Deciding what an undo does to each variable."""

from collections.abc import Collection
from dataclasses import dataclass, field

from wad_magic.storage.history import Change, History
from wad_magic.storage.revert_policy import RevertPolicy
from wad_magic.variables.process_state import PSEUDO_VARIABLE_NAMES
from wad_magic.variables.version import VariableVersion, is_same_value


@dataclass
class VariableRestorePlan:
    """The versions to restore, and each way in which the result differs from the target."""

    versions: dict[str, VariableVersion | None] = field(default_factory=dict)
    # The names whose values change. The others in `versions` are only rebound.
    changing: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)  # These get the user's latest version.
    # These keep a version by an unknown author.
    uncertain_kept: list[str] = field(default_factory=list)
    uncertain_reverted: list[str] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)  # Why each cannot be restored.
    recreated: list[str] = field(default_factory=list)  # These replace a new kernel's own values.
    unshared: set[str] = field(default_factory=set)  # They shared objects with a restored variable.


def get_versions_at(history: History[VariableVersion], position: int) -> dict[str, VariableVersion]:
    """Return the version of each variable that existed at `position` in `history`."""
    versions = {}
    for name, changes in history.group_changes_by_path(0, position).items():
        if version := changes[-1].new:
            versions[name] = version
    return versions


def plan_variable_restore(
    history: History[VariableVersion], position: int, policy: RevertPolicy, names: Collection[str]
) -> VariableRestorePlan:
    """Plan the restore of `position` in `history`. If `names` is not empty, only for those."""
    plan = VariableRestorePlan()
    changes_by_name = history.group_changes_by_path(position, history.end_position)
    for name, changes in sorted(changes_by_name.items()):
        if not names or name in names:
            _plan_variable(plan, name, changes, policy)
    plan.changing = [
        name
        for name, version in plan.versions.items()
        if not is_same_value(version, history.get_current_version(name))
    ]
    _complete_groups(plan, history, restores_aliases=bool(names))
    _find_unshared_variables(plan, history)
    # A kept variable changes only if a restart lost it.
    plan.kept = [name for name in plan.kept if name not in plan.changing]
    if not names:
        plan.blocked |= {
            name: version.save_error for name, version in history.versions_without_copy.items()
        }
    for reported_names in (plan.changing, plan.kept, plan.conflicts):
        reported_names[:] = [name for name in reported_names if name not in PSEUDO_VARIABLE_NAMES]
    latest = history.latest_changes
    plan.recreated = [
        name for name in plan.changing if name in latest and latest[name].author == "restart"
    ]
    return plan


def _plan_variable(
    plan: VariableRestorePlan,
    name: str,
    changes: list[Change[VariableVersion]],
    policy: RevertPolicy,
) -> None:
    """Add the decision for `name` to `plan`. `changes` are those since the target position."""
    original = changes[0].old
    current = changes[-1].new
    target, kept_change, reverts_uncertain, is_lost = policy.choose_version(changes, is_same_value)
    if is_lost:
        plan.blocked[name] = "had its earlier version in a damaged change set"
        return
    if kept_change and not is_same_value(target, original):
        if kept_change.author == "unknown":
            plan.uncertain_kept.append(name)
        elif any(map(_is_agent_modification, changes)):
            plan.conflicts.append(name)
        else:
            plan.kept.append(name)
    is_changing = not is_same_value(target, current)
    if reverts_uncertain and is_changing:
        plan.uncertain_reverted.append(name)
    # An equal value is reloaded if it no longer shares objects with all of its former group.
    must_rejoin_group = (
        target
        and target.chunks
        and current
        and not kept_change
        and not set(target.group) <= set(current.group)
    )
    if not (is_changing or must_rejoin_group):
        return
    for version in (target, current):
        if version and version.chunks is None:
            plan.blocked[name] = version.save_error
            return
    plan.versions[name] = target


def _is_agent_modification(change: Change[VariableVersion]) -> bool:
    return change.author == "agent" and not is_same_value(change.old, change.new)


def _complete_groups(
    plan: VariableRestorePlan, history: History[VariableVersion], restores_aliases: bool
) -> None:
    """Load the other members of each restored group from the same pickle, where that suits them.

    Variables share objects only if they are loaded from one pickle. With `restores_aliases`, an
    alias of a restored variable is restored too.
    """
    all_changes = history.group_changes_by_path(0, history.end_position)
    assigned_names: set[str] = set()
    # The user's versions come first: they are later, so their pickles more likely suit the rest.
    user_names = {*plan.kept, *plan.conflicts}
    for name in sorted(plan.versions, key=lambda name: name not in user_names):
        version = plan.versions[name]
        if not version or name in assigned_names:
            continue
        for member in version.group:
            stored = _find_version_in_chunks(all_changes[member], version.chunks)
            target = plan.versions.get(member, history.get_current_version(member))
            is_alias = (
                restores_aliases
                and is_same_value(stored, version)
                and _is_current_alias(history, member, name)
            )
            if is_alias and not is_same_value(stored, target):
                target = stored
                plan.changing.append(member)
            can_share_pickle = stored and target and target.chunks and is_same_value(stored, target)
            if can_share_pickle and member not in assigned_names:
                plan.versions[member] = stored
                assigned_names.add(member)
            elif target:
                plan.unshared.add(member)


def _find_version_in_chunks(
    changes: list[Change[VariableVersion]], chunks: tuple[str, ...] | None
) -> VariableVersion | None:
    for change in changes:
        if change.new and change.new.chunks == chunks:
            return change.new
    return None


def _is_current_alias(history: History[VariableVersion], name: str, other_name: str) -> bool:
    """Return whether the two variables are now in one group and have the same value."""
    version = history.get_current_version(name)
    if not version or other_name not in version.group:
        return False
    return is_same_value(version, history.get_current_version(other_name))


def _find_unshared_variables(plan: VariableRestorePlan, history: History[VariableVersion]) -> None:
    """Add to `plan.unshared` the variables that stay while a member of their group is reloaded."""
    for name, target in plan.versions.items():
        current = history.get_current_version(name)
        if current and target:
            plan.unshared.update(set(current.group) - plan.versions.keys())
