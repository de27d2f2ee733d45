"""The table of commands, from which parsing, completion and the help are derived."""

import textwrap
from functools import partial

from wad_magic.ui.commands import arguments as args
from wad_magic.ui.commands import conversation, diff, history, run_control, steering
from wad_magic.ui.commands.command import CellActions, Command
from wad_magic.ui.commands.durations import DURATION_EXAMPLES
from wad_magic.ui.commands.option_parser import OPTION_METAVARS

START_COMMAND_NAME = ""  # A run starts with a duration, not with a command name.
_USAGE_COLUMN_WIDTH = 33
_OPTION_LIST_WIDTH = 90


def format_help() -> str:
    """Return the text of `%wad help`."""
    options = ", ".join(f"--{name} {metavar}".strip() for name, metavar in OPTION_METAVARS.items())
    lines = [
        "Keep a Claude agent working in this notebook until a deadline.\n",
        *map(_format_help_line, COMMANDS.values()),
        f"\nDURATION: {DURATION_EXAMPLES}",
        textwrap.fill(f"Options: {options}", _OPTION_LIST_WIDTH, break_on_hyphens=False),
        "In place of the number of a turn, you can write best.\n",
        "%%wad takes the same line, and its body is the text. %workallday is the same as %wad.",
        "Defaults: %config Wad. A run costs money, and the agent can read whatever you can.",
    ]
    return "\n".join(lines)


def list_subcommands(group_name: str) -> list[str]:
    """Return the words that may follow `group_name`: for "rule", add, del and clear."""
    return [name.split()[1] for name in COMMANDS if name.startswith(f"{group_name} ")]


def _format_help_line(command: Command) -> str:
    usage = command.usage
    if len(usage) > _USAGE_COLUMN_WIDTH:
        usage += "\n" + " " * _USAGE_COLUMN_WIDTH
    return f"{usage:{_USAGE_COLUMN_WIDTH}} {command.description}"


def _show_help(_: CellActions) -> None:
    print(format_help())


def _build_steering_commands(kind: steering.ItemKind, purpose: str) -> list[Command]:
    add_item = partial(steering.add_item, kind)
    list_items = partial(steering.list_items, kind)
    delete_item = partial(steering.delete_item, kind)
    clear_items = partial(steering.clear_items, kind)
    return [
        Command(f"{kind} add", (args.TEXT,), add_item, f"Add a {kind} {purpose}."),
        Command(f"{kind}s", (), list_items, f"List the {kind}s.", mode="concurrent"),
        Command(f"{kind} del", (args.ITEM_NUMBER,), delete_item, f"Delete {kind} N."),
        Command(f"{kind} clear", (), clear_items, f"Delete all {kind}s."),
    ]


_COMMANDS_IN_HELP_ORDER = [
    Command(
        START_COMMAND_NAME,
        (args.DURATION, args.OPTIONS, args.TASK),
        run_control.start_run,
        "Start a run, or give this one a new deadline.",
        uses_network=True,
    ),
    Command(
        "status",
        (),
        run_control.show_status,
        "Show the state and the banner. So does a bare %wad.",
        mode="concurrent",
    ),
    Command("pause", (), run_control.pause_run, "Interrupt the agent and hold the run."),
    Command(
        "resume",
        (args.OPTIONS,),
        run_control.resume_run,
        "Carry on after a pause.",
        uses_network=True,
    ),
    Command("off", (), run_control.end_run, "End the run now."),
    Command(
        "extend",
        (args.EXTENSION, args.OPTIONS),
        run_control.extend_deadline,
        "Move the deadline later.",
        uses_network=True,
    ),
    Command(
        "say",
        (args.OPTIONS, args.TEXT),
        conversation.send_message,
        "Send the agent a message. With no run, it works for one turn.",
        uses_network=True,
    ),
    Command(
        "compact",
        (args.FOCUS,),
        conversation.compact_conversation,
        "Replace the conversation by a summary.",
        uses_network=True,
    ),
    Command("new", (), conversation.reset_conversation, "Start a fresh conversation."),
    Command(
        "wait", (), run_control.wait_for_run, "Block until nothing is running.", mode="in_cell"
    ),
    *_build_steering_commands("rule", "that always holds"),
    *_build_steering_commands("guide", "on what to do next"),
    Command(
        "log",
        (args.STEP_COUNT,),
        history.show_log,
        "Show the last N steps, 5 by default.",
        mode="in_cell",
    ),
    Command("turns", (args.RUNS_AGO,), history.show_turns, "List the turns of the run."),
    Command(
        "diff",
        (args.RUNS_AGO, args.FIRST_TURN, args.SECOND_TURN),
        diff.show_diff,
        "Show the run's changes, A's, or A to B.",
    ),
    Command(
        "undo",
        (args.RUNS_AGO, args.DRY_RUN, args.INCLUDE_UNCERTAIN, args.TURN, args.NAMES),
        history.undo_changes,
        "Take back the work since turn N.",
    ),
    Command(
        "cells",
        (),
        history.insert_proposed_cells,
        "Insert the code that the agent proposes below this cell.",
        mode="concurrent",
    ),
    Command(
        "report",
        (args.PATH,),
        history.write_report,
        "Write the run as a notebook.",
        mode="concurrent",
    ),
    Command("help", (), _show_help, "Show this screen.", mode="in_cell"),
]
COMMANDS = {command.name: command for command in _COMMANDS_IN_HELP_ORDER}
