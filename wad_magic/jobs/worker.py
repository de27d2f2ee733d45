"""The process of a Python job, which runs its cells on copies of the variables that they use."""

import ast
import builtins
import io
import json
import linecache
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from wad_magic.attribution import context
from wad_magic.jobs.name_analysis import find_names_read_by_code, find_names_read_by_functions
from wad_magic.jobs.result_file import (
    CELL_RECORD_NAME,
    SCORE_RECORD_NAME,
    RecordHeader,
    write_record,
)
from wad_magic.patches import process_pools
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.variables.blob_search import contains_any_string
from wad_magic.variables.groups import GroupLoader
from wad_magic.variables.pickler import Packer
from wad_magic.variables.process_state import IMPORTS_NAME, restore_process_state
from wad_magic.variables.rebuild import live_globals

_SOURCE_FILENAME = "<job>"


class Worker:
    """Runs the job in `directory`. Its namespace is the process's `__main__`, as in a notebook."""

    def __init__(self, directory: Path) -> None:
        self._spec = json.loads((directory / "spec.json").read_bytes())
        self._result_file = os.fdopen(int(os.environ.pop("WAD_RESULT")), "wb")
        self._main_module = ModuleType("__main__")
        sys.modules["__main__"] = self._main_module
        self._namespace = vars(self._main_module)
        self._namespace.update(
            __builtins__=builtins, display=self._display_values, __getattr__=self._load_on_demand
        )
        self._loader = GroupLoader(ChunkStore(directory / "pieces"), self._namespace, [], {})
        self._load_errors: dict[str, str] = {}
        # The id of each value that the job did not create, which shows whether it rebound the name.
        self._loaded_ids = {"display": id(self._namespace["display"])}
        self._pid = os.getpid()

    def run_cells(self) -> int:
        """Run the cells, send their results, and return the exit code."""
        has_failed = False
        try:
            for source in self._spec["cells"]:
                self._execute_cell(source)
                write_record(self._result_file, RecordHeader(CELL_RECORD_NAME, {}))
        except BaseException as error:
            is_clean_exit = isinstance(error, SystemExit) and not error.code
            if not is_clean_exit:
                has_failed = True
                self._print_error(error)
        self.send_figures()
        is_complete = self._send_variables(has_failed)
        return 0 if is_complete and not has_failed else 1

    def send_score(self, score: float) -> None:
        write_record(self._result_file, RecordHeader(SCORE_RECORD_NAME, {}, score=score))

    def send_figures(self) -> None:
        """Send and close the open matplotlib figures. In a forked child, do nothing."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot or os.getpid() != self._pid:
            return
        for number in pyplot.get_fignums():
            png = io.BytesIO()
            try:
                pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
                write_record(
                    self._result_file, RecordHeader("", {"": png.tell()}), [png.getvalue()]
                )
            except Exception as error:
                print(f"A figure could not be drawn: {error}")
            pyplot.close(number)

    def _execute_cell(self, source: str) -> None:
        lines = source.splitlines(keepends=True)
        linecache.cache[_SOURCE_FILENAME] = (len(source), None, lines, _SOURCE_FILENAME)
        tree = ast.parse(source, _SOURCE_FILENAME)
        match tree.body:
            case [*_, ast.Expr() as last_statement] if not source.rstrip().endswith(";"):
                display = ast.Name("display", ast.Load())
                last_statement.value = ast.Call(display, [last_statement.value], [])
        code = compile(ast.fix_missing_locations(tree), _SOURCE_FILENAME, "exec", dont_inherit=True)
        self._load_variables(set(find_names_read_by_code(code)))
        exec(code, self._namespace)

    def _load_variables(self, names: set[str]) -> None:
        """Load the saved variables in `names`, and those that their code reads, transitively."""
        saved_names = self._spec["variables"].keys()
        required_names = set(names)
        attempted_names = {*self._namespace, *self._loaded_ids}
        while new_names := (required_names & saved_names) - attempted_names:
            attempted_names |= new_names
            for name in new_names:
                self._load_variable(name)
            required_names |= find_names_read_by_functions(self._namespace)
        self._import_submodules(required_names)

    def _load_variable(self, name: str) -> None:
        """Bind the saved variable `name`, or record why it cannot be loaded."""
        chunks_or_error = self._spec["variables"][name]
        if isinstance(chunks_or_error, str):
            self._load_errors[name] = f"it {chunks_or_error}"
            return
        try:
            self._namespace[name] = self._loader.load_group(tuple(chunks_or_error))[name]
            self._loaded_ids[name] = id(self._namespace[name])
        except Exception as error:  # Reported if the job then fails on the name.
            self._load_errors[name] = str(error)

    def _import_submodules(self, names: set[str]) -> None:
        """For each module among `names`, import the submodules that the kernel had imported."""
        prefixes = tuple(
            f"{name}." for name in names if type(self._namespace.get(name)) is ModuleType
        )
        if prefixes:
            chunks = tuple(self._spec["variables"][IMPORTS_NAME])
            _, modules = self._loader.load_group(chunks)[IMPORTS_NAME]
            submodules = [module for module in modules if module.startswith(prefixes)]
            restore_process_state(IMPORTS_NAME, ([], submodules))

    def _load_on_demand(self, name: str) -> object:
        """Serve as `__main__.__getattr__`, for a pickle that names a class of the notebook."""
        self._load_variables({name})
        if name not in self._namespace:
            raise AttributeError(name)
        return self._namespace[name]

    def _print_error(self, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        hidden_files = (__file__, ast.__file__)
        report.stack[:] = [frame for frame in report.stack if frame.filename not in hidden_files]
        print("".join(report.format()), end="")
        if isinstance(error, NameError) and error.name in self._load_errors:
            reason = self._load_errors[error.name]
            print(f"The notebook's {error.name} could not be copied: {reason}")
        elif isinstance(error, SyntaxError):
            print("A job is plain Python, with no magics, !commands or top-level await.")

    def _display_values(self, *values: object) -> None:
        for value in values:
            if value is not None:
                print(repr(value))

    def _send_variables(self, has_failed: bool) -> bool:
        """Send the requested variables, and return whether that succeeded for all of them.

        After a failure, send those that are bound, since a model may have been fitted in place.
        """
        requested_names = self._spec.get("returns", [])
        is_complete = True
        has_notebook_code = False
        self._load_variables(set() if has_failed else set(requested_names))
        for name in requested_names:
            if has_failed and name not in self._namespace:
                continue
            try:
                has_notebook_code |= self._send_variable(name, is_requested=True)
            except Exception as error:
                is_complete = False
                print(f"{name} cannot be returned: {error}")
        if has_notebook_code:
            self._send_dependencies(set(requested_names))
        return is_complete

    def _send_dependencies(self, requested_names: set[str]) -> None:
        """Send the variables that the job bound and that the returned code may read."""
        for name in sorted(find_names_read_by_functions(self._namespace) - requested_names):
            if name in self._namespace and self._loaded_ids.get(name) != id(self._namespace[name]):
                try:
                    self._send_variable(name, is_requested=False)
                except Exception as error:  # Pickling can raise anything.
                    print(f"{name}, which the returned code reads, cannot be returned: {error}")

    def _send_variable(self, name: str, is_requested: bool) -> bool:
        """Send the variable `name`, and return whether it holds code that reads our globals."""
        if name not in self._namespace:
            raise NameError("the job did not set it")
        packed = Packer(self._namespace).pack_value(self._namespace[name])
        blob_sizes = {blob_id: blob.size for blob_id, blob in packed.blobs.items()}
        header = RecordHeader(name, blob_sizes, packed.pickled, is_requested)
        parts = (part for blob in packed.blobs.values() for part in blob.parts)
        write_record(self._result_file, header, parts)
        return contains_any_string(packed.blobs.values(), [live_globals.__name__])


active_workers: list[Worker] = []


def main(directory: str) -> None:
    """Run the job in `directory`, and exit."""
    os.environ["MPLBACKEND"] = "module://wad_magic.jobs.matplotlib_backend"
    worker = Worker(Path(directory))
    active_workers.append(worker)
    with context.run_as_agent(), process_pools.patch_process_pools():
        sys.exit(worker.run_cells())
