"""Scoring the best turn again after `%wad undo best`."""

import io
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from statistics import fmean

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.descriptions.scores import format_score, format_score_caveat
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.evaluation import significance
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.scoreboard import ScorePoint
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import get_first_line

_TIME_BUDGET_SECONDS = 20
_TARGET_SAMPLE_COUNT = 5
_MAX_ERROR_LENGTH = 200
_logger = get_logger(__name__)


class Rescorer:
    """Checks that the best score is reproducible, and leaves the variables as they were."""

    def __init__(
        self,
        event_store: EventStore,
        environment: KernelEnvironment,
        authors: AuthorResolver,
        file_tracker: FileTracker,
        variables: VariableTracker,
    ) -> None:
        self._event_store = event_store
        self._environment = environment
        self._authors = authors
        self._file_tracker = file_tracker
        self._variables = variables

    async def rescore_best_turn(self, options: ev.RunOptions, best: ScorePoint) -> str:
        """Measure the score of `options`, and return a message that compares it with `best`."""
        evaluation = best.evaluation
        summary = (
            f"The best turn scored {format_score(evaluation)}. {format_score_caveat(evaluation)}"
        ).strip()
        measure_score = partial(self._measure_score, options.score, evaluation.is_exact)
        try:
            async with self._file_tracker.track_agent_work():
                task = partial(self._variables.run_with_rollback, measure_score)
                samples = await self._environment.run_on_main_thread(task)
        except Exception as error:
            _logger.debug("The best turn could not be scored again", exc_info=True)
            reason = get_first_line(repr(error), _MAX_ERROR_LENGTH)
            return f"{summary} It could not be scored again: {reason}"
        new_score = format_score(ev.EvaluationResult(score=fmean(samples), values=samples))
        expected = significance.Measurement(evaluation.values or (best.value,), evaluation.is_exact)
        outcome = "held" if significance.is_reproduced(samples, expected) else "did NOT hold"
        return f"{summary} Scored again, it gives {new_score}, so the figure {outcome}."

    def _measure_score(self, expression: str, is_exact: bool) -> significance.Samples:
        """Evaluate `expression` as the user's code on the main thread, only once if `is_exact`.

        Its writes are attributed to the agent, so the next undo reverts them as during the run.
        """
        discarded_output = io.StringIO()
        with (
            self._authors.track_python_call(),
            chdir(self._event_store.run.working_directory),
            redirect_stdout(discarded_output),
            redirect_stderr(discarded_output),
        ):
            deadline = time.monotonic() + _TIME_BUDGET_SECONDS
            samples = self._evaluate_score(expression)
            if is_exact:
                return samples
            while len(samples) < _TARGET_SAMPLE_COUNT and time.monotonic() < deadline:
                samples += self._evaluate_score(expression)
            return samples

    def _evaluate_score(self, expression: str) -> significance.Samples:
        value = eval(f"(\n{expression}\n)", self._environment.namespace)
        samples = significance.extract_samples(value)
        if not samples:
            raise UserError("it gave no finite number")
        return samples
