"""The retry policy: unlimited attempts until the deadline, then three more."""

import random
from collections.abc import AsyncIterator

import tenacity

from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.model.failures import PERSISTENT_FAILURE_CAUSES, FailureKind, RequestError
from wad_magic.util.formatting import format_duration

_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 15.0
_MAX_JITTER_FACTOR = 1.5
_MAX_BACKOFF_EXPONENT = 10
_SLOW_RETRY_SECONDS = 60.0
_MAX_LATE_ATTEMPT_COUNT = 3  # After the deadline.
_MAX_FAST_CHARGED_ATTEMPT_COUNT = 8
_DEFAULT_TIMEOUT_SECONDS = 600.0  # For a run without a deadline.
_CLOCK_TOLERANCE_SECONDS = 0.001
_FAST_RETRY_KINDS = (FailureKind.TRANSIENT, FailureKind.SERVER_ERROR, FailureKind.BROKEN_REPLY)
_jitter_generator = random.Random()  # The global generator belongs to the user.


class RetryPolicy:
    """Iterates over the attempts of a step.

    A `RequestError` propagates only if a retry cannot help or the time has run out.
    """

    def __init__(self, event_store: EventStore, runtime_status: RuntimeStatus) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._get_time = event_store.clock.get_time
        self._last_failure: RequestError
        self._step_start_time = 0.0
        self._attempt_start_time = 0.0
        self._late_attempt_count = 0
        self._charged_attempt_count = 0
        self.is_waiting = False

    @property
    def outage(self) -> tuple[float, str]:
        """The seconds for which the step's requests have been failing, and the last reason."""
        if not self.is_waiting:
            return 0.0, ""
        return self._get_time() - self._step_start_time, str(self._last_failure)

    def __aiter__(self) -> AsyncIterator[tenacity.AttemptManager]:
        self._step_start_time = self._get_time()
        self._attempt_start_time = self._step_start_time
        self._late_attempt_count = 0
        self._charged_attempt_count = 0
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(self._record_failure),
            wait=self._compute_delay,
            stop=lambda _: self._are_attempts_exhausted(),
            sleep=self._wait_for_retry,
            reraise=True,
        )
        return aiter(retrying)

    def _get_deadline(self) -> float:
        run = self._event_store.state.active_run
        if run and run.deadline:
            return run.deadline
        return self._step_start_time + _DEFAULT_TIMEOUT_SECONDS

    def _is_past_deadline(self) -> bool:
        return self._get_time() >= self._get_deadline()

    def _record_failure(self, error: BaseException) -> bool:
        """Record `error` if it is a `RequestError`, and return whether it is retryable."""
        if not isinstance(error, RequestError):
            return False
        self._last_failure = error
        if error.kind is FailureKind.BROKEN_REPLY:
            self._charged_attempt_count += 1
        if error.kind in PERSISTENT_FAILURE_CAUSES:
            return self._event_store.run.failures.has_access
        return True

    def _compute_delay(self, state: tenacity.RetryCallState) -> float:
        if self._is_past_deadline():
            delay = _compute_backoff(self._late_attempt_count)
        elif (
            self._last_failure.kind in _FAST_RETRY_KINDS
            and self._charged_attempt_count < _MAX_FAST_CHARGED_ATTEMPT_COUNT
        ):
            delay = _compute_backoff(min(state.attempt_number - 1, _MAX_BACKOFF_EXPONENT))
        else:
            delay = _SLOW_RETRY_SECONDS
        return max(delay, self._last_failure.retry_after)

    def _are_attempts_exhausted(self) -> bool:
        return self._is_past_deadline() and (
            self._late_attempt_count >= _MAX_LATE_ATTEMPT_COUNT
            or self._last_failure.retry_after > _MAX_BACKOFF_SECONDS
        )

    async def _wait_for_retry(self, seconds: float) -> None:
        """Wait for `seconds`, or until the deadline, which may move meanwhile.

        A short delay that the server requested is observed even beyond the deadline.
        """
        failure = self._last_failure
        start_time = self._get_time()
        min_retry_time = start_time
        if failure.retry_after <= _MAX_BACKOFF_SECONDS:
            min_retry_time += failure.retry_after
        permitted_time = start_time + failure.retry_after - _CLOCK_TOLERANCE_SECONDS
        is_late = start_time >= self._get_deadline()

        def update_retry_time() -> float:
            retry_time = start_time + seconds
            if not is_late:
                retry_time = max(min_retry_time, min(retry_time, self._get_deadline()))
            if retry_time >= permitted_time:
                self._runtime_status.set_activity("retry", str(failure), until=retry_time)
            else:
                self._runtime_status.set_activity("retry", _describe_excessive_delay(failure))
            return retry_time

        lost_seconds = update_retry_time() - self._attempt_start_time
        self._event_store.emit_event(ev.RequestFailed(str(failure), lost_seconds))
        self.is_waiting = True
        await self._event_store.clock.wait_until(update_retry_time)
        self.is_waiting = False
        self._attempt_start_time = self._get_time()
        if self._get_time() < permitted_time:
            raise failure  # The deadline came before the time that the server requested.
        if self._is_past_deadline():
            self._late_attempt_count += 1


def _compute_backoff(exponent: int) -> float:
    seconds = min(
        _INITIAL_BACKOFF_SECONDS * 2.0**exponent, _MAX_BACKOFF_SECONDS / _MAX_JITTER_FACTOR
    )
    return seconds * _jitter_generator.uniform(1, _MAX_JITTER_FACTOR)


def _describe_excessive_delay(failure: RequestError) -> str:
    delay = format_duration(failure.retry_after)
    return f"The server asks for a wait of {delay}, so there is no time to retry ({failure})"
