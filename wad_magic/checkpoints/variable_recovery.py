"""Loading the variables of a previous kernel into a new one."""

import time
from collections.abc import Callable, Collection, Iterable
from datetime import datetime

from wad_magic.checkpoints.variable_changes import format_reasons
from wad_magic.checkpoints.variable_store import VariableStore
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.journal.events import Author
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.util.formatting import format_duration, format_list
from wad_magic.util.text import replace_surrogates
from wad_magic.variables.process_state import PSEUDO_VARIABLE_NAMES
from wad_magic.variables.snapshotter import LoadResult

_MAX_RESTORED_NAME_COUNT = 200
_MAX_EXISTING_NAME_COUNT = 50


class VariableRecovery:
    """Restores the last snapshot of a previous kernel, and describes the result."""

    def __init__(
        self,
        runtime_status: RuntimeStatus,
        environment: KernelEnvironment,
        store: VariableStore,
        take_snapshot: Callable[[Author, Collection[str]], None],
    ) -> None:
        self._runtime_status = runtime_status
        self._environment = environment
        self._store = store
        self._take_snapshot = take_snapshot
        self.agent_note = ""  # Valid until the next run starts.
        self.user_message = ""  # Valid until the next start or resume.

    def has_crashed_while_loading(self) -> bool:
        """Return whether the last kernel died loading a variable, which recovery will now skip."""
        if not self._store.is_enabled:
            return False
        snapshotter = self._store.snapshotter
        crashing_groups = snapshotter.crashing_groups
        versions, _ = snapshotter.get_unrecovered_variables()
        return any(
            version and version.chunks and version.chunks[0] in crashing_groups
            for version in versions.values()
        )

    async def recover_variables(self) -> None:
        """Load each variable of the previous kernel whose name is not bound in this one."""
        self.user_message = ""
        with self._runtime_status.warn_on_failure("load the variables"):
            if self._has_unrecovered_variables():
                self._runtime_status.set_activity("starting", "Loading the variables")
                self.agent_note = await self._environment.run_on_main_thread(self._load_variables)

    def clear_note(self) -> None:
        self.agent_note = ""

    def _has_unrecovered_variables(self) -> bool:
        if not self._store.is_enabled:
            return False
        versions, _ = self._store.snapshotter.get_unrecovered_variables()
        return bool(versions)

    def _load_variables(self) -> str:
        """Restore the variables on the main thread, and return the note for the agent."""
        snapshotter = self._store.snapshotter
        current_variables = self._environment.get_variables()
        saved_versions, save_time = snapshotter.get_unrecovered_variables()
        age = format_duration(time.time() - save_time)
        missing_versions = {
            name: version
            for name, version in saved_versions.items()
            if name not in current_variables
        }
        result = snapshotter.restore_variables(missing_versions, "recovery")
        self._take_snapshot("user", result.restored)
        snapshotter.discard_unrecovered_variables()
        existing_names = _list_real_names(saved_versions.keys() & current_variables.keys())
        return self._report_result(result, existing_names, save_time, age)

    def _report_result(
        self, result: LoadResult, existing_names: list[str], save_time: float, age: str
    ) -> str:
        """Set the user's message and warning, and return the note for the agent."""
        restored_names = _list_real_names(result.restored)
        failures = {name: result.failed[name] for name in _list_real_names(result.failed)}
        if restored_names:
            self.user_message = f"Variables loaded, as of {age} ago: {format_list(restored_names)}"
            lines = [
                f"These variables are back as they were {age} ago, at "
                f"{datetime.fromtimestamp(save_time):%H:%M:%S}, and any later change to them is "
                f"lost: {format_list(restored_names, _MAX_RESTORED_NAME_COUNT)}."
            ]
        else:
            self.user_message = ""
            lines = ["No variable was brought back."]
        if existing_names:
            name_list = format_list(existing_names, _MAX_EXISTING_NAME_COUNT)
            lines.append(f"These existed already, and were not replaced: {name_list}.")
        warning = ""
        if failures:
            lines.append(f"These are not back: {format_reasons(failures)}.")
            warning = f"Variables that are not back: {format_reasons(failures)}"
        self._runtime_status.set_warning("loading", warning)
        return replace_surrogates("\n".join(lines))


def _list_real_names(names: Iterable[str]) -> list[str]:
    """Return `names` sorted, without the pseudo-variables that hold process state."""
    return sorted(set(names).difference(PSEUDO_VARIABLE_NAMES))
