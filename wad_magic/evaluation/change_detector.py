"""Detecting the agent's changes that can affect the score or the check."""

from collections.abc import Iterator

from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.evaluation.dependencies import EvaluationDependencies
from wad_magic.files.restore_plan import NOTES_FILE_NAME
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.storage.history import find_repository, is_directory, is_same_content, list_parents
from wad_magic.util.formatting import format_variable_changes
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import replace_surrogates

_MAX_NAME_COUNT = 10
_RELEVANT_AUTHORS: tuple[ev.Author, ...] = (*ev.POSSIBLE_AGENT_AUTHORS, "undo")
_logger = get_logger(__name__)


class ChangeDetector:
    """Compares the present files and variables with those of earlier evaluations."""

    def __init__(
        self,
        event_store: EventStore,
        environment: KernelEnvironment,
        snapshotters: SnapshotterRegistry,
        variables: VariableTracker,
    ) -> None:
        self._event_store = event_store
        self._environment = environment
        self._snapshotters = snapshotters
        self._variables = variables

    def find_dependencies(self) -> EvaluationDependencies:
        """Return the variables and files that the run's score and check name."""
        run = self._event_store.run
        return EvaluationDependencies.from_options(
            run.options, self._environment.get_variables(), run.working_directory
        )

    async def has_changes(self) -> bool:
        """Return whether the agent may have changed anything since the last evaluation."""
        revisions = self._event_store.run.scoreboard.evaluated_revisions
        if not (self._variables.is_enabled and "files" in revisions and "variables" in revisions):
            return True
        try:
            if any(path != NOTES_FILE_NAME for path in self._list_changed_paths(revisions)):
                return True
            return await self._has_variable_changes(revisions)
        except UserError:
            _logger.debug("The last evaluated state is unavailable", exc_info=True)
            return True

    async def list_changed_dependencies(self) -> tuple[str, ...]:
        """Describe the run's changes to the user's variables and files that are dependencies."""
        baseline = self._event_store.run.checkpoints.baseline_revisions
        dependencies = self.find_dependencies()
        if dependencies.variables and self._variables.has_unsaved_agent_changes:
            await self._variables.request_snapshot()
        descriptions = self._describe_changed_variables(baseline, dependencies.variables)
        if dependencies.files and "files" in baseline:
            input_paths = set(dependencies.files)
            try:
                for path in self._list_changed_paths(baseline):
                    if not input_paths.isdisjoint([path, *list_parents(path)]):
                        descriptions.append(path)
            except UserError:
                _logger.debug("The initial files of the run are unavailable", exc_info=True)
        if len(descriptions) > _MAX_NAME_COUNT:
            descriptions = [*descriptions[:_MAX_NAME_COUNT], "…"]
        return tuple(map(replace_surrogates, descriptions))

    async def _has_variable_changes(self, since: ev.Revisions) -> bool:
        """Return whether a variable changed after `since`, or a dependency cannot be compared."""
        variables = self._variables
        if variables.has_unsaved_agent_changes:
            await variables.request_snapshot()
        revisions = variables.get_revision().revisions
        dependencies = self.find_dependencies()
        if not revisions:
            return True
        unsaved_names = variables.snapshotter.history.versions_without_copy.keys()
        if not unsaved_names.isdisjoint([*dependencies.variables, *dependencies.models]):
            return True
        return bool(variables.describe_changes(since, revisions, _RELEVANT_AUTHORS))

    def _describe_changed_variables(self, since: ev.Revisions, names: list[str]) -> list[str]:
        if not self._variables.is_enabled:
            return []
        revisions = self._variables.get_revision().revisions
        changes = self._variables.describe_changes(
            since, revisions, ["agent", "undo"], users_only=True
        )
        return format_variable_changes({name: changes[name] for name in changes if name in names})

    def _list_changed_paths(self, since: ev.Revisions) -> Iterator[str]:
        """Yield the files outside `.git` that the agent may have changed after `since`."""
        directory = self._event_store.run.working_directory
        history = self._snapshotters.open_snapshotter(directory).history
        start = history.get_position(since["files"])
        for path, changes in history.group_changes_by_path(start, history.end_position).items():
            if not any(change.author in _RELEVANT_AUTHORS for change in changes):
                continue
            old = changes[0].old
            new = changes[-1].new
            if not (is_same_content(old, new) or find_repository(path) or is_directory(old or new)):
                yield path
