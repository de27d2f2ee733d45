"""The base classes of the agent's tools."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import UNSET, Meta, UnsetType

from wad_magic.environment.tool_result import ToolResult
from wad_magic.jobs.manager import JobManager
from wad_magic.journal.events import ContentBlock
from wad_magic.settings import Wad
from wad_magic.tools.arguments import ToolArguments, build_input_schema, convert_arguments
from wad_magic.tools.errors import ToolCallError, convert_value_errors

# `Tool.build_definition` substitutes the configured default.
Timeout = Annotated[float, Meta(description="Seconds; {:g} by default, and no limit for a job.")]
Background = Annotated[bool, Meta(description="Run it as a job, and return at once.")]


class Tool[ArgumentsT: ToolArguments = Any](ABC):
    """A built-in tool. An instance lives as long as a run, pauses included."""

    name: ClassVar[str]
    description: ClassVar[str]
    arguments_type: ClassVar[type[Any]]  # The class of `ArgumentsT`.
    language: ClassVar[str] = ""  # The language of the first argument, if that is code.
    is_work: ClassVar[bool] = True  # False for a tool that only queries the run.

    @classmethod
    def get_argument_names(cls) -> tuple[str, ...]:
        """Return the names of the arguments, as the model writes them."""
        return tuple(cls.arguments_type.__struct_encode_fields__)

    @classmethod
    def build_definition(cls, default_timeout_seconds: float) -> ContentBlock:
        """Return the definition of the tool that is sent to the model."""
        schema = build_input_schema(cls.arguments_type)
        if timeout := schema["properties"].get("timeout_s"):
            timeout["description"] = timeout["description"].format(default_timeout_seconds)
        return {"name": cls.name, "description": cls.description, "input_schema": schema}

    def parse_arguments(self, tool_input: dict[str, Any]) -> ArgumentsT:
        """Validate the model's `tool_input`. Raise `ToolCallError` if it is invalid."""
        arguments: ArgumentsT = convert_arguments(self.name, self.arguments_type, tool_input)
        return arguments

    @abstractmethod
    async def run_call(self, arguments: ArgumentsT, tool_result: ToolResult) -> None:
        """Perform the call, writing its output to `tool_result`.

        Raise `ToolCallError` to refuse it. `Toolbox` reports an unexpected exception as a bug.
        """

    async def close(self) -> None:
        """Terminate any process that the tool has started."""
        return


class CodeTool[ArgumentsT: ToolArguments](Tool[ArgumentsT]):
    """A tool that runs code, either in the foreground with a timeout or as a job."""

    def __init__(self, settings: Wad, jobs: JobManager) -> None:
        self._settings = settings
        self._jobs = jobs

    def _get_foreground_timeout(self, timeout_s: float | UnsetType) -> float:
        return resolve_timeout(timeout_s, self._settings.tool_timeout_seconds)

    async def _submit_job(
        self,
        source: str,
        directory: Path,
        timeout_s: float | UnsetType,
        returned_names: Sequence[str] = (),
    ) -> str:
        """Queue `source` as a job that runs in `directory`. Return the message for the agent."""
        if not all(name.isidentifier() for name in returned_names):
            raise ToolCallError("returns must be a list of the names of variables.")
        timeout_seconds = resolve_timeout(timeout_s, 0)  # For a job, 0 means no limit.
        with convert_value_errors():  # The job limits.
            return await self._jobs.submit_job(
                self.language, source, directory, timeout_seconds, list(returned_names)
            )


def resolve_timeout(timeout_s: float | UnsetType, default_seconds: float) -> float:
    """Return the argument `timeout_s`, which must be positive, or else `default_seconds`."""
    if timeout_s is UNSET:
        return float(default_seconds)
    if not timeout_s > 0:  # This also rejects NaN.
        raise ToolCallError(f"timeout_s must be above zero, not {timeout_s:g}.")
    return timeout_s
