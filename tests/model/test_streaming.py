"""Streaming of tool input, the stall timeout, and closing of broken streams."""

import gc
import inspect

import pytest

from tests.support.request_failures import TWO_CALLS
from wad_magic.testing import Reply, error, python, say

pytestmark = pytest.mark.slow


def find_open_async_generators():
    return [obj for obj in gc.get_objects() if inspect.isasyncgen(obj) and obj.ag_frame]


def test_tool_input_is_streamed_eagerly_and_may_contain_raw_newlines(wad, server):
    wad.settings.stall_seconds = 5
    reply = Reply(({"type": "tool_use", "name": "python", "input": '{"code": "x = 1\ny = 2"}'},))
    server.script.append(reply.but(input_seconds=600))
    wad.run_to_completion("say go")
    assert wad.shell.user_ns["y"] == 2
    assert len(server.requests) == 2


def test_server_that_buffers_tool_input_times_out_only_once(wad, server):
    buffered_replies = iter([python(f"n = {n}").but(input_seconds=0.6) for n in range(3)])

    def reject_eager_streaming(request):
        if b"eager_input" in request.raw:
            message = "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"
            return error(400, message)
        return next(buffered_replies, say("Done."))

    wad.settings.stall_seconds = 0.4
    server.default = reject_eager_streaming
    wad.run_to_completion("say go")
    assert wad.shell.user_ns["n"] == 2
    assert wad("log").count("Request failed") == 1


@pytest.mark.parametrize("breakage", ["sse_error", "garbage", "drop", "pings"])
def test_broken_stream_is_closed_without_the_garbage_collector(wad, server, breakage):
    """Collecting a stream on another thread can print "Exception ignored" in the user's cell."""
    wad.settings.stall_seconds = 0.3
    server.script += [TWO_CALLS.but(breakage=breakage), say("Fine.")]
    gc.collect()
    gc.disable()
    try:
        initial_generators = find_open_async_generators()
        wad.run_to_completion("say go")
        assert find_open_async_generators() == initial_generators
    finally:
        gc.enable()
