"""The job queue: submitting jobs, starting them as resources allow, and killing them."""

import asyncio
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from wad_magic.attribution.process_tags import ProcessTags
from wad_magic.attribution.recorder import Recorder
from wad_magic.jobs.job_directory import JobDirectory
from wad_magic.jobs.result_collector import ResultCollector
from wad_magic.jobs.variable_transfer import VariableTransfer
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction import Redactor
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.util import resources
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import relocate_paths

JOB_POLL_INTERVAL_SECONDS = 0.05
_MAX_JOB_COUNT = 200
_RESERVED_MEMORY_BYTES = 300_000_000
_STARTUP_SECONDS = 10  # A younger job may not have allocated its memory yet.
_KILL_TIMEOUT_SECONDS = 3
_WORKER_SOURCE_TEMPLATE = (
    "import sys; sys.path[:] = {!r}; from wad_magic.jobs.worker import main; main({!r})"
)
_logger = get_logger(__name__)


class JobManager:
    """Manages the jobs that the journal lists. Use it only on the run's thread."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        redactor: Redactor,
        sandbox: Sandbox,
        tags: ProcessTags,
        recorder: Recorder,
        transfer: VariableTransfer,
        launcher_pid: int,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._sandbox = sandbox
        self._tags = tags
        self._recorder = recorder
        self._transfer = transfer
        self._launcher_pid = launcher_pid  # The process that would restart a crashed kernel.
        self._collector = ResultCollector(event_store, redactor, sandbox, transfer)
        self._root_directory = event_store.state_directory / "jobs"
        self._job_directories: dict[int, JobDirectory] = {}
        self._start_times: dict[int, float] = {}
        self._polling_task: asyncio.Task[None] | None = None
        self._collection_lock = asyncio.Lock()
        self.longest_job_seconds = 0.0  # Among the jobs that have succeeded.

    @property
    def exited_job_numbers(self) -> list[int]:
        """The jobs that have exited and whose results have not been collected."""
        return [
            number
            for number in self._event_store.state.jobs
            if self._has_left_queue(number) and not self._is_running(number)
        ]

    def get_job_directory(self, number: int) -> JobDirectory:
        if number not in self._job_directories:
            self._job_directories[number] = JobDirectory(self._root_directory / str(number))
        return self._job_directories[number]

    async def submit_job(
        self, language: str, text: str, directory: Path, timeout: float, returns: list[str]
    ) -> str:
        """Queue the source `text` to run in `directory`, and return a message for the agent.

        `returns` names the variables that a Python job sends back to the kernel.
        """
        job = self.create_job_directory()
        spec: dict[str, Any] = {"directory": str(directory), "timeout": timeout}
        if language == "python":
            spec |= {"cells": [text], "returns": returns}
            spec |= await self._transfer.export_current_variables(job, text, returns)
        return self.enqueue_job(job, language, text, spec)

    def create_job_directory(self) -> JobDirectory:
        """Create an empty directory for the next job. Raise `ValueError` if the queue is full."""
        state = self._event_store.state
        if len(state.jobs) >= _MAX_JOB_COUNT:
            raise ValueError(
                f"There are {_MAX_JOB_COUNT} jobs already. Wait for some, or kill them."
            )
        job = self.get_job_directory(state.last_job_number + 1)
        job.remove_files()
        self._root_directory.mkdir(mode=0o700, exist_ok=True)
        job.path.mkdir(mode=0o700)
        return job

    def enqueue_job(self, job: JobDirectory, language: str, text: str, spec: dict[str, Any]) -> str:
        """Write `spec`, queue `job`, and return a message for the agent.

        If `spec` has a "scratch" directory, that replaces the working directory.
        """
        number = int(job.path.name)
        scratch_directory = spec.get("scratch", "")
        if language == "python":
            command = self._build_worker_command(job, scratch_directory)
        else:
            command = ["/bin/bash", "--noprofile", "--norc", "-c", text]
        command = self._sandbox.wrap_job_command(command, scratch_directory)
        job.write_json("spec.json", spec | {"language": language, "command": command})
        is_trial = bool(scratch_directory)
        self._event_store.emit_event(ev.JobQueued(number, language, text, is_trial=is_trial))
        self.serve_queue()
        if self._event_store.state.jobs[number].stage == "queued":
            status = "is queued, and will read files as they are then"
        else:
            status = "has started"
        return f"Job {number} {status}. You will get its result when it ends."

    def serve_queue(self) -> None:
        """Take ownership of the jobs, start those that fit, and keep polling them.

        Call it also in a new kernel and when the deadline moves.
        """
        run = self._event_store.state.active_run
        if not (self._event_store.state.jobs and run):
            return
        owner_record = [os.getpid(), self._launcher_pid, run.deadline or 0]
        try:
            JobDirectory(self._root_directory).write_json("owner", owner_record)
        except OSError:
            _logger.debug("Could not record the owner of the jobs", exc_info=True)
        self._start_queued_jobs()
        if self._polling_task is None or self._polling_task.done():
            self._polling_task = asyncio.create_task(self._poll_jobs())
            self._runtime_status.watch_task(self._polling_task)

    async def collect_results(self, with_variables: bool = True) -> None:
        """Journal the results of the jobs that have exited, and remove their directories.

        Call it only when the agent's variables may change.
        """
        async with self._collection_lock:
            for number in self.exited_job_numbers:
                job = self.get_job_directory(number)
                outcome = job.read_outcome()
                await self._collector.collect_result(job, number, outcome, with_variables)
                if not outcome.has_failed:
                    self.longest_job_seconds = max(self.longest_job_seconds, outcome.seconds)
                self._job_directories.pop(number).remove_files()

    async def kill_jobs(self, numbers: Collection[int], reason: str) -> None:
        """Kill the jobs `numbers`. `reason` completes the sentence "Job 1 was killed ...".

        A job that has already exited keeps its result. Call `collect_results` afterwards.
        """
        unfinished_numbers = set(numbers).difference(self.exited_job_numbers)
        jobs = [self.get_job_directory(number) for number in unfinished_numbers]
        for job in jobs:
            if monitor := job.find_monitor():
                with suppress(psutil.Error):  # It may have exited meanwhile.
                    monitor.terminate()
            try:
                job.write_json("reason", reason)
            except OSError:
                _logger.debug("Could not record why %s was killed", job.path, exc_info=True)
        deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
        while any(job.find_monitor() for job in jobs) and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def close(self) -> None:
        if self._polling_task:
            self._polling_task.cancel()

    def _build_worker_command(self, job: JobDirectory, scratch_directory: str) -> list[str]:
        working_directory = self._event_store.run.working_directory
        target_directory = scratch_directory or working_directory
        paths = [relocate_paths(path, working_directory, target_directory) for path in sys.path]
        paths.append(str(Path(__file__).parents[2]))
        return [sys.executable, "-c", _WORKER_SOURCE_TEMPLATE.format(paths, str(job.path))]

    def _is_running(self, number: int) -> bool:
        return self.get_job_directory(number).find_monitor() is not None

    def _has_left_queue(self, number: int) -> bool:
        """Return whether the job was started or killed, even if that is not yet in the journal."""
        if self._event_store.state.jobs[number].stage != "queued":
            return True
        path = self.get_job_directory(number).path
        return (path / "keeper").exists() or (path / "reason").exists()

    async def _poll_jobs(self) -> None:
        jobs = self._event_store.state.jobs
        while any(job.stage != "finished" for job in jobs.values()):
            await asyncio.sleep(JOB_POLL_INTERVAL_SECONDS)
            self._start_queued_jobs()
            for number in self.exited_job_numbers:
                if jobs[number].stage != "finished":
                    self._event_store.emit_event(ev.JobExited(number))

    def _start_queued_jobs(self) -> None:
        """Start the queued jobs in order, up to the first that lacks resources."""
        jobs = self._event_store.state.jobs
        running_numbers = [number for number in jobs if self._is_running(number)]
        for number in jobs:
            if self._has_left_queue(number):
                continue
            try:
                if running_numbers and not self._has_resources_for(number, running_numbers):
                    return
                self._recorder.expect_job()
                self._tags.start_process(0, self.get_job_directory(number).start_monitor)
            except OSError as error:
                self._runtime_status.set_warning("job", f"Job {number} could not start: {error}")
            self._event_store.emit_event(ev.JobStarted(number))
            self._start_times[number] = time.monotonic()
            running_numbers.append(number)

    def _has_resources_for(self, number: int, running_numbers: list[int]) -> bool:
        """Return whether a core and enough memory are free for the job `number`.

        A job is assumed to need the size of its variables or of the largest running job.
        """
        if len(running_numbers) >= resources.count_cores():
            return False
        job_bytes = self._get_variable_bytes(number)
        pending_bytes = 0
        for running_number in running_numbers:
            if time.monotonic() - self._start_times.get(running_number, 0) < _STARTUP_SECONDS:
                pending_bytes += self._get_variable_bytes(running_number)
            resident_bytes, _ = self.get_job_directory(running_number).measure_usage()
            job_bytes = max(job_bytes, resident_bytes)
        available_bytes = resources.measure_memory()[1]
        return available_bytes > job_bytes + pending_bytes + _RESERVED_MEMORY_BYTES

    def _get_variable_bytes(self, number: int) -> int:
        return int(self.get_job_directory(number).spec.get("bytes", 0))
