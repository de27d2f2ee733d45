"""Keeping the agent's process pools from hanging a call or outliving the run."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import Pool, ThreadPool
from typing import Any
from weakref import WeakSet

from wad_magic.attribution import context
from wad_magic.patches.wrapper import wrap_function

_TERMINATE_TIMEOUT_SECONDS = 1.0
_agent_pools: WeakSet[Pool] = WeakSet()
_agent_executors: WeakSet[ProcessPoolExecutor] = WeakSet()


@contextmanager
def patch_process_pools() -> Iterator[None]:
    """Record which pools the agent creates, and check the tasks that are submitted to them."""
    with (
        wrap_function(ProcessPoolExecutor, "__init__", _create_executor),
        wrap_function(ProcessPoolExecutor, "submit", _submit_to_executor),
        wrap_function(Pool, "__init__", _create_pool),
        wrap_function(Pool, "apply_async", _submit_to_pool),
        wrap_function(Pool, "_map_async", _submit_to_pool),
        wrap_function(Pool, "imap", _submit_to_pool),
        wrap_function(Pool, "imap_unordered", _submit_to_pool),
    ):
        yield


def terminate_agent_pools() -> None:
    """Terminate the agent's pools so that they do not respawn killed workers.

    Each gets a thread and a timeout, because `terminate` may hang if a worker has died.
    """
    for pool in list(_agent_pools):
        _agent_pools.discard(pool)
        thread = threading.Thread(target=pool.terminate, daemon=True)
        thread.start()
        thread.join(_TERMINATE_TIMEOUT_SECONDS)


def _create_executor(
    original: Callable[..., None], executor: Any, /, *args: Any, **kwargs: Any
) -> None:
    original(executor, *args, **kwargs)
    if context.is_agent():
        _agent_executors.add(executor)


def _submit_to_executor(
    original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Submit a task. The workers that start for it belong to whoever created `executor`."""
    predicate = context.agent_predicate.get() if executor in _agent_executors else None
    with context.agent_predicate.set(predicate):
        return original(executor, *args, **kwargs)


def _create_pool(original: Callable[..., None], pool: Pool, /, *args: Any, **kwargs: Any) -> None:
    original(pool, *args, **kwargs)
    if context.is_agent() and not isinstance(pool, ThreadPool):
        _agent_pools.add(pool)


def _submit_to_pool(
    original: Callable[..., Any], pool: Any, func: Any, *args: Any, **kwargs: Any
) -> Any:
    """Submit `func`, or raise `RuntimeError` if the workers of the agent's `pool` cannot import it.

    Such a worker would exit, and the pool would wait for its result indefinitely.
    """
    function = func.func if isinstance(func, partial) else func
    is_from_notebook = getattr(function, "__module__", None) == "__main__"
    if is_from_notebook and pool in _agent_pools and pool._ctx.get_start_method() != "fork":
        raise RuntimeError(
            "This pool's workers cannot see what the notebook defines. "
            "Use joblib.Parallel, or put the function in a module."
        )
    return original(pool, func, *args, **kwargs)
