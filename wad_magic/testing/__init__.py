"""A scripted Messages server on loopback, for tests, benchmarks and the tour.

Nothing uses it unless you point the SDK at it:

    with ScriptedServer([python("x = 6 * 7"), say("Done.")]) as server:
        os.environ.update(server.environment)
"""

from wad_magic.testing.script import Fault, Reply, Request, bash, call, error, python, say
from wad_magic.testing.server import ScriptedServer

__all__ = ["Fault", "Reply", "Request", "ScriptedServer", "bash", "call", "error", "python", "say"]
