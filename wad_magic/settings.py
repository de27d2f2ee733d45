"""The settings, which are set with `%config Wad.name = value` or in `ipython_config.py`."""

from traitlets import Any, Bool, CaselessStrEnum, Dict, Float, Int, List, Unicode
from traitlets.config import Configurable

EFFORTS = ("low", "medium", "high", "xhigh", "max")
COMPACT_AT_TOKENS = 200_000


class Wad(Configurable):
    """The settings of wad_magic."""

    model = Unicode("claude-opus-5-6", help="The default for --model.")
    effort = CaselessStrEnum(EFFORTS, None, allow_none=True, help="The default for --effort.")
    budget = Float(None, allow_none=True, min=0, help="The default for --budget.")
    check = Unicode(help="The default for --check.")
    maximize = Unicode(help="The default for --maximize.")
    minimize = Unicode(help="The default for --minimize.")
    notify = Unicode(help="The default for --notify.")
    keep_best = Bool(False, help="The default for --keep-best.")
    target = Float(None, allow_none=True, help="The default for --target.")
    repeats = Int(None, allow_none=True, min=0, help="The default for --repeats.")
    allow_write = List(Unicode(), help="The default for --allow-write.")
    protect = List(Unicode(), help="The default for --protect.")

    client = Any(help="Your own async SDK client, such as AsyncAnthropicBedrock().")
    mcp_servers = Dict(help="MCP servers whose tools the agent gets, in the mcpServers form.")
    name = Unicode(help="Keep state under this name instead of the notebook's.")
    folder = Unicode(help="The working directory; by default the current one.")

    compact_at_tokens = Int(COMPACT_AT_TOKENS, min=1000, help="Compact at this context size.")
    max_output_tokens = Int(None, allow_none=True, min=1, help="The longest reply.")
    cache_ttl = CaselessStrEnum(("auto", "5m", "1h"), "auto", help="The prompt cache's lifetime.")
    stall_seconds = Float(300, min=0.1, help="Retry a reply that is silent so long.")
    tool_timeout_seconds = Float(600, min=0.1, help="The usual limit for a call, check or score.")

    sandbox = Bool(True, help="Confine the agent's writes.")
    checkpoints = Bool(True, help="Checkpoint the working directory.")
    record_writes = Bool(True, help="Record which files the agent's processes write.")
    checkpoint_file_mb = Float(None, allow_none=True, min=0, help="Skip larger files.")
    checkpoint_store_mb = Float(None, allow_none=True, min=0, help="The cap on all copies.")
    save_variables = Bool(True, help="Save the notebook's variables with each checkpoint.")
    crash_recovery = Bool(True, help="Carry on after a kernel crash.")
    keep_awake = Bool(True, help="Keep the machine from sleeping during a run.")


# Make every setting available to `%config`.
for trait in Wad.class_own_traits().values():
    trait.tag(config=True)
