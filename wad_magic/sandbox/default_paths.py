"""The paths outside the working directory to which ordinary programs must be able to write."""

import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_SYSTEM_PATHS = ("/tmp", "/var/tmp", "/dev", "/proc")  # CUDA names its threads in /proc.
# A Landlock rule needs an existing path, so each of these directories in the home directory is
# created if its package is installed. With None, it is never created.
_CACHE_PACKAGES = {
    ".cache": "os",
    ".config/matplotlib": "matplotlib",
    "scikit_learn_data": "sklearn",
    ".keras": "keras",
    "tensorflow_datasets": "tensorflow_datasets",
    "nltk_data": "nltk",
    "gensim-data": "gensim",
    "seaborn-data": None,
    ".nv": "torch",
    ".triton": "triton",
    ".cupy": "cupy",
    ".pytensor": "pytensor",
    ".duckdb": "duckdb",
    ".local/share/wandb": "wandb",
    ".config/wandb": "wandb",
    ".conda": None,
    ".mamba": None,
    ".npm": None,
    "Library/Caches": None,
}
_CACHE_VARIABLE_PATTERN = re.compile(
    r"\w*_CACHE(_DIR|_HOME|_PATH)?|(HF|TORCH|KERAS)_HOME|(SCIKIT_LEARN|SEABORN|NLTK)_DATA"
    r"|TFDS_DATA_DIR|MPLCONFIGDIR|JOBLIB_TEMP_FOLDER|CONDA_PKGS_DIRS|TMPDIR|TMP|TEMP"
)
_USER_BASE_SUBDIRECTORIES = ("lib", "bin", "etc/jupyter", "share/jupyter", "share/man")


def list_default_paths(working_directory: Path) -> list[str | Path]:
    """Return the paths that every policy permits, and create those that are likely to be used."""
    return [
        *_SYSTEM_PATHS,
        tempfile.gettempdir(),
        *_list_cache_directories(),
        *_list_python_directories(),
        *_list_git_directories(working_directory),
    ]


def find_repository_root(directory: Path) -> Path:
    """Return the root of the git repository that contains `directory`, or else `directory`."""
    for candidate in (directory, *directory.parents):
        if (candidate / ".git").exists():
            return candidate
    return directory


def _list_cache_directories() -> Iterator[Path]:
    home = Path.home()
    creation_flags = {
        home / name: package is not None and _is_installed(package)
        for name, package in _CACHE_PACKAGES.items()
    }
    for name, value in os.environ.copy().items():
        if _CACHE_VARIABLE_PATTERN.fullmatch(name) and value.startswith(("/", "~/")):
            creation_flags[Path(value).expanduser()] = True
    for path, should_create in creation_flags.items():
        if should_create:
            _create_directory(path)
        if not home.is_relative_to(path):
            yield path


def _is_installed(package: str) -> bool:
    return package in sys.modules or find_spec(package) is not None


def _list_python_directories() -> Iterator[Path]:
    """Yield the directories to which installing a package for the kernel writes."""
    prefix = Path(sys.prefix)
    if prefix == Path("/usr") or Path.home().is_relative_to(prefix):
        for name in ("purelib", "platlib", "scripts"):
            yield Path(sysconfig.get_path(name))
        yield Path(sysconfig.get_path("data"), "share")
    else:
        yield prefix
    if prefix.parent.name == "envs":
        yield prefix.parent.parent / "pkgs"  # conda unpacks packages here.
    if site.ENABLE_USER_SITE:
        pip_uses_user_base = not os.access(sysconfig.get_path("purelib"), os.W_OK)
        for name in _USER_BASE_SUBDIRECTORIES:
            path = Path(site.getuserbase(), name)
            if pip_uses_user_base:
                _create_directory(path)
            yield path


def _list_git_directories(working_directory: Path) -> Iterator[Path]:
    """Yield the directories of the enclosing repository's metadata, but not its working tree."""
    git_path = find_repository_root(working_directory) / ".git"
    with suppress(OSError):  # Only a linked worktree has a `commondir` file.
        if git_path.is_file():  # In a worktree or a submodule, it names the real directory.
            target = os.fsdecode(git_path.read_bytes()).removeprefix("gitdir:").strip()
            git_path = git_path.parent / target
        yield git_path
        yield git_path / os.fsdecode((git_path / "commondir").read_bytes()).strip()


def _create_directory(path: Path) -> None:
    with suppress(OSError):  # The agent could not have created it without the sandbox either.
        path.mkdir(parents=True, exist_ok=True)
