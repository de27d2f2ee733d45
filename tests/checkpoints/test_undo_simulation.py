"""Seeded runs of calls, edits, cells, checks, pauses, crashes and undos, against an oracle."""

import contextlib
import random
import re
import shutil
from itertools import count

import pytest
from IPython.core.error import UsageError

from tests.support.undo import measure_store_bytes
from wad_magic.testing import bash, python, say

PATHS = ["seed", "a.py", "src/b.py", "src/deep/c.py"]
VARIABLE_NAMES = ["first", "second"]
WEIGHTS_BYTES = 150_000
CHECK_COMMAND = f"yes $(cat seed) | head -c {WEIGHTS_BYTES} > weights"
STORE_CAPACITY_MB = 1.2  # Holds seven versions of the weights.
INITIAL_LABEL = "before the run"


class Oracle:
    """A log of every write, from which the expected state follows. Variables count as files."""

    def __init__(self):
        self.writes = []  # Of (author, path, text). A text of None is a deletion.
        self.checkpoint_indexes = {}  # The length of `writes` at each checkpoint, by label.

    def get_state(self, label=None):
        """Return the text of each path at the checkpoint `label`, by default the current one."""
        end = None if label is None else self.checkpoint_indexes[label]
        latest = {path: text for _, path, text in self.writes[:end]}
        return {path: text for path, text in latest.items() if text is not None}

    def record_write(self, author, path, text):
        if self.get_state().get(path) != text:
            self.writes.append((author, path, text))

    def record_check(self):
        """Record the write of `CHECK_COMMAND`."""
        line = f"{self.get_state().get('seed', 'y')}\n"
        self.record_write("agent", "weights", (line * WEIGHTS_BYTES)[:WEIGHTS_BYTES])

    def record_checkpoint(self, label):
        self.checkpoint_indexes[label] = len(self.writes)

    def predict_undo(self, label, selected_path):
        """Return the state after an undo to `label`, of `selected_path` alone if it is given."""
        target = self.get_state(label)
        if selected_path:
            return self.get_state() | {selected_path: target.get(selected_path)}
        later_writes = self.writes[self.checkpoint_indexes[label] :]
        last_writes = {path: (author, text) for author, path, text in self.writes}
        kept_user_edits = {
            path: text
            for author, path, text in later_writes
            if author == "user" and last_writes[path] != ("undo", target.get(path))
        }
        return dict.fromkeys(self.get_state()) | target | kept_user_edits


