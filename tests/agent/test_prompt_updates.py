"""When changed tool definitions reach the model. A change invalidates the prompt cache."""

from wad_magic.testing import bash, python, say

NEW_TIMEOUT_SECONDS = 777


def has_new_definitions(request):
    """Return whether the tools of `request` describe the changed default timeout."""
    return str(NEW_TIMEOUT_SECONDS) in str(request.body["tools"])


def test_changed_tools_reach_a_stored_conversation_in_the_next_run(wad, server):
    server.script += [python("1").but(thinking="Bound to the old tools.")]
    wad.run_to_completion("say task")
    wad.reload_extension()
    wad.settings.tool_timeout_seconds = NEW_TIMEOUT_SECONDS
    server.script += [bash("echo hello"), say("Done.")]
    wad.run_to_completion("1s more")
    assert has_new_definitions(server.requests[2])
    assert b"task" in server.requests[2].raw
    assert server.requests[3].results == ["hello"]
    assert "▶ bash: echo hello" in wad("log 50")


def test_within_a_run_changed_tools_wait_for_a_compaction(wad, server):
    def change_timeout(_):
        wad.settings.tool_timeout_seconds = NEW_TIMEOUT_SECONDS
        return bash("true")

    wad.settings.compact_at_tokens = 4000
    server.script += [change_timeout, bash("seq 4000")]
    wad.run_to_completion("say task")
    assert list(map(has_new_definitions, server.requests)) == [False, False, False, True]
