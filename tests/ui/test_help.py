"""The help and the manual list the same commands."""

from tests.support.environment import REPOSITORY_ROOT
from wad_magic.ui.commands.parser import COMMANDS


def test_the_help_and_the_manual_have_every_command(wad):
    manual = (REPOSITORY_ROOT / "docs/commands.md").read_text()
    help_text = wad("help")
    assert COMMANDS
    for command in COMMANDS.values():
        assert command.usage in help_text
        assert f"`{command.usage}`".replace("|", "\\|") in manual
