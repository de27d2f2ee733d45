"""Functions that script the agent's tool calls and read the results that the model received."""

from tests.support.waiting import wait_until
from wad_magic.testing import python, say


def build_turns(*replies):
    """Return a server script with one turn for each of `replies`."""
    script = []
    for reply in replies:
        script += [reply, say("Done.")]
    return script


def get_tool_results(server):
    """Return the first tool result of every request after the opening one."""
    return [request.results[0] for request in list(server.requests)[1:]]


def join_sent_text(server):
    """Return the text blocks of every request's last message, joined by newlines."""
    blocks = [block for request in list(server.requests) for block in request.last_blocks]
    return "\n".join(block.get("text", "") for block in blocks)


def run_tool_calls(wad, server, *calls):
    """Run `calls` as the steps of one turn in the in-process shell, and return their results."""
    server.requests.clear()
    server.script += calls
    wad.run_to_completion("say go")
    return get_tool_results(server)


def run_python_turns(wad, server, *sources, options=""):
    """Run one turn for each of `sources` in the in-process shell, and return the printed text."""
    server.script += build_turns(*map(python, sources))
    return wad(f"1s {options} task") + wad("wait")


def run_python_call(kernel, server, source, **arguments):
    """Run `source` as the agent's call while `kernel` is idle, and return the tool result."""
    server.requests.clear()
    server.script += build_turns(python(source, **arguments))
    kernel.run_checked("%wad say go")
    wait_until(lambda: len(server.requests) == 2)
    kernel.wait_for_state("idle")
    return server.requests[1].results[0]


def run_user_cell(wad, source):
    """Run `source` as the user's cell in the in-process shell, and return its value or raise."""
    result = wad.shell.run_cell(source, store_history=True)
    result.raise_error()
    return result.result
