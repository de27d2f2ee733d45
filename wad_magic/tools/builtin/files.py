"""The SDK's file tools, with guards that protect the user's work."""

import asyncio
import base64
import difflib
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType
lazy from anthropic.lib.tools import agent_toolset

from wad_magic.environment.tool_result import ToolResult
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.errors import ToolCallError, convert_value_errors
from wad_magic.tools.file_guard import FileGuard, compute_fingerprint
from wad_magic.tools.file_reader import read_text
from wad_magic.tools.tool import Tool
from wad_magic.util.output_buffer import MAX_FILE_OUTPUT_LENGTH, OutputBuffer

_MAX_DIFF_INPUT_LENGTH = 100_000
_MAX_LINE_ENDING_SCAN_BYTES = 10_000_000
_MAX_IMAGE_BASE64_BYTES = 50_000_000
_MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_LINE_ENDING_PATTERN = re.compile(r"\r?\n")

_SearchPath = Annotated[str, Meta(description="Where to look; the working directory by default.")]
_LineRange = Annotated[list[int], Meta(description="[first line, last line], counted from 1.")]


class ReadArguments(ToolArguments, frozen=True):
    """The arguments of `read`."""

    file_path: str
    view_range: _LineRange | UnsetType = UNSET


class SearchArguments(ToolArguments, frozen=True):
    """The arguments of `glob` and `grep`."""

    pattern: str
    path: _SearchPath | UnsetType = UNSET


class WriteArguments(ToolArguments, frozen=True):
    """The arguments of `write`."""

    file_path: str
    content: str


class EditArguments(ToolArguments, frozen=True):
    """The arguments of `edit`."""

    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class _FileTool[ArgumentsT: ToolArguments](Tool[ArgumentsT]):
    """A tool that wraps the SDK's tool of the same name."""

    def __init__(self, directory: Path, guard: FileGuard) -> None:
        self._directory = directory
        self._guard = guard

    @cached_property
    def _sdk_tool(self) -> Any:
        context = agent_toolset.AgentToolContext(
            workdir=self._directory, max_image_base64_bytes=_MAX_IMAGE_BASE64_BYTES
        )
        return getattr(agent_toolset, f"beta_{self.name}_tool")(context)

    def _get_path(self, file_path: str) -> Path:
        """Return the absolute, unresolved path for the argument `file_path`."""
        if "\0" in file_path:
            raise ToolCallError(f"{self.name}: file_path must not contain a null byte.")
        return self._directory / file_path

    async def _call_sdk_tool(self, arguments: ArgumentsT, tool_result: ToolResult) -> None:
        with convert_value_errors():  # The SDK's own validation.
            result = await self._sdk_tool.call(msgspec.to_builtins(arguments))
        if isinstance(result, str):
            tool_result.output = OutputBuffer(result, MAX_FILE_OUTPUT_LENGTH, from_terminal=False)
        elif result[0]["type"] == "image":
            tool_result.add_image(base64.b64decode(result[0]["source"]["data"]))
        else:
            raise ToolCallError("read: extract the text of a PDF with the python tool instead.")

    async def _change_file(
        self, arguments: ArgumentsT, path: Path, fingerprint: object, tool_result: ToolResult
    ) -> None:
        """Call the SDK's tool to change the resolved `path`, which now has `fingerprint`."""
        has_unseen_change = self._guard.has_unseen_change(path, fingerprint)
        with self._guard.attribute_write(path):
            await self._call_sdk_tool(arguments, tool_result)
            # The SDK creates a file with mode 0o600, unlike every other way of writing one.
            if fingerprint is None:
                path.chmod(0o600 | (self._directory.stat().st_mode & 0o064))
        if not has_unseen_change:
            self._guard.mark_seen(path, compute_fingerprint(path))


