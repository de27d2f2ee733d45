"""Access to the private parts of ipykernel and of its inline plots.

Only this module, `shell_channel.py` and the patches may use them.
"""

import asyncio
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, cast

from IPython.core.interactiveshell import InteractiveShell
lazy from prompt_toolkit.application import in_terminal


def get_kernel(shell: InteractiveShell) -> Any:
    return getattr(shell, "kernel", None)


def is_function_on_stack(function: str) -> bool:
    """Return whether a caller is named `function`, for cases that IPython does not signal."""
    return any(frame.f_code.co_name == function for frame, _ in traceback.walk_stack(None))


def is_inside_cell() -> bool:
    return is_function_on_stack("run_code")


@contextmanager
def register_callback(
    shell: InteractiveShell, event: str, callback: Callable[..., None], first: bool = False
) -> Iterator[None]:
    """Register `callback` for IPython's `event`, ahead of the others if `first` is set."""
    callbacks = shell.events.callbacks[event]
    callbacks.insert(0 if first else len(callbacks), callback)
    try:
        yield
    finally:
        shell.events.unregister(event, callback)


def get_engine_id(shell: InteractiveShell) -> int | None:
    """Return this kernel's number if it is an ipyparallel engine."""
    kernel = get_kernel(shell)
    is_engine = type(kernel).__module__.startswith("ipyparallel")
    return int(kernel.engine_id) if is_engine else None


def can_cells_await(shell: InteractiveShell) -> bool:
    """Return whether a cell may await. An engine's client would never see such a cell end."""
    return bool(get_kernel(shell) and shell.autoawait and get_engine_id(shell) is None)


def get_connection_file(shell: InteractiveShell) -> Path | None:
    app = getattr(get_kernel(shell), "parent", None)
    name = getattr(app, "abs_connection_file", None)
    return Path(name) if name and get_engine_id(shell) is None else None


def get_idle_loop(shell: InteractiveShell) -> asyncio.AbstractEventLoop | None:
    """Return the event loop that the main thread runs while it waits for the user."""
    if kernel := get_kernel(shell):
        loop: asyncio.AbstractEventLoop = kernel.io_loop.asyncio_loop
        return loop
    prompt = getattr(shell, "pt_app", None)
    return prompt.app.loop if prompt and prompt.app.is_running else None


def get_cell_lock(shell: InteractiveShell) -> AbstractAsyncContextManager[object]:
    """Return the lock that keeps the user's cells from starting while the agent's code runs."""
    if kernel := get_kernel(shell):
        return cast(asyncio.Lock, kernel._main_asyncio_lock)
    return in_terminal()  # Also turns Ctrl-C from a key into a signal.


@contextmanager
def handle_idle_interrupts(
    shell: InteractiveShell, handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    """Send Kernel > Interrupt to `handler` whenever no cell runs. Enter and leave in a cell."""
    kernel = get_kernel(shell)
    if not hasattr(kernel, "saved_sigint_handler"):
        yield
        return
    # The kernel installs this attribute as the handler when the cell ends.
    previous_handler = kernel.saved_sigint_handler
    kernel.saved_sigint_handler = handler
    try:
        yield
    finally:
        kernel.saved_sigint_handler = (
            signal.SIG_IGN if previous_handler is None else previous_handler
        )


def is_restart_requested() -> bool:
    """Return whether the caller is inside ipykernel's `do_shutdown` with `restart` set."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(f.f_code.co_name == "do_shutdown" and f.f_locals.get("restart") for f in frames)


def is_in_user_comm_message() -> bool:
    """Return whether the caller is handling a message for a widget other than our banner."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    comm = next((f.f_locals.get("self") for f in frames if f.f_code.co_name == "handle_msg"), None)
    widget = getattr(getattr(comm, "_msg_callback", None), "__self__", None)
    return comm is not None and not type(widget).__module__.startswith("wad_magic.")


def get_current_cell_id(shell: InteractiveShell) -> str:
    kernel = get_kernel(shell)
    return str(kernel.get_parent("shell").get("metadata", {}).get("cellId", "")) if kernel else ""


def abort_queued_cells(shell: InteractiveShell) -> None:
    """Drop the queued cells, as after an error. An engine has no channel thread to do it."""
    kernel = get_kernel(shell)
    if getattr(kernel, "shell_channel_thread", None):
        kernel._abort_queues(None)


def release_inline_figures(still_open: set[int]) -> None:
    """Free the closed figures that the inline backend would hold until the next cell ends."""
    show = getattr(sys.modules.get("matplotlib_inline.backend_inline"), "show", None)
    pending_figures = getattr(show, "_to_draw", [])
    pending_figures[:] = [figure for figure in pending_figures if figure.number in still_open]


@contextmanager
def suspend_running_loop() -> Iterator[None]:
    """Let a cell, which itself runs inside the kernel's loop, block on a loop of its own."""
    with ExitStack() as stack:
        if outer := asyncio._get_running_loop():
            if task := asyncio.current_task():  # A thread can be in only one, whatever the loop.
                asyncio._leave_task(outer, task)
                stack.callback(asyncio._enter_task, outer, task)
            asyncio._set_running_loop(None)
            stack.callback(asyncio._set_running_loop, outer)
        yield
