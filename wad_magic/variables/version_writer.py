"""Comparing a scan of the namespace with the history, and storing the versions that are new."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from wad_magic.journal.events import Author
from wad_magic.redaction import Redactor
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.eviction import Evictor
from wad_magic.storage.history import History
from wad_magic.variables.blob_search import contains_any_string, list_strings
from wad_magic.variables.groups import GroupWriter
from wad_magic.variables.packed import PackedPickle
from wad_magic.variables.process_state import PSEUDO_VARIABLE_NAMES
from wad_magic.variables.scanner import ScanResult
from wad_magic.variables.version import VariableVersion, is_same_value, measure_value


class _WriteResult(NamedTuple):
    """The chunks in which a variable was stored, or the reason that it was not."""

    name: str
    size: int = 0
    chunks: tuple[str, ...] | None = None
    error: str = ""


class VersionWriter:
    """Writes changed variables to `store`. `create_evictor` takes the names being replaced."""

    def __init__(
        self,
        history: History[VariableVersion],
        store: ChunkStore,
        create_evictor: Callable[[Collection[str]], Evictor],
        redactor: Redactor,
        kernel_id: str,
    ) -> None:
        self._history = history
        self._group_writer = GroupWriter(store)
        self._create_evictor = create_evictor
        self._redactor = redactor
        self._kernel_id = kernel_id
        self._loaded_fingerprints: dict[str, str] = {}

    def record_loaded_variables(self, names: Collection[str], scan: ScanResult) -> None:
        """Treat the pickles that `scan` has for the just restored `names` as unchanged.

        A loaded object may pickle to other bytes than its original did.
        """
        for name in names:
            if name in scan.pickles:
                self._loaded_fingerprints[name] = scan.pickles[name].fingerprint

    def write_changes(
        self, values: Mapping[str, Any], scan: ScanResult, author: Author
    ) -> dict[str, VariableVersion | None]:
        """Store and return the versions that differ from the history's, with None if deleted."""
        deleted_names = self._history.latest_changes.keys() - values.keys()
        versions: dict[str, VariableVersion | None] = dict.fromkeys(deleted_names)
        for name, error in scan.errors.items():
            fingerprint = f"{self._kernel_id}-{id(values[name])}"
            version = self._create_version(name, values[name], fingerprint, author, error)
            if not is_same_value(version, self._history.get_current_version(name)):
                versions[name] = version
        changed_groups = self._find_changed_groups(scan)
        changed_names = (name for group in changed_groups for name in group)
        evictor = self._create_evictor({*versions, *changed_names})
        secrets = self._redactor.distinctive_secrets
        # The smallest groups go first, so that as many as possible fit in the store.
        changed_groups.sort(key=lambda group: sum(scan.pickles[name].size for name in group))
        for fingerprints in changed_groups:
            results = self._write_group(fingerprints, values, scan, evictor, secrets)
            for name, size, chunks, error in results:
                version = self._create_version(
                    name, values[name], fingerprints[name], author, error
                )
                group = tuple(fingerprints)
                versions[name] = version._replace(size=size, group=group, chunks=chunks)
        return versions

    def _find_changed_groups(self, scan: ScanResult) -> list[dict[str, str]]:
        """Return the fingerprints, by name, of each group whose values or members have changed."""
        changed_groups = []
        for group in scan.groups:
            fingerprints = {name: self._resolve_fingerprint(name, scan) for name in group}
            for name in group:
                old = self._history.get_current_version(name)
                if not old or old.fingerprint != fingerprints[name] or old.group != group:
                    changed_groups.append(fingerprints)
                    break
        return changed_groups

    def _resolve_fingerprint(self, name: str, scan: ScanResult) -> str:
        """Return the fingerprint of `name`: the stored one if it is unchanged since its restore."""
        fingerprint = scan.pickles[name].fingerprint
        old = self._history.get_current_version(name)
        if old and self._loaded_fingerprints.get(name) == fingerprint:
            return old.fingerprint
        self._loaded_fingerprints.pop(name, None)
        return fingerprint

    def _create_version(
        self, name: str, value: object, fingerprint: str, author: Author, save_error: str
    ) -> VariableVersion:
        old = self._history.get_current_version(name)
        was_user_variable = old is not None and old.is_user_variable
        is_changed = old is None or old.fingerprint != fingerprint
        return VariableVersion(
            fingerprint,
            kind=type(value).__name__,
            measures=measure_value(value),
            is_user_variable=was_user_variable or (author == "user" and is_changed),
            save_error=save_error and self._redactor(save_error),  # It may quote the value.
        )

    def _write_group(
        self,
        fingerprints: dict[str, str],
        values: Mapping[str, Any],
        scan: ScanResult,
        evictor: Evictor,
        secrets: Collection[str],
    ) -> Iterator[_WriteResult]:
        """Write the variables in `fingerprints` as one pickle, without those that cannot be."""
        pickles = {}
        for name in fingerprints:
            packed = scan.pickles[name]
            if not packed.blobs:  # The scanner did not pickle an unchanged flat container.
                packed = scan.packer.pack_value(values[name])
            if self._holds_secret(name, values[name], packed, secrets):
                yield _WriteResult(name, error="is or holds a secret")
            else:
                pickles[name] = packed
        while pickles:
            names = sorted(pickles)
            if len(names) > 1:
                packed = scan.packer.pack_value({name: values[name] for name in names})
            else:
                packed = pickles[names[0]]
            group_fingerprints = {name: fingerprints[name] for name in names}
            if chunks := self._group_writer.write_group(packed, group_fingerprints, evictor):
                size = packed.size
                yield from (_WriteResult(name, size, chunks) for name in names)
                return
            largest_name = max(names, key=lambda name: pickles[name].size)
            del pickles[largest_name]
            yield _WriteResult(largest_name, error="is too large for the store")

    def _holds_secret(
        self, name: str, value: object, packed: PackedPickle, secrets: Collection[str]
    ) -> bool:
        if name in PSEUDO_VARIABLE_NAMES:
            return False
        blobs = packed.blobs.values()
        return (
            (type(value) is str and self._redactor.is_secret(name, value))
            or self._redactor.contains_key("\n".join(list_strings(blobs)))
            or contains_any_string(blobs, secrets)
        )
