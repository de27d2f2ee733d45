"""The sandbox permits the user's writes, `--allow-write` paths and common data science tasks."""

import subprocess
import sys
import zipfile

import pytest
from IPython.core.error import UsageError

from tests.support.environment import REPOSITORY_ROOT
from tests.support.sandbox import read_directory, requires_landlock
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python

DEFINE_WRITERS_TEMPLATE = """\
import joblib, multiprocessing as mp, os, queue, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
threads = ThreadPoolExecutor(1)
# A fork server's workers could not import the notebook's functions.
processes = ProcessPoolExecutor(1, mp.get_context('fork'))
tasks = queue.Queue()
def create_file(name):
    open('{directory}/' + name, 'w').close()
def start_worker():
    def serve_tasks():
        while True:
            create_file(tasks.get())
            tasks.task_done()
    threading.Thread(target=serve_tasks, daemon=True).start()
def create_six_files(prefix):
    create_file(prefix + '1')
    os.system('touch {directory}/' + prefix + '2')
    threads.submit(create_file, prefix + '3').result()
    processes.submit(create_file, prefix + '4').result()
    joblib.Parallel(2)([joblib.delayed(create_file)(prefix + '5')])
    tasks.put(prefix + '6')
    tasks.join()"""
START_ALL_WORKERS = """\
threads.submit(int).result()
processes.submit(int).result()
start_worker()
joblib.Parallel(2)([joblib.delayed(int)()])"""
COMMON_TASKS = [
    python("from sklearn.datasets import get_data_home as home; open(home() + '/x', 'w').close()"),
    bash("mkdir -p ~/.cache/huggingface && touch ~/.cache/huggingface/x ~/scikit_learn_data/y"),
    bash("python -c 'import matplotlib.pyplot as p; p.savefig(\"plot.png\")' 2>&1 >/dev/null"),
    python("import joblib, numpy; joblib.Parallel(2)([joblib.delayed(len)(numpy.ones(10**6))]);"),
    python("import multiprocessing as mp\nwith mp.Pool(1) as pool: pool.map(abs, [1]);"),
    bash("git add . && git -c user.name=a -c user.email=a@b.test commit -qm Plot; git gc -q"),
]


def create_virtual_environment(directory):
    """Create an environment with pip that also sees this one's packages. Return its interpreter."""
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    [site_packages] = directory.glob("lib/*/site-packages")
    (site_packages / "inherited.pth").write_text("\n".join([*sys.path, str(REPOSITORY_ROOT)]))
    return directory / "bin/python"


def build_wheel(directory):
    """Write a wheel of the empty module `tiny` to `directory`, and return its path."""
    path = directory / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return path


@requires_landlock
def test_allow_write_permits_paths_and_the_sandbox_can_be_disabled(wad, server, external_directory):
    with pytest.raises(UsageError, match="exists"):
        wad(f"1 --allow-write {external_directory}/typo task")

    allowed_directory = external_directory / "a b"
    allowed_directory.mkdir()
    allowed_file = external_directory / "existing"
    server.script.append(bash(f"cd {external_directory}; touch 'a b/x' y; echo agent > existing"))
    wad.run_to_completion(
        f'1s --allow-write "{allowed_directory}" --allow-write {allowed_file} task'
    )
    assert (allowed_directory / "x").exists()
    assert not (external_directory / "y").exists()
    assert allowed_file.read_text() == "agent\n"

    wad.settings.sandbox = False
    server.script.append(
        bash(f"touch {external_directory}/y")
        + python(f"open('{external_directory}/z', 'w').close()")
    )
    assert "The sandbox is off" in wad("1s task") + wad("wait")
    assert (external_directory / "y").exists()
    assert (external_directory / "z").exists()


def test_user_is_not_confined_in_workers_that_the_agent_started(
    kernel, server, working_directory, external_directory
):
    kernel.run_checked(DEFINE_WRITERS_TEMPLATE.format(directory=external_directory))
    server.script += [python(START_ALL_WORKERS), bash(BLOCK_UNTIL_GO)]
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("create_six_files('during')\n%wad off\ncreate_six_files('after')")
    assert server.requests[1].results == ["[0]"]
    assert len(read_directory(external_directory)) == 13


def test_common_tasks_cause_no_denial(
    start_kernel, environment, server, external_directory, tmp_path
):
    """The home, the repository and the virtual environment are outside temporary directories."""
    repository = external_directory / "repo"
    notebook_directory = repository / "notebooks"
    notebook_directory.mkdir(parents=True)
    subprocess.run(["git", "init", "-q", repository], check=True)
    interpreter = create_virtual_environment(external_directory / "venv")
    (external_directory / "home").mkdir()
    environment["HOME"] = str(external_directory / "home")
    for name in ("MPLCONFIGDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        environment.pop(name, None)
    server.script.append(python(f"%pip install -q --no-index {build_wheel(tmp_path)}\nimport tiny"))
    server.script += COMMON_TASKS
    kernel = start_kernel(python=interpreter)
    kernel.run_checked(f"%config Wad.folder = '{notebook_directory}'\n%wad say task\n%wad wait")
    assert not server.script, kernel.run_checked("%wad log 9")
    assert b'"is_error"' not in server.requests[-1].raw, kernel.run_checked("%wad log 9")
    assert "refused" not in kernel.run_checked("%wad status")
    assert list(repository.glob(".git/objects/pack/*"))


def test_confined_subprocess_has_the_usual_environment_signals_and_errors(wad, server):
    server.script += [
        python(
            "from subprocess import check_output, getoutput, run\n"
            "print(check_output(['env'], env={'A': 'b'}), getoutput('yes | head -1'))"
        ),
        python("run(['no-such-program'])"),
    ]
    wad.run_to_completion("say task")
    assert server.requests[1].results == ["b'A=b\\n' y"]
    assert "FileNotFoundError" in server.requests[2].results[0]
