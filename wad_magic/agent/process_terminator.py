"""Terminating every process, thread and pool that the agent has started."""

from wad_magic.attribution.process_tracker import ProcessTracker
from wad_magic.jobs.manager import JobManager
from wad_magic.journal.event_store import EventStore
from wad_magic.patches.kernel_patches import KernelPatches
from wad_magic.tools.toolbox import Toolbox


class ProcessTerminator:
    """Used at the end of a run, a shutdown and an undo. A pause leaves processes running."""

    def __init__(
        self,
        event_store: EventStore,
        jobs: JobManager,
        patches: KernelPatches,
        toolbox: Toolbox,
        processes: ProcessTracker,
    ) -> None:
        self._event_store = event_store
        self._jobs = jobs
        self._patches = patches
        self._toolbox = toolbox
        self._processes = processes

    async def terminate_processes(self, reason: str) -> None:
        """Kill the processes. `reason` completes "Job N was killed" in each job's result."""
        await self._jobs.kill_jobs(list(self._event_store.state.jobs), reason)
        self._patches.stop_agent_workers()
        await self._toolbox.close()
        self._processes.kill_processes()

    async def terminate_and_collect_jobs(self, reason: str) -> None:
        """Kill the agent's processes, and journal the results of the jobs."""
        await self.terminate_processes(reason)
        await self._jobs.collect_results()
