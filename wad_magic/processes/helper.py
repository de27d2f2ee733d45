"""Starting one of this package's modules as a helper process of the kernel."""

import subprocess
import sys
from pathlib import Path

_ENTRY_POINT_TEMPLATE = "import sys; sys.path += {!r}; from {} import main; main(*sys.argv[1:])"


def start_helper_process(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Run `main(*arguments)` of `module`, with pipes for its standard input and output.

    The process starts a new session, so an interrupt of the kernel does not reach it. The standard
    library is first in its `sys.path`, so a user's file such as `json.py` cannot shadow a module.
    """
    paths = [str(Path(__file__).parents[2]), *map(str, sys.path)]
    entry_point = _ENTRY_POINT_TEMPLATE.format(paths, module)
    return subprocess.Popen(
        [sys.executable, "-IS", "-c", entry_point, *arguments],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
