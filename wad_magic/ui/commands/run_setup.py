"""The steps that the commands share before they start, reopen or change a run."""

import os
from pathlib import Path

from wad_magic.errors import UserError
from wad_magic.journal.events import RunOptions
from wad_magic.kernel.ipykernel_adapter import get_engine_id
from wad_magic.session.session import Session
from wad_magic.ui.commands.option_parser import RawOptions
from wad_magic.ui.commands.run_options import apply_path_options


def select_working_directory(session: Session, continues_conversation: bool) -> str:
    """Return the working directory for a new run.

    With `continues_conversation` that is the last run's, unless `Wad.folder` is set. Any other
    directory also becomes the kernel's current directory.
    """
    configured_directory = session.settings.folder
    engine_id = get_engine_id(session.shell)
    last_run = session.state.run
    # A restart resets the kernel's directory, but the conversation refers to the last run's files.
    if (
        continues_conversation
        and session.state.conversation.messages
        and last_run
        and not configured_directory
        and Path(last_run.working_directory).is_dir()
    ):
        return last_run.working_directory
    try:
        directory = Path(configured_directory or ".").expanduser().resolve(strict=True)
        # Engines start in one directory, where they would overwrite each other's files.
        subdirectory_name = f"engine-{engine_id}"
        is_engine = engine_id is not None
        if is_engine and not configured_directory and directory.name != subdirectory_name:
            directory /= subdirectory_name
            directory.mkdir(exist_ok=True)
        os.chdir(directory)
    except OSError as error:
        raise UserError(f"The working directory cannot be used: {error}") from None
    return str(directory)


async def prepare_run(
    session: Session, raw_options: RawOptions, options: RunOptions, directory: str
) -> RunOptions:
    """Set the notification URL and journal the user's cells. Return `options` with its paths."""
    await session.supervisor.wait_for_finalizer()
    options = await apply_path_options(raw_options, options, directory, session.protected_names)
    if "notify" in raw_options:
        session.notifier.set_url(raw_options["notify"])
    session.cell_recorder.record_cells(directory)
    return options


async def check_new_run_coverage(session: Session, directory: str) -> str:
    """Clear the last run's warnings, and return one about what undo cannot restore, or ""."""
    session.runtime_status.warnings.clear()
    return await session.coverage.collect_coverage_warnings(directory)
