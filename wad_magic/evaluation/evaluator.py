"""Evaluating a turn with the user's `--check` and `--maximize` or `--minimize`."""

from msgspec.structs import replace

from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.protection import PathProtector
from wad_magic.evaluation.change_detector import ChangeDetector
from wad_magic.evaluation.check_runner import CheckRunner
from wad_magic.evaluation.scorer import Scorer
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.events import EvaluationResult
from wad_magic.redaction.redactor import Redactor
from wad_magic.sandbox.sandbox import Sandbox


class Evaluator:
    """Decides what to run. `check_runner` and `scorer` decide where and how it runs."""

    def __init__(
        self,
        event_store: EventStore,
        redactor: Redactor,
        sandbox: Sandbox,
        file_tracker: FileTracker,
        protection: PathProtector,
        change_detector: ChangeDetector,
        check_runner: CheckRunner,
        scorer: Scorer,
    ) -> None:
        self._event_store = event_store
        self._redactor = redactor
        self._sandbox = sandbox
        self._file_tracker = file_tracker
        self._protection = protection
        self._change_detector = change_detector
        self._check_runner = check_runner
        self._scorer = scorer

    async def evaluate_turn(self) -> EvaluationResult | None:
        """Return the result for the present state, or None if the run has no check or score."""
        run = self._event_store.run
        if not (run.options.check or run.options.score):
            return None
        has_changed = (
            not (run.progress.turn_number and run.options.score)
            or await self._change_detector.has_changes()
        )
        evaluation, feedback = await self._run_check()
        if run.options.score:
            async with self._file_tracker.track_agent_work():
                evaluation = await self._scorer.score_turn(evaluation.passed, has_changed)
            feedback.append(evaluation.feedback)
        is_best = evaluation.standing in ("best", "unconfirmed")
        changed_dependencies: tuple[str, ...] = ()
        if run.progress.turn_number and (is_best or (evaluation.passed and not run.options.score)):
            changed_dependencies = await self._change_detector.list_changed_dependencies()
        text = self._redactor("\n\n".join(filter(None, feedback)))
        refused_paths = self._sandbox.take_refusals(text)
        text += self._sandbox.explain_refusals(refused_paths, text)
        return replace(
            evaluation,
            feedback=text,
            refused=refused_paths,
            changed_dependencies=changed_dependencies,
        )

    async def _run_check(self) -> tuple[EvaluationResult, list[str]]:
        """Run the check, which also fails if something protected cannot be restored after it."""
        evaluation = EvaluationResult()
        feedback = []
        if command := self._event_store.run.options.check:
            async with self._file_tracker.track_agent_work():
                passed, output = await self._check_runner.run_check(command)
            evaluation = EvaluationResult(passed)
            feedback.append(output)
        if await self._protection.revert_protected_changes():  # The check has run the agent's code.
            evaluation = EvaluationResult(False)
            feedback.append("No score counts while something that is protected stays changed.")
        return evaluation, feedback
