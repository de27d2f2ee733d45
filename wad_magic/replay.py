"""Running a report's cells in a scratch copy. Saved reports depend on `begin` and `%replay`.

Each cell starts with the magic that `begin` adds, so none can run in the real directory by mistake.
"""

import atexit
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand

from wad_magic.attribution.process_tags import ProcessTags
from wad_magic.errors import UserError
from wad_magic.files.export import export_files
from wad_magic.journal.file_names import JOURNAL_FILE_NAME
from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.namespace import get_user_variables
from wad_magic.kernel.reload.reloader import ModuleReloader
from wad_magic.patches.kernel_patches import KernelPatches
from wad_magic.processes import unattended
from wad_magic.sandbox.confinement import explain_missing_enforcement
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.history import FileVersion, History
from wad_magic.util.formatting import format_list
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import relocate_paths
from wad_magic.variables import process_state
from wad_magic.variables.groups import GroupLoader, check_store_permissions
from wad_magic.variables.restore_plan import get_versions_at
from wad_magic.variables.version import VariableVersion

# Runs the command $1. The file $0 carries the shell's directory, variables and functions from one
# command to the next.
_SHELL_SCRIPT = """set -a; . "$0" 2>/dev/null
trap '{ export -p; declare -f; printf "cd %q\\n" "$PWD"; } >"$0"' EXIT; eval "$1"
"""
_MAX_SHELL_OUTPUT_LENGTH = 100_000
# Paths are relocated only in containers that are small enough to be settings.
_MAX_CONTAINER_DEPTH = 3
_MAX_CONTAINER_LENGTH = 100
_logger = get_logger(__name__)


def begin(files: str, directory: str, parts: dict[str, str]) -> None:
    """Load a checkpoint into a scratch directory and this kernel, and register `%replay`.

    `files` is the store in the state directory that holds the file history of the working
    directory `directory`. `parts` maps "files" and "variables" to the checkpoint's revisions.
    """
    shell = get_ipython()
    if shell is None or "wad_magic" in shell.meta:
        raise UsageError("Run a report in a kernel of its own, since it replaces the variables.")
    if previous_replay := shell.meta.pop("wad_replay", None):
        previous_replay.close()
    if "files" not in parts or not Path(files).is_dir():
        raise UsageError(f"This machine has no copy of the run's files at {files}.")
    replay = Replay(shell, Path(files), directory)
    shell.meta["wad_replay"] = replay
    replay.load_checkpoint(parts)
    assert shell.magics_manager
    magic = no_var_expand(replay.create_magic())
    shell.magics_manager.register_function(magic, "line_cell", "replay")
    message = f"Working in a copy at {replay.scratch_directory}."
    print(f"{message} {replay.sandbox.limitation_warning}".strip())


@cache
def _create_temporary_root() -> str:
    """Give this kernel a temporary directory that stays writable wherever the real directory is."""
    root = os.path.realpath(tempfile.mkdtemp(prefix="wad-replay-"))
    os.environ["TMPDIR"] = root
    tempfile.tempdir = root
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