class Simulation:
    """Applies random actions of the user and the agent to both the extension and an `Oracle`."""

    def __init__(self, wad, server, working_directory, state_home, seed):
        self.oracle = Oracle()
        self.random = random.Random(seed)
        self.saved_user_edits = []  # Each (path, text) that must stay restorable.
        self._wad = wad
        self._server = server
        self._working_directory = working_directory
        self._state_home = state_home
        self._crash_state_home = state_home.with_name("at-the-crash")
        self._serial_numbers = count()
        self._scores = {}
        self._turn_has_calls = False
        self._unsaved_user_edits = {}

    def read_state(self):
        """Return the text of each file and variable, in the form of `Oracle.get_state`."""
        directory = self._working_directory
        paths = [path for path in directory.rglob("*") if path.is_file()]
        files = {str(path.relative_to(directory)): path.read_text() for path in paths}
        namespace = self._wad.shell.user_ns
        return files | {name: namespace[name][0] for name in VARIABLE_NAMES if name in namespace}

    def edit_files_as_user(self):
        for path in self.random.sample(PATHS, self.random.choice([0, 0, 1, 2])):
            file = self._working_directory / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if path not in self._unsaved_user_edits and self.random.random() < 0.2:
                text = None
                file.unlink(missing_ok=True)
            else:
                text = f"user{next(self._serial_numbers)}"
                file.write_text(text)
            self._unsaved_user_edits[path] = text
            self.oracle.record_write("user", path, text)

    def expect_user_edits_saved(self):
        """Note that the next action can overwrite the user's edits, so they must have copies."""
        edits = self._unsaved_user_edits.items()
        self.saved_user_edits += [(path, text) for path, text in edits if text]
        self._unsaved_user_edits = {}

    def record_evaluation(self, label):
        """Record the check and the checkpoint `label`, and set a random score for it."""
        self.oracle.record_check()
        self.oracle.record_checkpoint(label)
        self._scores[label] = self.random.random()
        self._wad.shell.user_ns["score"] = self._scores[label]

    def run_until_pause(self, command):
        """Run `%wad command` with random steps that end in a pause, and sometimes in a crash."""
        will_crash = self.random.random() < 0.2
        # A simulated crash keeps the namespace, so it is preceded by no variable change.
        # tests/support/kill_points.py kills a real kernel.
        third_kind = self._generate_bash_call if will_crash else self._generate_python_call
        kinds = [self._generate_bash_call, self._generate_turn_end, third_kind]
        steps = self.random.choices(kinds, k=self.random.randint(3, 9))
        if will_crash:
            copy_command = f"cp -a {self._state_home} {self._crash_state_home}"
            steps.append(lambda: self._generate_bash_call(copy_command))
        elif command == "resume":
            self._maybe_run_user_cell()
        steps.append(self._pause_run)
        self._server.script += [lambda _, step=step: step() for step in steps]
        assert self._wad.run_to_completion(command).state == "paused"
        if will_crash:
            self._simulate_crash()
        assert self.read_state() == self.oracle.get_state()

    def run_random_undo(self):
        self.edit_files_as_user()
        self._maybe_run_user_cell()
        best_label = max(self._scores, key=self._scores.get)
        label = self.random.choice([*self.oracle.checkpoint_indexes, best_label, INITIAL_LABEL])
        stride = self.random.choice([1, 2])
        selected_path = self.random.choice([None, None, *self.oracle.get_state()][::stride])
        checkpoint = self._find_checkpoint(label, best_label)
        if checkpoint is None:
            return
        self.expect_user_edits_saved()
        state_before = self.oracle.get_state()
        command = f"undo {checkpoint} {selected_path or ''}"
        try:
            self._wad(f"{command} --dry-run")
            assert self.read_state() == state_before
            output = self._wad(command)
        except UsageError as error:
            assert "no copy of weights" in str(error)
            assert self.read_state() == state_before
            assert label not in (INITIAL_LABEL, best_label)
        else:
            self._verify_undo(label, selected_path, output)

    def _find_checkpoint(self, label, best_label):
        """Return the argument of `%wad undo` that selects `label`.

        Return None for the scored baseline, which can be selected only while it is the best.
        """
        rows = self._wad("turns").splitlines()
        if label == best_label:
            return "best"
        if label.isdecimal():
            return label
        numbers = [row.split()[0] for row in rows if label in row]
        assert len(numbers) <= 1
        return numbers[0] if numbers else None

    def _verify_undo(self, label, selected_path, output):
        expected = self.oracle.predict_undo(label, selected_path)
        redo_number = output.split()[-1]
        self.oracle.record_checkpoint(redo_number)
        for path, text in expected.items():
            self.oracle.record_write("undo", path, text)
        self._turn_has_calls = False
        assert self.read_state() == self.oracle.get_state(), output
        if "The files are as they were" in output:
            differences = self.read_state().items() ^ self.oracle.get_state(label).items()
            assert all(name in VARIABLE_NAMES for name, _ in differences)

    def _simulate_crash(self):
        """Reload the extension from the copy of the state that the last tool call made."""
        self._wad.extension.close()
        shutil.rmtree(self._state_home)
        self._crash_state_home.rename(self._state_home)
        self.edit_files_as_user()
        self._wad.load_extension()
        self._wad.settings.checkpoint_store_mb = STORE_CAPACITY_MB
        self._wad("turns")  # Blocks until the reloaded extension has taken its first snapshot.

    def _generate_variable_change(self, author):
        """Return code that assigns, mutates or deletes a variable, and record its effect."""
        name = self.random.choice(VARIABLE_NAMES)
        text = f"{author}{next(self._serial_numbers)}"
        changes = [(f"{name} = [{text!r}]", text)]
        if name in self.oracle.get_state():
            changes.append((f"{name}[0] = {text!r}", text))
            if author == "agent":
                changes.append((f"del {name}  # {text}", None))
        code, new_text = self.random.choice(changes)
        self.oracle.record_write(author, name, new_text)
        return code

    def _maybe_run_user_cell(self):
        if self.random.random() < 0.4:
            self._wad.shell.run_cell(self._generate_variable_change("user")).raise_error()

    def _generate_python_call(self):
        self.edit_files_as_user()
        self.expect_user_edits_saved()
        self._turn_has_calls = True
        return python(self._generate_variable_change("agent"))

    def _generate_bash_call(self, final_command=":"):
        self.edit_files_as_user()
        self.expect_user_edits_saved()
        self._turn_has_calls = True
        path = self.random.choice(PATHS)
        text = f"agent{next(self._serial_numbers)}"
        if self.random.random() < 0.25:
            deleted_path = self.random.choice([path, "src"])
            for affected_path in PATHS:
                if affected_path.startswith(deleted_path):
                    self.oracle.record_write("agent", affected_path, None)
            return bash(f"rm -rf {deleted_path} # {text}\n:; {final_command}")
        self.oracle.record_write("agent", path, text)
        return bash(f"mkdir -p src/deep; printf {text} > {path}; {final_command}")

    def _generate_turn_end(self):
        if not self._turn_has_calls:
            return self._generate_bash_call()
        self.edit_files_as_user()
        self.expect_user_edits_saved()
        self._turn_has_calls = False
        label = f"Turn-{next(self._serial_numbers)}."
        self.record_evaluation(label)
        return say(label)

    def _pause_run(self):
        self._wad.shell.run_line_magic("wad", "pause")
        return say("This reply is discarded.")


