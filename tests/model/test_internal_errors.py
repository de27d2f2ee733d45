"""A malformed reply is attributed to the server, and an exception in our code is not."""

import json
import traceback

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import wad_magic
from wad_magic.model import connection
from wad_magic.testing import Fault, say

pytestmark = pytest.mark.slow

INTERNAL_ERROR = "wad_magic hit an internal error."
MISSING = "<missing>"
REPLACEMENTS = [MISSING, None, True, 7, -1.5, "", "text", "\ud800", [], ["a"], {}, {"type": []}]


def build_block_events(index, block, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
    ]


def build_valid_events():
    """Return the events of a reply that has each type of block, with and without deltas."""
    return [
        {"type": "message_start", "message": {"usage": {"input_tokens": 900}}},
        *build_block_events(
            0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Streamed."}
        ),
        *build_block_events(1, {"type": "text", "text": "Not streamed."}),
        *build_block_events(
            2,
            {"type": "tool_use", "id": "call", "name": "python", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"code": "1"}'},
        ),
        # Sanitizing drops a trailing thinking block, whose signature the server would reject.
        *build_block_events(
            3, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hm."}
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use", "stop_details": {"explanation": ""}},
            "usage": {"output_tokens": 20},
        },
    ]


def list_paths(node):
    """Yield the sequence of keys that leads to each value nested in `node`."""
    if isinstance(node, dict | list):
        keys = node if isinstance(node, dict) else range(len(node))
        for key in keys:
            yield (key,)
            yield from ((key, *path) for path in list_paths(node[key]))


def build_mutated_events(mutations):
    """Return the valid events with each `(path, value)` of `mutations` applied."""
    events = build_valid_events()
    for path, value in sorted(mutations, key=lambda mutation: mutation[0], reverse=True):
        parent = events
        for key in path[:-1]:
            parent = parent[key]
        if value == MISSING:
            del parent[path[-1]]
        else:
            parent[path[-1]] = value
    return events


def build_stream_response(events, event_name="message_delta"):
    body = "".join(f"event: {event_name}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Fault(200, body, {"content-type": "text/event-stream"})


MUTATIONS = st.lists(
    st.tuples(
        st.sampled_from(list(list_paths(build_valid_events()))), st.sampled_from(REPLACEMENTS)
    ),
    min_size=1,
    max_size=2,
    unique_by=lambda mutation: mutation[0],
)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(mutations=MUTATIONS)
@example(mutations=[((3, "content_block", "text"), None)])
@example(mutations=[((4, "content_block", "name"), ["a"])])
def test_malformed_events_never_cause_an_internal_error(wad, server, mutations):
    server.script.append(build_stream_response(build_mutated_events(mutations)))
    status = wad.run_to_completion("say go")
    assert INTERNAL_ERROR not in wad("status")
    assert status.state == "idle"
    assert wad.take_internal_errors() == ""


@pytest.mark.parametrize(
    "response",
    [
        build_stream_response([["not an object"]]),
        build_stream_response(build_mutated_events([((2, "index"), 7)])),
        build_stream_response(build_mutated_events([((3, "content_block", "text"), MISSING)])),
        build_stream_response([{"type": "error", "error": {"type": ["a"]}}], event_name="error"),
    ],
    ids=["event", "index", "block", "error_type"],
)
def test_malformed_reply_is_retried(wad, server, response):
    server.script += [response, say("Recovered.")]
    wad.run_to_completion("say go")
    log = wad("log")
    assert log.count("Request failed") == 1
    assert "Recovered." in log


@pytest.mark.parametrize("error_type", [KeyError, TimeoutError, EOFError])
def test_exception_in_our_code_during_a_stream_pauses_the_run(wad, server, error_type):
    get_time = wad.clock.get_time

    def get_time_or_fail():
        if any(frame.filename == connection.__file__ for frame in traceback.extract_stack()):
            raise error_type("the clock failed")
        return get_time()

    wad.clock.get_time = get_time_or_fail
    wad("4 task")
    with pytest.raises(Exception, match=INTERNAL_ERROR):
        wad("wait")
    status = wad_magic.status()
    output = wad("status")
    assert status.state == "paused"
    assert INTERNAL_ERROR in output
    assert error_type.__name__ in output
    assert "in get_time_or_fail" in output
    assert len(server.requests) == 1
    assert status.cost_usd > 0
