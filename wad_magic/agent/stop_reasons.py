"""Choosing the event with which the loop pauses or ends a run."""

from typing import Literal

from wad_magic.journal import events as ev
from wad_magic.journal.run import Run
from wad_magic.model.failures import PERSISTENT_FAILURE_CAUSES, RequestError


def explain_request_failure(run: Run, failure: RequestError) -> ev.RunPaused | ev.RunEnded:
    """Return the event for a `failure` that is permanent, or that there is no time to retry."""
    if failure.kind in PERSISTENT_FAILURE_CAUSES and not run.failures.has_access:
        return ev.RunPaused(PERSISTENT_FAILURE_CAUSES[failure.kind], str(failure))
    if run.deadline is None:
        return ev.RunPaused("requests_fail", str(failure))
    return ev.RunEnded("deadline", "request", str(failure))


def explain_completion(run: Run, is_stuck: bool) -> ev.RunEnded:
    """Return the event for a run that has no turn left. `is_stuck` describes its last turn."""
    if run.deadline is not None:
        cause: Literal["target", "deadline"] = "target" if run.has_reached_target else "deadline"
        return ev.RunEnded(cause, "stuck" if is_stuck else "")
    if run.failures.refusals:
        return ev.RunEnded("refused", detail=run.failures.refusals[-1])
    return ev.RunEnded("stuck" if is_stuck else "answered")
