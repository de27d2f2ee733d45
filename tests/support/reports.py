"""Reading and executing report notebooks."""

import os

import nbclient
import nbformat

from tests.support.kernel_managers import AsyncForkingKernelManager


def read_changes_section(report_path):
    """Return the source of the "What changed" cell of the report at `report_path`."""
    sources = (cell.source for cell in nbformat.read(report_path, 4).cells)
    return next(source for source in sources if source.startswith("## What changed"))


def execute_notebook(notebook, working_directory, environment):
    """Execute the cells of `notebook` in a new kernel, and store their outputs in it."""
    client = nbclient.NotebookClient(notebook, kernel_manager_class=AsyncForkingKernelManager)
    client.execute(cwd=str(working_directory), env=environment)


def run_all_cells(path, working_directory):
    """Execute the notebook at `path` in a new kernel, and return its executed code cells."""
    notebook = nbformat.read(path, 4)
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    execute_notebook(notebook, working_directory, environment)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]
