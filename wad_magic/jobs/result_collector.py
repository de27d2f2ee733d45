"""Turning the files of an exited job into a `JobEnded` event."""

from dataclasses import dataclass, field

from wad_magic.jobs import result_file
from wad_magic.jobs.job_directory import JobDirectory, JobOutcome
from wad_magic.jobs.variable_transfer import VariableTransfer
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.redaction import Redactor
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.util.formatting import format_duration
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import replace_surrogates

_MAX_OUTPUT_LENGTH = 8000
_MAX_PLOT_COUNT = 200
_logger = get_logger(__name__)


@dataclass
class _ResultSummary:
    """The contents of a result file, apart from its variables."""

    plots: list[str] = field(default_factory=list)
    completed_cell_count: int = 0
    score: float | None = None


class ResultCollector:
    """Reads a job's output, plots, score and returned variables."""

    def __init__(
        self,
        event_store: EventStore,
        redactor: Redactor,
        sandbox: Sandbox,
        transfer: VariableTransfer,
    ) -> None:
        self._event_store = event_store
        self._redactor = redactor
        self._sandbox = sandbox
        self._transfer = transfer

    async def collect_result(
        self, job: JobDirectory, number: int, outcome: JobOutcome, with_variables: bool
    ) -> None:
        """Journal the end of `job`. With `with_variables`, bind the variables that it returned."""
        summary = self._read_summary(job)
        notes: list[str] = []
        try:
            if with_variables and job.spec.get("returns"):
                notes = await self._transfer.import_variables(job, number, outcome.has_failed)
        except OSError:
            _logger.debug("Could not import the variables of job %d", number, exc_info=True)
        output = self._read_redacted_output(job, number)
        refusals = self._sandbox.take_refusals(output)
        lines = [
            f"Job {number} {outcome.description}. It ran for {format_duration(outcome.seconds)}.",
            output,
            *map(self._redactor, notes),
        ]
        text = replace_surrogates("\n".join(filter(None, lines)))
        text += self._sandbox.explain_refusals(refusals, output)
        event = ev.JobEnded(
            number,
            text,
            outcome.has_failed,
            outcome.seconds,
            tuple(summary.plots),
            refusals,
            summary.completed_cell_count,
            summary.score,
        )
        self._event_store.emit_event(event)

    def _read_summary(self, job: JobDirectory) -> _ResultSummary:
        """Read the result file as far as it is valid, and store its plots."""
        summary = _ResultSummary()
        try:
            with (job.path / "result").open("rb") as file:
                for record in result_file.read_records(file):
                    name = record.header.name
                    if name == result_file.CELL_RECORD_NAME:
                        summary.completed_cell_count += 1
                    elif name == result_file.SCORE_RECORD_NAME:
                        summary.score = record.header.score
                    elif not name and len(summary.plots) < _MAX_PLOT_COUNT:
                        png = b"".join(record.read_blob(""))
                        summary.plots.append(self._event_store.store_plot(png))
        except OSError, ValueError:  # A job that never started has no result file.
            _logger.debug("Could not read the result file in %s", job.path, exc_info=True)
        return summary

    def _read_redacted_output(self, job: JobDirectory, number: int) -> str:
        self._redactor.collect_secrets(self._event_store.run.working_directory)
        source = self._event_store.state.jobs[number].text
        buffer = job.read_output(_MAX_OUTPUT_LENGTH)
        return buffer.get_text(lambda text: self._redactor(text, source)).strip("\n")
