"""Starting a run in a real kernel and holding the agent in one activity."""

from tests.support.waiting import wait_until
from wad_magic.testing import bash, error, python, say

SPIN_CODE = "open('began', 'w').close()\nwhile True: pass"
BLOCK_UNTIL_GO_CODE = (
    "import os, time\nopen('began', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)"
)
BLOCKING_COMMAND = "sleep 600.04"  # The fraction identifies it in the process list.
ACTIVITY_SCRIPTS = {
    "stream": [say("Hm").but(breakage="pings")],
    "shell": [bash(f"touch began; {BLOCKING_COMMAND}")],
    "python": [python(SPIN_CODE)],
    "back-off": [error(429, retry_after=600)],
    "compaction": [say("Hm"), error(413)],
}


def start_busy_agent(kernel, server, activity):
    """Set `kept = 1`, start a run, and return when the agent is blocked in `activity`."""
    server.script += ACTIVITY_SCRIPTS[activity]
    server.summary = say("Hm").but(breakage="pings")
    kernel.run_checked("kept = 1\n%wad 1 task")
    if activity in ("shell", "python"):
        wait_until((kernel.working_directory / "began").exists)
    expected_count = 3 if activity == "compaction" else 1
    wait_until(lambda: len(server.requests) == expected_count)
