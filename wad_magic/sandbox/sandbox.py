"""The sandbox's interface to the other packages."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from wad_magic.attribution.seccomp import Operation
from wad_magic.processes import launcher
from wad_magic.sandbox.audit import WriteAuditor
from wad_magic.sandbox.confinement import (
    ProcessConfiner,
    can_mount_read_only,
    explain_missing_enforcement,
    restrict_command,
)
from wad_magic.sandbox.denial_messages import contains_denial, find_denied_paths
from wad_magic.sandbox.policy import WritePolicy
from wad_magic.util.formatting import format_list
from wad_magic.util.text import replace_surrogates

_MAX_REPORTED_REFUSAL_COUNT = 20


class Sandbox:
    """Confines the writes of the code and the processes that `context.is_agent` selects."""

    def __init__(
        self,
        state_home: Path,
        observe_write: Callable[[Operation], None] = lambda _: None,
        get_filter_argument: Callable[[], str] = str,
    ) -> None:
        """`observe_write` records the kernel's writes, and `get_filter_argument` its children's."""
        self.policy: WritePolicy | None = None
        self.confiner = ProcessConfiner(get_filter_argument)
        self._state_home = state_home
        self._get_filter_argument = get_filter_argument
        self._auditor = WriteAuditor(observe_write)

    @property
    def limitation_warning(self) -> str:
        """The warning for the start of a run about what is not confined, or "" if all is."""
        if self.policy is None:
            return "The sandbox is off, so the agent can write wherever you can."
        if reason := explain_missing_enforcement():
            return f"The agent's commands can write wherever you can: to confine them, {reason}."
        if self.policy.needs_read_only_mount and not can_mount_read_only():
            return (
                f"The agent's commands can write to the record in {self._state_home}, since it "
                "lies in a writable directory. Set WAD_HOME to a directory elsewhere."
            )
        return ""

    def enable_audit(self) -> AbstractContextManager[None]:
        """Check the writes of the kernel's Python until the context exits."""
        return self._auditor.enable_checks()

    def set_policy(self, directory: str, allowed: tuple[str, ...], is_enabled: bool) -> None:
        """Permit writes in `directory` and in `allowed`, or everywhere unless `is_enabled`."""
        if is_enabled:
            self._apply_policy(WritePolicy.from_directory(directory, allowed, self._state_home))
        else:
            self._apply_policy(None)

    def confine_kernel(self, also_writable: list[str]) -> None:
        """Irreversibly confine this process, including native code, with Landlock."""
        assert self.policy
        policy = self.policy.exclude_state_home(also_writable)
        self._apply_policy(policy)
        launcher.confine_writes(list(policy.writable_paths))

    def begin_python_call(self) -> None:
        self._auditor.begin_python_call()

    def wrap_job_command(self, argv: list[str], scratch: str) -> list[str]:
        """Return a command that runs `argv` confined and recorded.

        With a `scratch` directory, the job may write there instead of in the working directory.
        """
        policy = self.policy
        if policy and scratch:
            policy = WritePolicy.from_directory(scratch, (), Path(policy.working_directory))
        return restrict_command(policy, self._get_filter_argument(), argv)

    def require_writable(self, path: Path) -> None:
        """Record a refusal and raise `PermissionError` unless the policy permits `path`."""
        self._auditor.require_writable(str(path.resolve()))

    def explain_refusals(self, refused: tuple[str, ...], output: str) -> str:
        """Return a line about the `refused` paths to append to `output`, or "" if none applies."""
        if refused:
            advice = self.policy.advice if self.policy else ""
            return replace_surrogates(
                f"\n[The sandbox does not let you write to {format_list(list(refused))}. {advice}]"
            )
        if self.policy and contains_denial(output):
            return "\n[If that was a write outside the working directory, it was the sandbox.]"
        return ""

    def take_refusals(self, output: str) -> tuple[str, ...]:
        """Return the paths refused since the last call, including those that `output` reports."""
        refusals = self._auditor.take_refusals()
        if self.policy and not explain_missing_enforcement():
            refusals += find_denied_paths(self.policy, output)
        unique_refusals = list(dict.fromkeys(refusals))[:_MAX_REPORTED_REFUSAL_COUNT]
        return tuple(map(replace_surrogates, unique_refusals))

    def _apply_policy(self, policy: WritePolicy | None) -> None:
        self.policy = policy
        self._auditor.set_policy(policy)
        self.confiner.set_policy(policy)