def collect_restorable_versions(wad, simulation):
    """Return each `(path, text)` that an undo to a checkpoint of the user's edits restores."""
    paths = {path for path, _ in simulation.saved_user_edits} | {"weights"}
    versions = set()
    for number in re.findall(r"^ *(\d+) .*(?:outside|before the run)", wad("turns"), re.MULTILINE):
        for path in paths:
            with contextlib.suppress(UsageError):
                wad(f"undo {number} {path}")
        versions |= simulation.read_state().items()
    return versions


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_every_undo_matches_the_oracle_and_no_saved_user_edit_is_lost(
    wad, server, working_directory, state_home, seed
):
    simulation = Simulation(wad, server, working_directory, state_home, seed)
    wad.settings.checkpoint_store_mb = STORE_CAPACITY_MB
    initial_weights = "w" * WEIGHTS_BYTES
    (working_directory / "weights").write_text(initial_weights)
    simulation.oracle.record_write("user", "weights", initial_weights)
    simulation.edit_files_as_user()
    simulation.expect_user_edits_saved()
    simulation.oracle.record_checkpoint(INITIAL_LABEL)
    simulation.record_evaluation("the scored baseline")

    simulation.run_until_pause(f'1d --budget none --maximize score --check "{CHECK_COMMAND}" task')
    for _ in range(10):
        for _ in range(simulation.random.randrange(3)):
            simulation.run_random_undo()
        simulation.run_until_pause("resume")
    wad("off")

    assert measure_store_bytes(state_home) <= STORE_CAPACITY_MB * 1e6
    assert len(simulation.saved_user_edits) > 10
    expected_versions = {("weights", initial_weights), *simulation.saved_user_edits}
    assert expected_versions - collect_restorable_versions(wad, simulation) == set()