class Replay:
    """Repeats the agent's calls in a sandbox that never permits a write to `working_directory`."""

    def __init__(
        self, shell: InteractiveShell, store_directory: Path, working_directory: str
    ) -> None:
        self._shell = shell
        self._store_directory = store_directory
        self._working_directory = working_directory
        self._temporary_directory = Path(tempfile.mkdtemp(dir=_create_temporary_root()))
        self.scratch_directory = self._temporary_directory / Path(working_directory).name
        self.scratch_directory.mkdir()
        self.sandbox = Sandbox(Path(working_directory))
        self._exit_stack = ExitStack()
        self._exit_stack.callback(shutil.rmtree, self._temporary_directory, ignore_errors=True)
        process_tags = ProcessTags(bytes(self.scratch_directory))
        self._patches = KernelPatches(self.sandbox, process_tags, tuple)
        self._exit_stack.callback(self._patches.close)
        self._patches.install_patches()
        self.sandbox.set_policy(str(self.scratch_directory), (), is_enabled=True)
        if not explain_missing_enforcement():
            self._confine_kernel()
        self._modules = ModuleReloader(shell.user_ns, self._patches.shared_pools.invalidate_workers)
        self._initial_names = set(get_user_variables(shell))
        atexit.register(self.close)

    def close(self) -> None:
        self._exit_stack.close()

    def create_magic(self) -> Callable[[str, str], None]:
        """Return the magic as a function, since IPython cannot set attributes on a method."""

        def replay_call(line: str, cell: str = "") -> None:
            """Repeat one of the agent's calls in the scratch copy."""
            action, _, arguments = line.partition(" ")
            source = self._relocate_text(cell or "")
            with self._patches.enter_python_call():
                self._modules.reload_changed_modules(str(self.scratch_directory))
                self._run_action(action, arguments, source)
                self._modules.scan_modules(str(self.scratch_directory))

        return replay_call

    def load_checkpoint(self, revisions: dict[str, str]) -> None:
        """Load the files and variables of `revisions`, and print which are unavailable."""
        os.chdir(self.scratch_directory)
        try:
            if "files" in revisions:
                self._load_files(revisions["files"])
            if "variables" in revisions:
                self._load_variables(revisions["variables"])
        except UserError as error:
            print(error)

    def _confine_kernel(self) -> None:
        # Jupyter and IPython continue to write the connection file and the history.
        writable_directories = []
        if self._shell.ipython_dir:
            writable_directories.append(str(self._shell.ipython_dir))
        if connection_file := ipykernel_adapter.get_connection_file(self._shell):
            writable_directories.append(str(connection_file.parent))
        self.sandbox.confine_kernel(writable_directories)

    def _run_action(self, action: str, arguments: str, source: str) -> None:
        match action:
            case "python":
                self._run_python(source)
            case "job":
                self._run_python_job(source, returned_names=arguments.split())
            case "bash" | "job-bash":
                self._run_bash(source)
            case "write" | "edit":
                self._apply_file_change(call_id=arguments.split()[0])
            case "state":
                self.load_checkpoint(json.loads(arguments))
            case _:
                print("Skipped, since it did not come to an end in the run.")

    def _load_files(self, revision: str) -> None:
        history = History(self._store_directory / "changes", FileVersion.from_fields)
        chunk_store = ChunkStore(self._store_directory / "pieces")
        if missing_paths := export_files(history, chunk_store, revision, self.scratch_directory):
            print(f"There is no copy of: {format_list(missing_paths)}")
        self._modules.reload_changed_modules(str(self.scratch_directory))

    def _load_variables(self, revision: str) -> None:
        directory = self._store_directory.parent / "variables"
        namespace = self._shell.user_ns
        check_store_permissions(directory / "pieces")
        history = History(directory / "changes", VariableVersion.from_fields)
        versions = get_versions_at(history, history.get_position(revision))
        for name in get_user_variables(self._shell).keys() - self._initial_names - versions.keys():
            del namespace[name]
        loader = GroupLoader(ChunkStore(directory / "pieces"), namespace, [], {})
        missing_names = []
        # Restore the imports first, since unpickling the other values may need them.
        for name in sorted(versions, key=lambda name: name != process_state.IMPORTS_NAME):
            try:
                self._restore_variable(name, loader.load_group(versions[name].chunks or ())[name])
            except Exception:  # Unpickling runs arbitrary code.
                _logger.debug("Could not load the variable %s", name, exc_info=True)
                missing_names.append(name)
        if missing_names:
            print(f"These variables are not here: {format_list(missing_names)}")

    def _restore_variable(self, name: str, value: Any) -> None:
        if name == process_state.IMPORTS_NAME:
            search_paths = [*map(self._relocate_text, value[0]), str(self.scratch_directory)]
            value = (search_paths, value[1])
            sys.path[:] = map(self._relocate_text, sys.path)
        if name in process_state.PSEUDO_VARIABLE_NAMES:
            process_state.restore_process_state(name, value)
        else:
            self._shell.user_ns[name] = self._relocate_value(value)

    def _relocate_value(self, value: Any, max_depth: int = _MAX_CONTAINER_DEPTH) -> Any:
        """Relocate a string or a path, or those in a small list or dict, which is mutated."""
        if type(value) is str or isinstance(value, Path):
            return type(value)(self._relocate_text(str(value)))
        if max_depth and type(value) in (dict, list) and len(value) <= _MAX_CONTAINER_LENGTH:
            keys = list(value) if isinstance(value, dict) else range(len(value))
            for key in keys:
                value[key] = self._relocate_value(value[key], max_depth - 1)
        return value

    def _relocate_text(self, text: str) -> str:
        """Replace the working directory in `text` with the scratch directory."""
        return relocate_paths(text, self._working_directory, str(self.scratch_directory))

    def _run_python(self, source: str) -> None:
        """Run `source` as a cell. As in the run, an exception is shown and does not propagate."""
        self._modules.record_imports(source)
        with ipykernel_adapter.suspend_running_loop():
            self._shell.run_cell(source)

    def _run_python_job(self, source: str, returned_names: list[str]) -> None:
        """Run `source`, and then revert its bindings of all names except `returned_names`."""
        namespace = self._shell.user_ns
        previous_values = get_user_variables(self._shell)
        self._run_python(source)
        new_names = get_user_variables(self._shell).keys() - previous_values.keys()
        for name in new_names.difference(returned_names):
            del namespace[name]
        for name, value in previous_values.items():
            if name not in returned_names:
                namespace[name] = value

    def _run_bash(self, command: str) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            subprocess.run(
                ["/bin/bash", "-c", _SHELL_SCRIPT, self._temporary_directory / "shell", command],
                cwd=self.scratch_directory,
                env=unattended.build_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            output.seek(0)
            print(output.read(_MAX_SHELL_OUTPUT_LENGTH), end="")

    def _apply_file_change(self, call_id: str) -> None:
        """Repeat the `write` or `edit` call `call_id`."""
        arguments = _read_call_input(self._store_directory.parent / JOURNAL_FILE_NAME, call_id)
        path = self.scratch_directory / self._relocate_text(arguments["file_path"])
        text = arguments.get("content")
        try:
            if text is None:
                text = _replace_text(
                    self._relocate_text(path.read_bytes().decode()),
                    self._relocate_text(arguments["old_string"]),
                    arguments["new_string"],
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._relocate_text(text).encode())
            print(f"Wrote {arguments['file_path']}")
        except OSError as error:
            print(error)


def _read_call_input(journal_path: Path, call_id: str) -> Any:
    """Return the arguments of the tool call `call_id`, which the report omits for its size."""
    marker = f'"id":"{call_id}","name"'.encode()
    with journal_path.open("rb") as journal:
        reply = json.loads(next(line for line in journal if marker in line))
    [call] = (block for block in reply["content"] if block.get("id") == call_id)
    return call["input"]


def _replace_text(text: str, old_string: str, new_string: str) -> str:
    """Replace each `old_string` in `text`, treating CRLF and LF as equal."""
    pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old_string)))
    return re.sub(pattern, lambda _: new_string, text)
