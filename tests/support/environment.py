"""The repository's location, and process environments that are isolated from the user's."""

import os
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
_EXCLUDED_PREFIXES = ("ANTHROPIC_", "JPY_", "WAD_", "AWS_", "GOOGLE_", "JUPYTER", "MPLBACKEND")


def build_environment(home):
    """Create the directory `home`, and return environment variables that use it as HOME.

    No variable refers to a real API, or to the user's Jupyter and state directories.
    """
    home.mkdir(exist_ok=True)
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_PREFIXES)
    }
    return inherited | {
        "HOME": str(home),
        "AWS_EC2_METADATA_DISABLED": "true",
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_DATA_HOME": str(home / ".local/share"),
        "WAD_HOME": str(home / "state"),
        "IPYTHONDIR": str(home / "ipython"),
        "MPLCONFIGDIR": str(REPOSITORY_ROOT / ".pytest_cache" / "matplotlib"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
