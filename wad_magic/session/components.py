"""The composition root: the only module that creates and connects the subsystems' objects."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.agent.briefing import BriefingBuilder
from wad_magic.agent.notifier import Notifier
from wad_magic.agent.process_terminator import ProcessTerminator
from wad_magic.agent.run_finalizer import RunFinalizer
from wad_magic.agent.run_thread import RunThread
from wad_magic.agent.supervisor import Supervisor
from wad_magic.agent.tool_runner import ToolRunner
from wad_magic.agent.turn_reviewer import TurnReviewer
from wad_magic.attribution.process_tags import ProcessTags
from wad_magic.attribution.process_tracker import ProcessTracker
from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.coverage import CoverageChecker
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.manager import CheckpointManager
from wad_magic.checkpoints.protected_names import ProtectedNameResolver
from wad_magic.checkpoints.protected_variables import ProtectedVariables
from wad_magic.checkpoints.protection import PathProtector
from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.checkpoints.undo import CheckpointRestorer
from wad_magic.checkpoints.undo_planner import UndoPlanner
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.shell import Shell
from wad_magic.errors import UserError
from wad_magic.evaluation.change_detector import ChangeDetector
from wad_magic.evaluation.check_runner import CheckRunner
from wad_magic.evaluation.dependencies import find_input_names
from wad_magic.evaluation.evaluator import Evaluator
from wad_magic.evaluation.rescorer import Rescorer
from wad_magic.evaluation.rollback import BestTurnKeeper
from wad_magic.evaluation.scorer import Scorer
from wad_magic.evaluation.trial import TrialRunner
from wad_magic.files.copier import Copier
from wad_magic.jobs.manager import JobManager
from wad_magic.jobs.variable_transfer import VariableTransfer
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.capture.redirector import OutputRedirector
from wad_magic.kernel.cell_log import CellLog
from wad_magic.kernel.cell_recorder import CellRecorder
from wad_magic.kernel.environment import IPythonEnvironment
from wad_magic.kernel.namespace import get_user_variables
from wad_magic.kernel.notebook_identity import NotebookIdentity, get_launcher_pid
from wad_magic.kernel.recovery.manager import CrashRecovery, WatchdogUpdater
from wad_magic.kernel.recovery.watchdog import Watchdog
from wad_magic.kernel.scheduler import KernelScheduler
from wad_magic.patches.kernel_patches import KernelPatches
from wad_magic.redaction.redactor import Redactor
from wad_magic.reporting.report_writer import ReportWriter
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.settings import Wad
from wad_magic.tools.builtin.bash import Bash
from wad_magic.tools.builtin.files import Edit, Glob, Read, Write
from wad_magic.tools.builtin.grep import Grep
from wad_magic.tools.builtin.jobs import JobsTool
from wad_magic.tools.builtin.propose import Propose
from wad_magic.tools.builtin.python import Python
from wad_magic.tools.builtin.recall import Recall
from wad_magic.tools.builtin.restore import Restore
from wad_magic.tools.builtin.work_mode_status import WorkModeStatus
from wad_magic.tools.file_guard import FileGuard
from wad_magic.tools.mcp import McpServers, parse_server_configs
from wad_magic.tools.result_builder import ResultBuilder
from wad_magic.tools.tool import Tool
from wad_magic.tools.toolbox import Toolbox
from wad_magic.util.clock import Clock
from wad_magic.util.debug_log import DEBUG_LOG_NAME

# These import the SDK, which takes a second, so they load only when a run starts.
lazy from wad_magic.agent.compaction import Compactor
lazy from wad_magic.agent.job_waiter import JobWaiter
lazy from wad_magic.agent.loop import Agent
lazy from wad_magic.agent.message_builder import MessageBuilder
lazy from wad_magic.agent.requester import ReplyRequester
lazy from wad_magic.agent.turn_scheduler import TurnScheduler
lazy from wad_magic.model.client import ModelClient


class Components:
    """The objects of one notebook, created in dependency order. It has no other behaviour."""

    def __init__(
        self,
        shell: InteractiveShell,
        settings: Wad,
        identity: NotebookIdentity,
        clock: Clock,
        on_interrupt: Callable[[], None],
    ) -> None:
        self.shell = shell
        self.settings = settings
        self.identity = identity
        self.clock = clock
        self.redactor = Redactor(partial(get_user_variables, shell))
        self.runtime_status = RuntimeStatus(
            clock, self.redactor, identity.state_directory / DEBUG_LOG_NAME
        )
        self.kernel_scheduler = KernelScheduler(shell, self.runtime_status, on_interrupt)
        self.run_thread = RunThread(self.runtime_status, self.kernel_scheduler.wait_for_result)
        self.event_store = _open_event_store(identity.state_directory, clock, self.run_thread)
        self.state = self.event_store.state
        self._create_environment()
        self._create_checkpoints()
        self._create_evaluation()
        self._create_toolbox()
        self._create_supervisor()

    def create_agent(self) -> Agent:
        """Return an agent for the next start or resume.

        Raises `UserError` for missing credentials or bad settings, so call it before any change.
        """
        parse_server_configs(self.settings.mcp_servers)
        event_store = self.event_store
        runtime_status = self.runtime_status
        model = ModelClient(event_store, runtime_status, self.settings, self.redactor)
        briefing = BriefingBuilder(
            event_store, self.environment, self.redactor, self.sandbox, self.variable_tracker
        )
        compactor = Compactor(event_store, runtime_status, self.settings, model, briefing)
        message_builder = MessageBuilder(
            event_store,
            self.settings,
            self._toolbox,
            self.variable_tracker,
            briefing,
            self.environment.kernel_id,
        )
        job_waiter = JobWaiter(event_store, runtime_status, self.job_manager, model)
        scheduler = TurnScheduler(event_store, runtime_status, job_waiter, message_builder)
        requester = ReplyRequester(
            event_store,
            runtime_status,
            model,
            compactor,
            message_builder,
            self.job_manager,
            scheduler,
        )
        tool_runner = ToolRunner(
            event_store,
            runtime_status,
            self.environment,
            self._toolbox,
            self.file_tracker,
            self.variable_tracker,
            self._protection,
        )
        return Agent(event_store, requester, tool_runner, scheduler, self._turn_reviewer)

    def _create_environment(self) -> None:
        state_directory = self.identity.state_directory
        self._processes = ProcessTracker(ProcessTags(bytes(state_directory)))
        self._authors = AuthorResolver(state_directory, self._processes)
        self.sandbox = Sandbox(
            state_directory.parent,
            self._authors.kernel_writes.observe_operation,
            self._authors.recorder.get_filter_argument,
        )
        capture = OutputRedirector(self.shell)
        self.patches = KernelPatches(
            self.sandbox, self._processes.tags, capture.get_child_descriptors
        )
        connection_file = ipykernel_adapter.get_connection_file(self.shell)
        self._watchdog = (
            Watchdog(connection_file) if connection_file and get_launcher_pid() else None
        )
        self.environment = IPythonEnvironment(
            self.shell,
            self.identity,
            self.kernel_scheduler,
            self.runtime_status,
            capture,
            self.patches,
            self._processes,
            self._authors,
            self._can_restart_kernel,
        )
        modules = self.environment.modules
        cell_log = CellLog(self.shell, self.redactor, modules)
        self.cell_recorder = CellRecorder(self.event_store, self.redactor, modules, cell_log)

    def _create_checkpoints(self) -> None:
        event_store = self.event_store
        runtime_status = self.runtime_status
        settings = self.settings
        environment = self.environment
        authors = self._authors
        self._copier = Copier()
        self.snapshotters = SnapshotterRegistry(
            event_store, settings, self._copier, authors.kernel_writes.watch_directory
        )
        protected = ProtectedVariables(event_store)
        variables = VariableTracker(
            event_store, runtime_status, settings, environment, self.redactor, protected
        )
        file_tracker = FileTracker(
            event_store,
            runtime_status,
            settings,
            environment,
            authors,
            self.snapshotters,
            variables,
        )
        self.variable_tracker = variables
        self.file_tracker = file_tracker
        self._protection = PathProtector(
            event_store, runtime_status, authors, file_tracker, variables
        )
        self.protected_names = ProtectedNameResolver(settings, environment, variables)
        self.checkpoint_manager = CheckpointManager(
            event_store, authors, file_tracker, variables, self._protection
        )
        self.coverage = CoverageChecker(event_store, settings, authors, file_tracker, variables)
        find_inputs = partial(find_input_names, event_store, environment)
        planner = UndoPlanner(event_store, environment, file_tracker, variables, find_inputs)
        self.restorer = CheckpointRestorer(
            event_store, runtime_status, environment, authors, file_tracker, variables, planner
        )

    def _create_evaluation(self) -> None:
        event_store = self.event_store
        environment = self.environment
        self.change_detector = ChangeDetector(
            event_store, environment, self.snapshotters, self.variable_tracker
        )
        check_runner = CheckRunner(
            self.runtime_status, self.settings, self.redactor, self._create_shell
        )
        scorer = Scorer(event_store, self.settings, environment, self.redactor)
        evaluator = Evaluator(
            event_store,
            self.redactor,
            self.sandbox,
            self.file_tracker,
            self._protection,
            self.change_detector,
            check_runner,
            scorer,
        )
        self._rollback = BestTurnKeeper(
            event_store, self.runtime_status, self.restorer, self.change_detector
        )
        self._turn_reviewer = TurnReviewer(
            event_store,
            self.runtime_status,
            self.file_tracker,
            self._protection,
            self.checkpoint_manager,
            evaluator,
            self._rollback,
        )
        self.rescorer = Rescorer(
            event_store, environment, self._authors, self.file_tracker, self.variable_tracker
        )

    def _create_toolbox(self) -> None:
        event_store = self.event_store
        transfer = VariableTransfer(self.variable_tracker, self.environment)
        self.job_manager = JobManager(
            event_store,
            self.runtime_status,
            self.redactor,
            self.sandbox,
            self._processes.tags,
            self._authors.recorder,
            transfer,
            get_launcher_pid(),
        )
        self._trial_runner = TrialRunner(event_store, self.file_tracker, transfer, self.job_manager)
        self._file_guard = FileGuard(self.environment, self.sandbox, self._authors, self._copier)
        mcp_servers = McpServers(
            event_store, self.runtime_status, self.settings, self.redactor, self._authors
        )
        result_builder = ResultBuilder(event_store, self.redactor, self.sandbox)
        self._toolbox = Toolbox(
            event_store,
            self.runtime_status,
            self.settings,
            self.redactor,
            self.environment,
            self._create_tools,
            mcp_servers,
            result_builder,
        )

    def _create_supervisor(self) -> None:
        event_store = self.event_store
        runtime_status = self.runtime_status
        self.notifier = Notifier(event_store, runtime_status, self.environment, self.redactor)
        self.report_writer = ReportWriter(event_store, self.snapshotters, self.variable_tracker)
        self.terminator = ProcessTerminator(
            event_store, self.job_manager, self.patches, self._toolbox, self._processes
        )
        finalizer = RunFinalizer(
            event_store,
            runtime_status,
            self.terminator,
            self.checkpoint_manager,
            self._rollback,
            self.report_writer,
        )
        self.supervisor = Supervisor(
            event_store,
            runtime_status,
            self.variable_tracker,
            self.terminator,
            finalizer,
            self.notifier,
        )
        self.watchdog_updater = WatchdogUpdater(
            event_store, runtime_status, self.settings, self.redactor, self.notifier, self._watchdog
        )
        self.crash_recovery = CrashRecovery(
            event_store,
            self.settings,
            self.redactor,
            self.notifier,
            self.variable_tracker,
            self.supervisor,
            self.create_agent,
        )

    def _create_tools(self) -> list[Tool]:
        directory = Path(self.event_store.run.working_directory)
        return [
            Bash(self.settings, self.job_manager, self._create_shell()),
            Python(self.settings, self.job_manager, self.environment, directory),
            Read(directory, self._file_guard),
            Write(directory, self._file_guard),
            Edit(directory, self._file_guard),
            Glob(directory, self._file_guard),
            Grep(directory),
            JobsTool(self.event_store, self.settings, self.redactor, self.job_manager),
            Recall(self.event_store.journal.path),
            Restore(self.event_store, self.restorer),
            Propose(self.event_store, self._trial_runner),
            WorkModeStatus(self.event_store),
        ]

    def _create_shell(self) -> Shell:
        directory = Path(self.event_store.run.working_directory)
        return Shell(directory, self.sandbox, self._authors.recorder, self._processes)

    def _can_restart_kernel(self) -> bool:
        """Return False inside `%wad wait`, whose launcher may be one that restarts nothing."""
        return bool(
            self._watchdog and self._watchdog.is_alive and not self.kernel_scheduler.waiting_loop
        )


def _open_event_store(state_directory: Path, clock: Clock, thread: RunThread) -> EventStore:
    try:
        state_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        state_directory.mkdir(mode=0o700, exist_ok=True)
        return EventStore(state_directory, clock, thread.thread)
    except OSError as error:
        raise UserError(
            f"Cannot keep state ({error}). Set WAD_HOME to another directory."
        ) from None
