"""One wrapper for each of Python's ways to start a process.

A child of the agent's gets its output redirected, a tag, and the sandbox. A child of the user's
starts as usual.
"""

import _posixsubprocess
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import popen_forkserver
from pathlib import Path
from typing import Any

from wad_magic.attribution import context
from wad_magic.attribution.process_tags import ProcessTags
from wad_magic.patches.wrapper import wrap_function
from wad_magic.sandbox.confinement import ProcessConfiner

# Indexes among the arguments of `_posixsubprocess.fork_exec`.
_ARGV = 0
_PROGRAMS = 1
_CWD = 4
_ENVIRONMENT = 5
_STDOUT = 9
_STDERR = 11
_INHERITED_DESCRIPTOR = -1


class SpawnPatches:
    """Wraps process creation in the kernel. In a forked child the wrappers do nothing."""

    def __init__(
        self,
        tags: ProcessTags,
        confiner: ProcessConfiner,
        get_output_descriptors: Callable[[], tuple[int, ...]],
    ) -> None:
        """`get_output_descriptors` returns a child's stdout and stderr, or () to inherit them."""
        self._tags = tags
        self._confiner = confiner
        self._get_output_descriptors = get_output_descriptors
        self._is_active = False
        self._fork_stack = ExitStack()

    @contextmanager
    def install_patches(self) -> Iterator[None]:
        """Install the wrappers. The at-fork hooks cannot be removed, and only become inactive."""
        os.register_at_fork(
            before=self._prepare_fork,
            after_in_parent=self._finish_fork_in_parent,
            after_in_child=self._finish_fork_in_child,
        )
        with ExitStack() as stack:
            for owner, name, wrapper in self._list_wrappers():
                stack.enter_context(wrap_function(owner, name, wrapper))
            self._is_active = True
            stack.callback(setattr, self, "_is_active", False)
            yield

    def _list_wrappers(self) -> Iterator[tuple[object, str, Callable[..., Any]]]:
        yield _posixsubprocess, "fork_exec", self._fork_exec
        yield subprocess, "_fork_exec", self._fork_exec
        yield os, "posix_spawn", partial(self._spawn_process, False)
        yield os, "posix_spawnp", partial(self._spawn_process, True)
        yield os, "system", _run_shell_command
        yield popen_forkserver.Popen, "_launch", self._launch_from_fork_server
        if not self._tags.uses_resource_limit:
            yield os, "fork", self._fork_process

    def _fork_exec(self, original: Callable[..., int], *args: Any) -> int:
        if not self._is_active:
            return original(*args)
        new_args = list(args)
        descriptors = self._get_output_descriptors()
        for index, descriptor in zip((_STDOUT, _STDERR), descriptors, strict=False):
            if new_args[index] == _INHERITED_DESCRIPTOR:
                new_args[index] = descriptor
        call = self._tags.get_current_call(args[_ARGV])
        if command := self._confiner.wrap_command(args[_PROGRAMS], args[_ARGV], args[_CWD]):
            new_args[_ARGV] = command
            new_args[_PROGRAMS] = command[:1]

        def start_process(tag_variables: Mapping[str, str]) -> int:
            if tag_variables:
                new_args[_ENVIRONMENT] = _extend_entries(args[_ENVIRONMENT], tag_variables)
            return original(*new_args)

        return self._tags.start_process(call, start_process)

    def _spawn_process(
        self,
        searches_path: bool,
        original: Callable[..., int],
        program: Any,
        argv: Any,
        environment: Any,
        **options: Any,
    ) -> int:
        if not self._is_active:
            return original(program, argv, environment, **options)
        redirections = [
            (os.POSIX_SPAWN_DUP2, descriptor, target)
            for target, descriptor in enumerate(self._get_output_descriptors(), 1)
        ]
        options["file_actions"] = [*redirections, *(options.get("file_actions") or ())]
        call = self._tags.get_current_call(argv)
        name = os.fsdecode(program)
        directories = os.get_exec_path() if searches_path and "/" not in name else [""]
        candidates = [Path(directory, name) for directory in directories]
        if command := self._confiner.wrap_command(candidates, argv, None):
            program = command[0]
            argv = command

        def start_process(tag_variables: Mapping[str, str]) -> int:
            variables = environment
            if tag_variables:
                variables = {
                    **(os.environ if environment is None else environment),
                    **tag_variables,
                }
            return original(program, argv, variables, **options)

        return self._tags.start_process(call, start_process)

    def _fork_process(self, original: Callable[[], int]) -> int:
        if not self._is_active:
            return original()
        return self._tags.start_process(self._tags.get_current_call(), lambda _: original())

    def _launch_from_fork_server(
        self, original: Callable[..., None], child: Any, process: object
    ) -> None:
        """Tag `child` again, because it inherits the tag of the call that started the server."""
        original(child, process)
        call = self._tags.get_current_call()
        if self._is_active and call is not None:
            self._tags.tag_process(child.pid, call)

    def _prepare_fork(self) -> None:
        if self._is_active and self._tags.uses_resource_limit:
            with ExitStack() as stack:
                stack.enter_context(self._tags.set_own_tag(self._tags.get_current_call()))
                self._fork_stack = stack.pop_all()  # The lock of the tags guards this attribute.

    def _finish_fork_in_parent(self) -> None:
        if self._is_active and self._tags.uses_resource_limit:
            self._fork_stack.close()

    def _finish_fork_in_child(self) -> None:
        """Restrict the child once. Its own children inherit the tag and the restrictions."""
        was_active = self._is_active
        self._is_active = False
        if was_active and context.is_agent():
            self._confiner.confine_current_process()


def _extend_entries(entries: list[bytes] | None, variables: Mapping[str, str]) -> list[bytes]:
    """Return the environment `entries`, which are inherited if None, followed by `variables`."""
    if entries is None:
        entries = [b"=".join(item) for item in os.environb.items()]
    return [*entries, *(f"{name}={value}".encode() for name, value in variables.items())]


def _run_shell_command(original: Callable[..., int], command: Any) -> int:
    """Run `command` through `subprocess`, since `os.system` cannot be interrupted or confined."""
    if not (context.is_agent() or context.is_python_call_running()):
        return original(command)
    code = subprocess.call(command, shell=True, stdin=subprocess.DEVNULL, start_new_session=True)
    return code << 8 if code >= 0 else -code
