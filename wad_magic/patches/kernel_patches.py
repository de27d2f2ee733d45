"""The patches of the standard library that a run installs in the user's kernel."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from wad_magic.attribution import context
from wad_magic.attribution.process_tags import ProcessTags
from wad_magic.patches.log_records import patch_log_records
from wad_magic.patches.process_pools import patch_process_pools, terminate_agent_pools
from wad_magic.patches.shared_pools import SharedPools
from wad_magic.patches.spawn import SpawnPatches
from wad_magic.patches.sqlite import patch_sqlite
from wad_magic.patches.threads import patch_threads
from wad_magic.sandbox.policy import WritePolicy
from wad_magic.sandbox.sandbox import Sandbox


class KernelPatches:
    """Patches nothing until `install_patches`, and removes all its patches on `close`."""

    def __init__(
        self,
        sandbox: Sandbox,
        tags: ProcessTags,
        get_output_descriptors: Callable[[], tuple[int, ...]],
    ) -> None:
        self.shared_pools = SharedPools()
        self._sandbox = sandbox
        self._spawn_patches = SpawnPatches(tags, sandbox.confiner, get_output_descriptors)
        self._pool_policy: WritePolicy | None = None
        self._exit_stack: ExitStack | None = None
        self._log_stack: ExitStack | None = None

    def install_patches(self) -> None:
        """Install the patches, unless they are installed. Any thread may call this."""
        self.install_log_patches()
        if self._exit_stack is None:
            stack = ExitStack()
            self._exit_stack = stack
            stack.callback(self.shared_pools.close)
            stack.enter_context(patch_threads())
            stack.enter_context(patch_process_pools())
            stack.enter_context(patch_sqlite(self._sandbox))
            stack.enter_context(self._spawn_patches.install_patches())
            stack.enter_context(self._sandbox.enable_audit())

    def install_log_patches(self) -> None:
        """Install only the patches of `logging`, which must precede any use of the network."""
        if self._log_stack is None:
            self._log_stack = ExitStack()
            self._log_stack.enter_context(patch_log_records())

    @contextmanager
    def enter_python_call(self) -> Iterator[None]:
        """Run the body as the agent's Python, in the sandbox and with the agent's own pools."""
        self._sandbox.begin_python_call()
        if self._pool_policy != self._sandbox.policy:
            self.shared_pools.discard_agent_pools()
            self._pool_policy = self._sandbox.policy
        with self.shared_pools.patch_around_call(), context.enter_python_call():
            yield

    def stop_agent_workers(self) -> None:
        """Stop the agent's threads and pools, which would otherwise respawn killed processes."""
        context.stop_threads()
        terminate_agent_pools()
        self.shared_pools.discard_agent_pools()

    def close(self) -> None:
        if self._exit_stack:
            self._exit_stack.close()
            self._exit_stack = None
        if self._log_stack:
            self._log_stack.close()
            self._log_stack = None
