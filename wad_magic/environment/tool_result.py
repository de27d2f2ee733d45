"""The result of one tool call, as it is being collected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wad_magic.util.output_buffer import OutputBuffer

_MAX_PLOT_COUNT = 200


@dataclass
class ToolResult:
    """What one tool call produced."""

    output: OutputBuffer = field(default_factory=OutputBuffer)
    failed: bool = False
    images: list[bytes] = field(default_factory=list)
    charts: list[Mapping[str, object]] = field(default_factory=list)  # MIME bundles, for reports.
    error: str = ""  # The type and message of the exception that Python code raised.
    diff: str = ""
    jobs: list[int] = field(default_factory=list)  # The ids of the jobs whose results it contains.
    requests_restart: bool = False
    is_incomplete: bool = False  # The call was not run, or was interrupted.
    current_directory: Path | None = None  # The kernel's, after Python code has run.

    def mark_failed(self, message: str) -> None:
        self.failed = True
        self.output.write(f"\n{message}")

    def mark_aborted(self, message: str) -> None:
        """Mark the call as both failed and incomplete, and append `message` to its output."""
        self.is_incomplete = True
        self.mark_failed(message)

    def add_chart(self, bundle: Mapping[str, object] | None) -> None:
        if bundle and len(self.charts) < _MAX_PLOT_COUNT:
            self.charts.append(bundle)

    def add_image(self, data: bytes) -> None:
        if len(self.images) < _MAX_PLOT_COUNT:
            self.images.append(data)
        else:
            self.output.write(f"[A plot beyond the first {_MAX_PLOT_COUNT} was dropped.]\n")
