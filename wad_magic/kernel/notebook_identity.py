"""Which notebook this kernel serves, and so which state directory is its own."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs
import psutil
from IPython.core.interactiveshell import InteractiveShell

from wad_magic.journal.file_names import JOURNAL_FILE_NAME
from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.jupyter_server import list_open_notebooks
from wad_magic.kernel.state_owner import OWNER_FILE_NAME, StateOwner, read_owner, write_owner


def get_state_home() -> Path:
    home = os.environ.get("WAD_HOME") or platformdirs.user_state_dir("wad_magic")
    return Path(home).expanduser().resolve()


def get_launcher_pid() -> int:
    """Return the process that started this kernel and restarts it, or 0 if there is none."""
    return int(os.environ.get("JPY_PARENT_PID") or 0)


class NotebookIdentity:
    """Finds the state directory, and follows the notebook through renames."""

    def __init__(self, shell: InteractiveShell, name: str) -> None:
        """A `name` selects the state directory in place of the notebook's path."""
        self._shell = shell
        self._state_home = get_state_home()
        self._name = name
        engine_id = ipykernel_adapter.get_engine_id(shell)
        if name and engine_id is not None:
            self._name = f"{name} engine {engine_id}"
        connection_file = ipykernel_adapter.get_connection_file(shell)
        # Unlike the path, this key survives a rename followed by a restart.
        self._kernel_key = ""
        if connection_file and get_launcher_pid():
            self._kernel_key = _build_kernel_key(connection_file.stem)
        open_notebooks = self._list_open_notebooks()
        launch_path = _get_launch_path(shell) if connection_file else None
        self.last_known_path = open_notebooks.get(self._kernel_key, launch_path)
        self.state_directory = self._find_state_directory(open_notebooks)

    @property
    def has_journal(self) -> bool:
        return (self.state_directory / JOURNAL_FILE_NAME).exists()

    def claim_state_directory(self) -> None:
        """Record that the state directory is this notebook's. The caller holds its lock."""
        if self.last_known_path and not self._name:
            owner = read_owner(self.state_directory) or StateOwner("", "")
            cell_id = ipykernel_adapter.get_current_cell_id(self._shell)
            owner = owner.merge_notebook(self.last_known_path, self._kernel_key, cell_id)
            write_owner(self.state_directory, owner)

    def get_notebook_path(self) -> Path | None:
        """Return the open notebook's file, following any rename."""
        if self.last_known_path and not self.last_known_path.exists():
            self.refresh_notebook_path()
        return self.last_known_path

    def refresh_notebook_path(self) -> None:
        open_notebooks = self._list_open_notebooks()
        self.last_known_path = open_notebooks.get(self._kernel_key, self.last_known_path)
        self.claim_state_directory()

    def _list_open_notebooks(self) -> dict[str, Path]:
        """Return the paths of the Jupyter server's open notebooks, by kernel key."""
        paths = list_open_notebooks(get_launcher_pid()) if self._kernel_key else {}
        return {_build_kernel_key(f"kernel-{kernel_id}"): path for kernel_id, path in paths.items()}

    def _find_state_directory(self, open_notebooks: dict[str, Path]) -> Path:
        if self._name:
            return self._state_home / f"named-{_hash_text(self._name)}"
        notebook = self.last_known_path
        if notebook is None:
            return self._state_home / f"unnamed-{_hash_text(self._kernel_key or uuid.uuid4().hex)}"
        if directory := self._find_owned_directory(notebook, open_notebooks):
            return directory
        directory = self._state_home / f"notebook-{_hash_text(str(notebook))}"
        if (directory / OWNER_FILE_NAME).exists():  # Another notebook once had this path.
            return directory.with_name(f"notebook-{uuid.uuid4().hex}")
        return directory

    def _find_owned_directory(self, notebook: Path, open_notebooks: dict[str, Path]) -> Path | None:
        """Return the directory that matches by kernel, else by a rename, else by path."""
        match_by_rename = None
        match_by_path = None
        cell_id = ipykernel_adapter.get_current_cell_id(self._shell)
        for owner_file in self._state_home.glob(f"notebook-*/{OWNER_FILE_NAME}"):
            directory = owner_file.parent
            owner = read_owner(directory)
            if owner is None:
                continue
            if owner.kernel_key and owner.kernel_key == self._kernel_key:
                return directory
            open_path = str(open_notebooks.get(owner.kernel_key, owner.path))
            if open_path != owner.path:  # It was renamed, and its own kernel has not noticed.
                owner = owner._replace(path=open_path)
                write_owner(directory, owner)
            if owner.path == str(notebook) and owner.matches_notebook(notebook, cell_id):
                if owner.cell_ids or match_by_path is None:
                    match_by_path = directory
            elif owner.was_moved_to(notebook, cell_id):
                match_by_rename = directory
        return match_by_rename or match_by_path


def _build_kernel_key(connection_name: str) -> str:
    return f"{os.uname().nodename}:{get_launcher_pid()}:{connection_name}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _get_launch_path(shell: InteractiveShell) -> Path | None:
    """Return the notebook's path as the front end gave it when the kernel started."""
    if path := shell.user_ns.get("__vsc_ipynb_file__"):
        return Path(path).resolve()
    path = os.environ.get("JPY_SESSION_NAME")
    with suppress(psutil.Error):  # The parent may have exited, or belong to another user.
        parent = psutil.Process(get_launcher_pid() or os.getppid())
        # A kernel started from inside another notebook inherits that notebook's name.
        if parent.environ().get("JPY_SESSION_NAME") == path:
            return None
    return Path(path).resolve() if path else None
