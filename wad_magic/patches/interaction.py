"""Replacing whatever would wait for input, end the kernel, or write to the user's cell."""

import builtins
import getpass
import io
import sys
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.patches.wrapper import replace_attribute


@contextmanager
def patch_interaction(
    shell: InteractiveShell,
    *,
    read_input: Callable[..., str],
    open_url: Callable[..., bool],
    run_command: Callable[[str], None],
    shut_down_kernel: Callable[..., object],
    show_traceback: Callable[..., None],
    show_payload: Callable[..., None],
) -> Iterator[None]:
    """Install the given replacements for the duration of one Python call.

    Each has the signature of its target, except that `shut_down_kernel` first receives the
    original function. A target that `shell` lacks, such as a terminal's kernel, is skipped.
    """
    kernel = getattr(shell, "kernel", None)
    original_shutdown = getattr(kernel, "do_shutdown", None)
    replacements: list[tuple[object, str, object]] = [
        (builtins, "input", read_input),
        (getpass, "getpass", read_input),
        (sys, "stdin", io.StringIO()),
        (webbrowser, "open", open_url),
        (shell, "system", run_command),
        (kernel, "do_shutdown", partial(shut_down_kernel, original_shutdown)),
        (shell, "ask_exit", sys.exit),
        (shell, "call_pdb", False),
        (shell, "_showtraceback", show_traceback),
        (shell.payload_manager, "write_payload", show_payload),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            if hasattr(owner, name):
                stack.enter_context(replace_attribute(owner, name, replacement))
        yield