class Read(_FileTool[ReadArguments]):
    """Reads a file, and records its fingerprint as seen by the agent."""

    name = "read"
    description = "Read a text file, a notebook or an image in the working directory."
    arguments_type = ReadArguments

    async def run_call(self, arguments: ReadArguments, tool_result: ToolResult) -> None:
        path = self._get_path(arguments.file_path).resolve()
        await self._guard.require_unlocked(path)
        # Compute this before reading, so that a concurrent change counts as unseen.
        fingerprint = compute_fingerprint(path)
        is_media = path.suffix.lower() in _MEDIA_SUFFIXES
        if is_media or not (path.is_file() and path.is_relative_to(self._directory)):
            # The SDK also supplies the error message for a missing or external path.
            await self._call_sdk_tool(arguments, tool_result)
        else:
            line_range = arguments.view_range or [1, 0]
            if len(line_range) != 2:
                raise ToolCallError("view_range must be [first line, last line].")
            text = await asyncio.to_thread(read_text, path, *line_range)
            tool_result.output = OutputBuffer(text, MAX_FILE_OUTPUT_LENGTH, from_terminal=False)
        self._guard.mark_seen(path, fingerprint)


class Glob(_FileTool[SearchArguments]):
    """Lists the paths that match a pattern."""

    name = "glob"
    description = "List files that match a pattern such as **/*.py."
    arguments_type = SearchArguments

    async def run_call(self, arguments: SearchArguments, tool_result: ToolResult) -> None:
        await self._call_sdk_tool(arguments, tool_result)


class Write(_FileTool[WriteArguments]):
    """Refuses to overwrite the open notebook, or a change that the agent has not seen."""

    name = "write"
    description = "Create or replace a file in the working directory."
    arguments_type = WriteArguments

    async def run_call(self, arguments: WriteArguments, tool_result: ToolResult) -> None:
        path = self._get_path(arguments.file_path)
        await self._guard.require_writable(path)
        path = path.resolve()
        fingerprint = compute_fingerprint(path)
        if self._guard.has_unseen_change(path, fingerprint):
            raise ToolCallError(
                f"{arguments.file_path} has changed since you last read or wrote it, perhaps "
                "because the user edited it. Read it again, and keep what is new in it."
            )
        old_text = ""
        if fingerprint is not None:
            with path.open(errors="replace") as file:
                old_text = file.read(_MAX_DIFF_INPUT_LENGTH)
        await self._change_file(arguments, path, fingerprint, tool_result)
        tool_result.diff = _format_diff(old_text, arguments.content)


class Edit(_FileTool[EditArguments]):
    """Replaces only `old_string`, so it may edit a file that has an unseen change."""

    name = "edit"
    description = "Replace old_string, which must occur exactly once unless replace_all is set."
    arguments_type = EditArguments

    async def run_call(self, arguments: EditArguments, tool_result: ToolResult) -> None:
        path = self._get_path(arguments.file_path)
        await self._guard.require_unlocked(path)
        if path.is_file() and path.stat().st_size <= _MAX_LINE_ENDING_SCAN_BYTES:
            arguments = _match_line_endings(arguments, path.read_bytes().decode(errors="replace"))
        await self._guard.require_writable(path)
        path = path.resolve()
        await self._change_file(arguments, path, compute_fingerprint(path), tool_result)
        tool_result.diff = _format_diff(arguments.old_string, arguments.new_string)


def _match_line_endings(arguments: EditArguments, text: str) -> EditArguments:
    """Return `arguments` with the line endings that `text` has where `old_string` occurs."""
    old_lines = _LINE_ENDING_PATTERN.split(arguments.old_string)
    new_lines = _LINE_ENDING_PATTERN.split(arguments.new_string)
    if "\r\n" not in text or old_lines == new_lines:
        return arguments
    pattern = re.compile(_LINE_ENDING_PATTERN.pattern.join(map(re.escape, old_lines)))
    match = pattern.search(text)
    if not match:
        return arguments
    if len(set(pattern.findall(text))) > 1:
        raise ToolCallError(
            "old_string occurs with both CRLF and LF line endings. Edit each occurrence separately."
        )
    ending_match = _LINE_ENDING_PATTERN.search(text, match.start())
    line_ending = ending_match[0] if ending_match else "\r\n"
    return msgspec.structs.replace(
        arguments, old_string=match[0], new_string=line_ending.join(new_lines)
    )


def _format_diff(old_text: str, new_text: str) -> str:
    """Return a unified diff without its file headers and hunk headers."""
    old_lines = old_text[:_MAX_DIFF_INPUT_LENGTH].splitlines()
    new_lines = new_text[:_MAX_DIFF_INPUT_LENGTH].splitlines()
    lines = list(difflib.unified_diff(old_lines, new_lines, lineterm=""))
    return "\n".join(line for line in lines[2:] if not line.startswith("@@"))
