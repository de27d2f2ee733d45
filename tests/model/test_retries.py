"""Which failed requests are retried, after what delay, and how the failure is reported."""

import time
from email.utils import formatdate

import pytest

import wad_magic
from tests.support.model_requests import wait_for_request
from tests.support.request_failures import (
    PERSISTENT_FAILURES,
    TRANSIENT_FAILURES,
    TWO_CALLS,
    get_request_intervals,
)
from tests.support.waiting import wait_until
from wad_magic.testing import Fault, bash, error, python, say
from wad_magic.ui.wait import RunFailed

pytestmark = pytest.mark.slow

FATAL_FAILURES_BY_ADVICE = {
    "Check the key and the model": [
        error(401),
        error(404),
        error(400, "This model needs retention"),
    ],
    "Add credit": [
        error(402),
        error(400, "Your credit balance is too low"),
        error(429, "Slow down", "contract_spend_limit_reached"),
    ],
    "Put that right": [
        error(400, "Images are fine", "organization_on_hold"),
        error(400, "Something new"),
        error(400, "messages: no"),
        Fault(405),
    ],
}
NGINX_PAGE = "<html>\r\n<head><title>502 Bad Gateway</title></head><body><h1>502</h1></body></html>"
FAILURE_DESCRIPTIONS = [
    (Fault(502, NGINX_PAGE), "HTTP 502: 502 Bad Gateway"),
    (Fault(503, "<style>p {}</style><p>Back &amp; soon"), "HTTP 503: Back & soon"),
    (Fault(504), "HTTP 504: Gateway Timeout"),
    (Fault(500, '[{"error": {"message": "In a list"}}]'), "HTTP 500: In a list"),
    (Fault(200, NGINX_PAGE), "The server sent something that is not a reply"),
    (Fault(0), "No answer from 127.0.0.1: Server disconnected"),
    (TWO_CALLS.but(breakage="drop"), "The connection was lost during the reply"),
    (TWO_CALLS.but(breakage="sse_error"), "The reply broke off: Overloaded"),
]


def test_single_failure_is_retried_within_half_a_second_and_executes_no_call(wad, server):
    def assert_request_is_retried(failure):
        server.requests.clear()
        server.script += [failure, say("Fine.")]
        wad.run_to_completion("say go")
        failed, retried = server.requests
        assert retried.raw == failed.raw, failure
        assert 0.25 <= retried.at - failed.at < 0.5, failure

    executed_calls = []
    wad.shell.user_ns["ran"] = executed_calls
    for failure in TRANSIENT_FAILURES:
        assert_request_is_retried(failure)
    wad.settings.stall_seconds = 1
    for breakage in ("silence", "pings"):
        assert_request_is_retried(TWO_CALLS.but(breakage=breakage))
    assert executed_calls == []

    server.script.append(TWO_CALLS)
    wad.run_to_completion("say go")
    assert executed_calls == ["whole", "half"]


def test_backoff_grows_to_fifteen_seconds_and_has_no_attempt_limit(wad, server):
    server.script += [error(529)] * 60 + [python("done = True")]
    wad.run_to_completion("20m task")
    assert wad.shell.user_ns["done"]
    capped_intervals = get_request_intervals(server)[6:60]
    assert 10 <= min(capped_intervals) < max(capped_intervals) <= 15


def test_retry_after_headers_set_the_delay(wad, server):
    server.script += [
        error(429, retry_after=90),
        error(429, retry_after_ms=2500),
        lambda _: error(503, retry_after=formatdate(time.time() + 60)),
    ]
    wad.run_to_completion("say go")
    assert get_request_intervals(server) == pytest.approx([90, 2.5, 59], abs=1.5)


def test_retry_delay_longer_than_the_run_ends_at_the_deadline(wad, server):
    server.script += [python("print('413: usage limit reached')"), error(429, retry_after=7200)]
    status = wad.run_to_completion("10m task")
    assert len(server.requests) == 2
    assert status.worked_seconds == pytest.approx(600)
    assert "HTTP 429" in status.reason


def test_status_announces_a_retry_only_if_it_precedes_the_deadline(wad, server):
    wad.clock.holds = lambda: True
    server.script.append(error(429, retry_after=600))
    wad("11s task")
    wait_until(lambda: "no time to retry" in wad("status"))
    wad("extend 1h")
    wait_until(lambda: "(next in 0:10:00)" in wad("status"))


def test_request_gets_three_attempts_after_the_deadline(wad, server):
    server.default = error(500)
    deadline = wad.clock.get_time() + 60
    status = wad.run_to_completion("60s task")
    assert sum(request.at >= deadline for request in server.requests) == 3
    assert status.state == "idle"
    assert status.worked_seconds < 65


def test_persistent_failures_are_retried_once_a_minute(wad, server):
    server.script += [python("1"), *PERSISTENT_FAILURES]
    assert wad.run_to_completion("10m task").state == "idle"
    assert get_request_intervals(server)[1:7] == pytest.approx([60] * 6)


def test_repeatedly_dropped_replies_are_retried_once_a_minute(wad, server):
    server.default = say("Some words").but(breakage="drop")
    wad.run_to_completion("30m task")
    assert 30 < len(server.requests) < 45


def test_fatal_failure_of_the_first_request_pauses_immediately(wad, server):
    for advice, failures in FATAL_FAILURES_BY_ADVICE.items():
        for failure in failures:
            server.requests.clear()
            server.script.append(failure)
            command = "resume" if wad_magic.status().state == "paused" else "1m task"
            with pytest.raises(RunFailed, match=f"HTTP {failure.status}.*{advice}"):
                wad.run_to_completion(command)
            assert len(server.requests) == 1
    assert wad.run_to_completion("resume --model claude-sonnet-5-6").state == "idle"
    assert server.requests[1].body["model"] == "claude-sonnet-5-6"


def test_key_revoked_during_a_pause_fails_the_resume_immediately(wad, server):
    server.script += [say("x" * 9000), error(401)]
    wad.run_to_completion("8h --budget 0.01 task")
    with pytest.raises(RunFailed, match="Check the key"):
        wad.run_to_completion("resume --budget 5")


def test_retry_uses_a_corrected_key(wad, server, monkeypatch):
    def rotate_key(_):
        server.key = "new"
        monkeypatch.setenv("ANTHROPIC_API_KEY", "new")
        return bash("true")

    server.script.append(rotate_key)
    assert wad.run_to_completion("say go").reason == "Answered."
    keys = [request.headers["authorization"] for request in server.requests]
    assert keys == ["Bearer dummy", "Bearer dummy", "Bearer new"]


def test_retry_ignores_a_key_that_the_agent_sets(wad, server):
    server.script += [python("import os; os.environ['ANTHROPIC_API_KEY'] = 'test'"), error(401)]
    wad.run_to_completion("say go")
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer dummy"}


def test_resume_ends_a_retry_delay_and_uses_a_new_key(kernel, server):
    server.script += [bash("true"), error(401, retry_after=600), bash("sleep 600")]
    kernel.run_checked("%wad 1h task")
    wait_until(lambda: "401" in kernel.run_checked("%wad"))
    kernel.run_checked("%env ANTHROPIC_API_KEY=dummy-two\n%wad resume")
    assert "dummy-two" in str(wait_for_request(server, 2).headers)


def test_log_describes_each_failure_in_plain_text(wad, server):
    for failure, description in FAILURE_DESCRIPTIONS:
        server.script.append(failure)
        wad.run_to_completion("say go")
        assert f"Request failed: {description}" in wad("log 2")
