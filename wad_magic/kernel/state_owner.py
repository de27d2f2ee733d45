"""Which notebook a state directory belongs to, and whether a file is still that notebook."""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from wad_magic.util.loggers import get_logger
from wad_magic.util.private_files import write_atomically

OWNER_FILE_NAME = "owner.json"
_MAX_CELL_COUNT = 400
_MIN_SHARED_SOURCE_COUNT = 3
_logger = get_logger(__name__)


class CellFingerprints(NamedTuple):
    """The cells of a notebook file, by id and by a hash of their source."""

    ids: tuple[str, ...]
    source_hashes: tuple[str, ...]


class StateOwner(NamedTuple):
    """A path can pass to another notebook, but cell ids stay. The field order is stored."""

    path: str
    kernel_key: str
    inode: int = 0
    cell_ids: Collection[str] = ()
    source_hashes: Collection[str] = ()

    def merge_notebook(self, notebook: Path, kernel_key: str, cell_id: str) -> StateOwner:
        """Return this owner updated with the present contents of `notebook`."""
        if not notebook.exists():  # It was moved or deleted, and the other fields identify it.
            return self._replace(path=str(notebook), kernel_key=kernel_key)
        inode = _get_inode(notebook)
        cells = _find_cells(notebook)
        if cells is None:
            return StateOwner(str(notebook), kernel_key, inode)
        ids = list(dict.fromkeys(filter(None, (cell_id, *cells.ids, *self.cell_ids))))
        hashes = cells.source_hashes[:_MAX_CELL_COUNT]
        return StateOwner(str(notebook), kernel_key, inode, ids[:_MAX_CELL_COUNT], hashes)

    def matches_notebook(self, notebook: Path, cell_id: str) -> bool:
        """Return whether the file `notebook` is still this owner. With no evidence, it is."""
        cells = _find_cells(notebook)
        if cells is None or not self.cell_ids:
            return True
        siblings = (path for path in notebook.parent.glob("*.ipynb") if path != notebook)
        is_other_file = self.inode != _get_inode(notebook)
        if is_other_file and any(self.was_moved_to(path, "") for path in siblings):
            return False
        # A tool such as jupytext gives the same cells new ids.
        shared_count = len(set(self.source_hashes) & set(cells.source_hashes))
        required_count = max(_MIN_SHARED_SOURCE_COUNT, len(self.source_hashes) / 2)
        return self._shares_cells(cells, cell_id) or shared_count >= required_count

    def was_moved_to(self, notebook: Path, cell_id: str) -> bool:
        """Return whether `notebook` is this owner renamed. A copy has another inode."""
        if not self.inode or self.inode != _get_inode(notebook):
            return False
        if _get_inode(Path(self.path)) == self.inode:
            return False
        cells = _find_cells(notebook)
        return cells is not None and self._shares_cells(cells, cell_id)

    def _shares_cells(self, cells: CellFingerprints, cell_id: str) -> bool:
        return not set(self.cell_ids).isdisjoint((cell_id, *cells.ids))


def read_owner(state_directory: Path) -> StateOwner | None:
    """Return the owner of `state_directory`, or None if its file is missing or invalid."""
    try:
        return StateOwner(*json.loads((state_directory / OWNER_FILE_NAME).read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def write_owner(state_directory: Path, owner: StateOwner) -> None:
    try:
        with write_atomically(state_directory / OWNER_FILE_NAME) as file:
            file.write(json.dumps(owner).encode())
    except OSError:  # The journal reports a state directory that cannot be written.
        _logger.warning("Could not write the owner of %s", state_directory, exc_info=True)


def _get_inode(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_ino
    return 0


def _find_cells(notebook: Path) -> CellFingerprints | None:
    """Return None if `notebook` cannot be read, or has a format whose cells have no ids."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return _read_cells(notebook, notebook.stat().st_ctime_ns)
    return None


@lru_cache(maxsize=1)
def _read_cells(notebook: Path, _ctime_ns: int) -> CellFingerprints:
    cells = json.loads(notebook.read_bytes())["cells"]
    sources = ("".join(cell["source"]).encode(errors="replace") for cell in cells)
    return CellFingerprints(
        tuple(cell["id"] for cell in cells),
        tuple(hashlib.sha256(source).hexdigest()[:8] for source in sources if source),
    )
