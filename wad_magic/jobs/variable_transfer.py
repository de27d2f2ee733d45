"""The transfer of the notebook's variables to a Python job, and of its results back."""

import inspect
import re
from functools import partial
from typing import Any

from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.jobs import result_file
from wad_magic.jobs.job_directory import JobDirectory
from wad_magic.util.loggers import get_logger
from wad_magic.variables.restore_plan import get_versions_at
from wad_magic.variables.snapshotter import describe_load_error

_NAME_CONFLICT_NOTE = (
    "The job set its own {0}, but in the kernel the returned code reads the kernel's {0}."
)
_logger = get_logger(__name__)


class VariableTransfer:
    """Gives a job the stored copies of the variables, the same ones that undo would restore."""

    def __init__(self, variables: VariableTracker, environment: KernelEnvironment) -> None:
        self._variables = variables
        self._environment = environment

    async def export_current_variables(
        self, job: JobDirectory, code: str, returns: list[str]
    ) -> dict[str, Any]:
        """Export the current revision to `job`, with the fingerprints of the names in `returns`."""
        if not self._variables.is_enabled:
            raise ValueError("The user has turned off the saving of variables. Use a bash job.")
        await self._variables.request_snapshot_if_dirty()
        if reason := self._variables.get_revision()[1].get("variables"):
            raise ValueError(f"The variables could not be copied for the job: {reason}")
        fingerprints = {name: self._get_fingerprint(name) for name in returns}
        revision = self._variables.snapshotter.history.revision
        return self.export_revision(job, revision, code) | {"before": fingerprints}

    def export_revision(self, job: JobDirectory, revision: str, code: str) -> dict[str, Any]:
        """Link the chunks of `revision` into `job`, and return the fields for its spec.

        "variables" has the chunks of each variable, or the reason that it was not saved. "bytes" is
        the size of the groups whose variables `code` mentions.
        """
        snapshotter = self._variables.snapshotter
        versions = get_versions_at(snapshotter.history, snapshotter.history.get_position(revision))
        chunks = {chunk for version in versions.values() for chunk in version.chunks or ()}
        job.link_chunks(snapshotter.chunk_store.directory, chunks)
        mentioned_names = set(re.findall(r"\w+", code)) & versions.keys()
        group_sizes = {versions[name].group: versions[name].size for name in mentioned_names}
        return {
            "variables": {
                name: version.chunks or version.save_error for name, version in versions.items()
            },
            "bytes": sum(group_sizes.values()),
        }

    async def import_variables(self, job: JobDirectory, number: int, has_failed: bool) -> list[str]:
        """Bind the variables that `job` returned, and return a note on each for the agent."""
        bind_variables = partial(self._bind_variables, job, number, has_failed)
        return await self._environment.run_on_main_thread(bind_variables)

    def _bind_variables(self, job: JobDirectory, number: int, has_failed: bool) -> list[str]:
        namespace = self._environment.namespace
        initial_fingerprints = job.spec["before"]
        notes = []
        self._variables.snapshot_if_dirty()
        with (job.path / "result").open("rb") as file:
            for record in result_file.read_records(file):
                name = record.header.name
                if not name.isidentifier():
                    continue
                if record.header.is_requested or name not in namespace:
                    notes.append(
                        self._bind_record(record, number, has_failed, initial_fingerprints)
                    )
                elif not inspect.ismodule(namespace[name]):
                    notes.append(_NAME_CONFLICT_NOTE.format(name))
        self._variables.take_snapshot("agent")
        return notes

    def _bind_record(
        self,
        record: result_file.Record,
        number: int,
        has_failed: bool,
        initial_fingerprints: dict[str, str],
    ) -> str:
        """Load and bind the variable in `record`, and return a note on it.

        It gets an alias if the job failed or the kernel's variable has changed since submission.
        """
        namespace = self._environment.namespace
        name = record.header.name
        try:
            loader = self._variables.snapshotter.create_loader()
            value = loader.load_pickle(
                record.header.pickled, record.get_blob_size, record.read_blob
            )
        except (Exception, SystemExit) as error:
            _logger.debug("Could not load %s from job %d", name, number, exc_info=True)
            return f"{name} could not be loaded: {describe_load_error(error)}"
        if record.header.is_requested and (
            has_failed
            or (name in namespace and initial_fingerprints[name] != self._get_fingerprint(name))
        ):
            alias = f"{name}_job{number}"
            namespace[alias] = value
            reason = "the job failed" if has_failed else f"{name} has changed meanwhile"
            return f"{name} is in the kernel as {alias}, since {reason}."
        namespace[name] = value
        return f"{name} is in the kernel."

    def _get_fingerprint(self, name: str) -> str:
        version = self._variables.snapshotter.history.get_current_version(name)
        return version.fingerprint if version else ""
