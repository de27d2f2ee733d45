"""Measuring the score of `--maximize` or `--minimize`, with repeats to tell a gain from noise."""

from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from wad_magic.descriptions.scores import format_goal, format_score
from wad_magic.environment.protocol import CodeRequest, KernelEnvironment
from wad_magic.environment.tool_result import ToolResult
from wad_magic.evaluation import significance
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.events import EvaluationResult, ScoreStanding
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.util.output_buffer import OutputBuffer
from wad_magic.util.text import get_first_line

_MAX_FEEDBACK_LENGTH = 6000
_MAX_LINE_LENGTH = 200
_REPEAT_TIME_FRACTION = 0.2
_SINGLE_TURN_RUN_SECONDS = 300.0  # The assumed duration of a run that has no deadline.
_STANDING_DESCRIPTIONS = {
    "best": "That is the best so far.",
    "unconfirmed": "That is the best so far, though there was no time to confirm it.",
    "noise": "That is within noise of the best.",
    "unchanged": "Nothing has changed, so it cannot be the best.",
    "void": "It does not count, because the check failed.",
}


class Scorer:
    """Scores a turn, with as many repeats as the significance test needs and the budget allows."""

    def __init__(
        self,
        event_store: EventStore,
        settings: Wad,
        environment: KernelEnvironment,
        redactor: Redactor,
    ) -> None:
        self._event_store = event_store
        self._settings = settings
        self._environment = environment
        self._redactor = redactor
        self._last_duration_seconds = 0.0  # Of one measurement.
        self._repeat_seconds = 0.0  # Spent on the repeats for the current turn.

    async def score_turn(self, passed: bool | None, has_changed: bool) -> EvaluationResult:
        """Measure the score, and compare it with the best. `passed` is the result of the check.

        The score cannot become the best if the check failed, or unless the turn `has_changed`.
        """
        self._last_duration_seconds = 0.0
        self._repeat_seconds = 0.0
        options = self._event_store.run.options
        subject = f"The score to {format_goal(options)}"
        best_description = self._describe_best_score()
        first_samples, tool_result = await self._measure_score()
        if not first_samples:
            output, error = self._describe_failure(tool_result)
            feedback = f"{subject} gave no finite number.{best_description}\n{output}"
            return EvaluationResult(passed, None, feedback, error)
        measurement = significance.Measurement(first_samples)
        standing: ScoreStanding = "void" if passed is False else "unchanged"
        if passed is not False and has_changed:
            best = self._get_best_measurement()
            measurement, standing = await significance.classify_score(
                first_samples, best, self._repeat_measurement, options.repeats, options.keep_best
            )
        values = self._apply_sign(measurement.values)
        evaluation = EvaluationResult(
            passed,
            fmean(values),
            values=values,
            is_exact=measurement.is_exact,
            standing=standing,
            repeat_seconds=self._repeat_seconds,
        )
        feedback = f"{subject} is {format_score(evaluation)}."
        if standing in _STANDING_DESCRIPTIONS:
            feedback += f" {_STANDING_DESCRIPTIONS[standing]}"
        if standing not in ("best", "unconfirmed"):
            feedback += best_description
        return replace(evaluation, feedback=feedback)

    def _describe_best_score(self) -> str:
        """Return a sentence with a leading space, or "" if there is no best score."""
        best = self._event_store.run.scoreboard.best
        if not best:
            return ""
        return f" Best so far: {format_score(best.evaluation)}, after turn {best.turn}."

    def _describe_failure(self, tool_result: ToolResult) -> tuple[str, str]:
        """Return the output for the agent, and a one-line error for the user."""
        output = tool_result.output.get_text(self._redactor).strip() or "None"
        if not tool_result.failed:
            output = f"It gave {get_first_line(output, _MAX_LINE_LENGTH)}"
        error = self._redactor(tool_result.error) or output.splitlines()[-1]
        return output, get_first_line(error, _MAX_LINE_LENGTH)

    def _get_best_measurement(self) -> significance.Measurement | None:
        best = self._event_store.run.scoreboard.best
        if not best:
            return None
        values = self._apply_sign(best.evaluation.values or (best.value,))
        return significance.Measurement(values, best.evaluation.is_exact)

    def _apply_sign(self, values: significance.Samples) -> significance.Samples:
        """Negate `values` for `--minimize`, since the significance test takes higher as better."""
        sign = 1 if self._event_store.run.options.maximize else -1
        return tuple(sign * value for value in values)

    async def _measure_score(self) -> tuple[significance.Samples, ToolResult]:
        """Evaluate the score once. Return the signed samples, empty on failure, and the output."""
        run = self._event_store.run
        request = CodeRequest(
            f"(\n{run.options.score}\n)",
            run.working_directory,
            Path(run.working_directory),
            self._settings.tool_timeout_seconds,
            is_score=True,
        )
        tool_result = ToolResult(OutputBuffer(limit=_MAX_FEEDBACK_LENGTH))
        start_time = self._event_store.clock.get_time()
        value = await self._environment.execute_code(request, tool_result)
        self._last_duration_seconds = self._event_store.clock.get_time() - start_time
        if tool_result.failed:
            return (), tool_result
        return self._apply_sign(significance.extract_samples(value)), tool_result

    async def _repeat_measurement(self) -> significance.Samples:
        """Measure again, or return () if over budget. `--repeats` overrides the budget."""
        if self._event_store.run.options.repeats is None and not self._can_afford_repeat():
            return ()
        samples, _ = await self._measure_score()
        self._repeat_seconds += self._last_duration_seconds
        return samples

    def _can_afford_repeat(self) -> bool:
        run = self._event_store.run
        run_seconds = run.deadline - run.start_time if run.deadline else _SINGLE_TURN_RUN_SECONDS
        budget_seconds = _REPEAT_TIME_FRACTION * run_seconds
        if run.progress.turn_number == 0:
            budget_seconds /= 2  # The baseline leaves half of the budget for the candidates.
        spent_seconds = run.scoreboard.repeat_seconds + self._repeat_seconds
        return spent_seconds + self._last_duration_seconds <= budget_seconds
