"""Giving the agent its own instance of each worker pool that is a process-wide singleton.

Otherwise the user's next `n_jobs=-1` would run in sandboxed workers, or the agent's in workers
outside the sandbox.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from wad_magic.attribution import context
from wad_magic.patches.wrapper import wrap_function

_Attribute = tuple[object, str]  # The owner and the name.


class _Singleton(NamedTuple):
    """The attributes in which a library stores its pool, and the functions that use them."""

    state: list[_Attribute]
    entry_points: list[_Attribute]


def _locate_joblib_executor(module: Any) -> _Singleton:
    loky = sys.modules["joblib.externals.loky.reusable_executor"]
    return _Singleton(
        state=[(loky, "_executor"), (loky, "_executor_kwargs"), (module, "_executor_args")],
        entry_points=[(module.MemmappingExecutor, "get_memmapping_executor")],
    )


def _locate_fork_server(module: Any) -> _Singleton:
    suffixes = ("address", "alive_fd", "pid", "authkey")
    return _Singleton(
        state=[(module._forkserver, f"_forkserver_{suffix}") for suffix in suffixes],
        entry_points=[(module, "ensure_running"), (module, "connect_to_new_process")],
    )


_LOCATORS_BY_MODULE = {
    "joblib.executor": _locate_joblib_executor,
    "multiprocessing.forkserver": _locate_fork_server,
}


class SharedPools:
    """Holds the agent's pools, and swaps one in while the agent calls an entry point."""

    def __init__(self) -> None:
        self._agent_state: dict[_Attribute, Any] = {}
        self._pending_locators = dict(_LOCATORS_BY_MODULE)
        self._lock = threading.RLock()
        self._exit_stack = ExitStack()

    @contextmanager
    def patch_around_call(self) -> Iterator[None]:
        """Patch the libraries that were imported before a Python call, and then those during it."""
        self._patch_imported_modules(was_imported_by_agent=False)
        try:
            yield
        finally:
            self._patch_imported_modules(was_imported_by_agent=True)

    def discard_agent_pools(self) -> None:
        """Discard the agent's pools, so that its next ones start under the current policy."""
        discarded_state = self._agent_state
        self._agent_state = {}
        for (_, name), value in discarded_state.items():
            if name == "_executor" and value:
                value.shutdown(wait=False)

    def invalidate_workers(self) -> None:
        """Have joblib replace the user's and the agent's workers, which hold outdated code.

        joblib replaces an executor whose recorded arguments differ from the requested ones.
        """
        with self._lock:
            if module := sys.modules.get("joblib.executor"):
                vars(module)["_executor_args"] = {}
                self._agent_state[module, "_executor_args"] = {}

    def close(self) -> None:
        self._exit_stack.close()
        self.discard_agent_pools()

    def _patch_imported_modules(self, was_imported_by_agent: bool) -> None:
        """Wrap the entry points. With `was_imported_by_agent`, an existing pool is the agent's."""
        imported_names = [name for name in self._pending_locators if name in sys.modules]
        for name in imported_names:
            # The module may be partly imported, or a version with other private attributes.
            with suppress(AttributeError, KeyError):
                singleton = self._pending_locators[name](sys.modules[name])
                state = [attribute for attribute in singleton.state if hasattr(*attribute)]
                wrapper = partial(self._call_entry_point, state)
                for owner, function_name in singleton.entry_points:
                    self._exit_stack.enter_context(wrap_function(owner, function_name, wrapper))
                if was_imported_by_agent:
                    self._swap_state(state)
                del self._pending_locators[name]

    def _call_entry_point(
        self, state: list[_Attribute], original: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        with self._lock, ExitStack() as stack:
            if context.is_agent():
                self._swap_state(state)
                stack.callback(self._swap_state, state)
            return original(*args, **kwargs)

    def _swap_state(self, state: list[_Attribute]) -> None:
        """Exchange the library's values of the attributes in `state` with the stored ones."""
        for owner, name in state:
            stored_value = self._agent_state.get((owner, name))
            self._agent_state[owner, name] = getattr(owner, name)
            setattr(owner, name, stored_value)
