"""Finds the patched attributes of the kernel that imports this module.

It inspects the kernel's objects, so it also finds a patch that bypasses `wad_magic.patches`.
"""

import io
import sys
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

from IPython import get_ipython

_PACKAGE_PATH_PREFIX = f"{Path(__file__).parents[2] / 'wad_magic'}/"
# The idle SIGINT handler, and the function that a module is given while it is reloaded.
_IGNORED_NAMES = {"saved_sigint_handler", "__wad_merge__"}


def list_patched_targets():
    """Return "owner.attribute" for each patch, with only the last component of the owner's name."""
    targets = {
        f"{owner_name}.{name}"
        for owner_name, owner in _list_owners()
        for name, value in list(vars(owner).items())
        if _is_extension_function(value) and name not in _IGNORED_NAMES
    }
    # These replacements are not functions of the extension. `call_pdb` needs `%pdb on`.
    shell = get_ipython()
    autoreload = sys.modules.get("IPython.extensions.autoreload")
    is_replaced_by_target = {
        "sys.stdin": isinstance(sys.stdin, io.StringIO),
        "shell.ask_exit": shell.ask_exit is sys.exit,
        "shell.call_pdb": not shell.call_pdb,
        "autoreload.func_attrs": "__annotate__" in getattr(autoreload, "func_attrs", ()),
    }
    targets |= {target for target, is_replaced in is_replaced_by_target.items() if is_replaced}
    return sorted(targets)


def _list_owners():
    """Yield the name and the object of every module and class, and of the kernel's singletons."""
    for module_name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or module_name.startswith(("wad_magic", "__m")):
            continue
        yield module_name.rpartition(".")[2], module
        for value in list(vars(module).values()):
            if issubclass(type(value), type) and vars(value).get("__module__") == module_name:
                yield value.__name__, value
    shell = get_ipython()
    yield "shell", shell
    yield "kernel", shell.kernel
    yield "shell_stream", shell.kernel.shell_stream
    for name in ("display_pub", "display_formatter", "displayhook", "payload_manager"):
        yield name, getattr(shell, name)
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        yield name, getattr(sys, name)


def _is_extension_function(value):
    if type(value) is partial:
        return _is_extension_function(value.func)
    if type(value) is MethodType:
        return _is_extension_function(value.__func__)
    if type(value) is not FunctionType:
        return False
    return value.__code__.co_filename.startswith(_PACKAGE_PATH_PREFIX)
