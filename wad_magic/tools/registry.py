"""The built-in tools by name, for views that show a call. `Components` instantiates them."""

from wad_magic.tools.builtin.bash import Bash
from wad_magic.tools.builtin.files import Edit, Glob, Read, Write
from wad_magic.tools.builtin.grep import Grep
from wad_magic.tools.builtin.jobs import JobsTool
from wad_magic.tools.builtin.propose import Propose
from wad_magic.tools.builtin.python import Python
from wad_magic.tools.builtin.recall import Recall
from wad_magic.tools.builtin.restore import Restore
from wad_magic.tools.builtin.work_mode_status import WorkModeStatus
from wad_magic.tools.tool import Tool

TOOL_CLASSES: dict[str, type[Tool]] = {
    tool_class.name: tool_class
    for tool_class in (
        Bash,
        Edit,
        Glob,
        Grep,
        JobsTool,
        Propose,
        Python,
        Read,
        Recall,
        Restore,
        WorkModeStatus,
        Write,
    )
}
