"""The prompts and notes that are sent to the agent."""

from collections.abc import Iterable
from importlib.resources import files

SYSTEM = files(__package__).joinpath("system_prompt.md").read_text(encoding="utf-8")
KEEP_WORKING = "Ok, keep working."
PROPOSE = (
    "If you have a result and have not done so for it yet, use the propose tool to give the user "
    "the shortest code that rebuilds it from their starting state."
)
TIME_IS_UP = (
    "Time is up. Wrap up now: finish or back out what you are doing, save your results and "
    f"notes, and end your turn with a summary for the user. {PROPOSE}"
)
TARGET_REACHED = "The score has reached the user's target, so the run ends with this turn."
MORE_TIME = "The user has moved the deadline, so there is no need to wrap up."
IDLE_PROMPTS = (
    "Your last turns did no work. Check your results a second way, or test the assumption that "
    "they depend on most.",
    "There is still time. Try an approach that differs from those so far, or study the cases "
    "where yours does worst.",
    "Read your work as the user will. Is it reproducible, tidy and written up? If nothing "
    f"worthwhile is left, say so in one line. {PROPOSE}",
)
REPETITION_PROMPT = (
    "You keep making the same calls and getting much the same results. Change your approach. To "
    "wait for a job, end your turn. To repeat a step, loop inside one call."
)
REPLY_TRUNCATED = (
    "Your reply hit the length limit and was cut off. An unfinished tool call in it was not run. "
    "Go on in smaller pieces."
)
REPLY_DISCARDED = "Your last reply was malformed, so none of it was run. Try again."
BROKEN_CALL = (
    "The arguments of your tool call were not valid JSON, so it was not run, and neither was any "
    "call after it. Try again, in smaller pieces."
)
REPLIES_LOST = (
    "Several attempts to get your next reply have failed, and nothing from them was run. In case "
    "the reply itself is the cause, take a smaller step."
)
NOT_RUN = "[Not run: the run was interrupted before this call started.]"
KERNEL_DIED = (
    "[The kernel died while this call was running. It did not finish, and may have had some of "
    "its effects. It may be the cause, by using too much memory or crashing native code.]"
)
COMPACTED = (
    "The conversation so far was compacted. Carry on from where the handover below leaves off. "
    "The recall tool finds any earlier code or output."
)


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    """Join the non-empty `paragraphs` with blank lines."""
    return "\n\n".join(filter(None, paragraphs))


def format_steering(rules: tuple[str, ...], guides: tuple[str, ...]) -> str:
    """Return `rules` and `guides` as bulleted lists, omitting an empty one."""
    lines: list[str] = []
    for title, items in (("Remember:", rules), ("Focus next:", guides)):
        if items:
            lines.append(title)
            lines.extend(f"- {item}" for item in items)
    return "\n".join(lines)


def format_continuation(rules: tuple[str, ...], guides: tuple[str, ...]) -> str:
    """Return the message that opens each turn after the first."""
    steering = format_steering(rules, guides)
    if not steering:
        return KEEP_WORKING
    separator = " " if rules else "\n"
    return f"{KEEP_WORKING}{separator}{steering}"


def format_steering_update(rules: tuple[str, ...], guides: tuple[str, ...]) -> str:
    steering = format_steering(rules, guides) or "There are none now."
    return f"The user changed the rules or guides. This replaces all earlier lists.\n{steering}"


def format_time_is_up(job_lines: list[str]) -> str:
    if not job_lines:
        return TIME_IS_UP
    warning = "These jobs will be killed when you end your turn. Wait only for what is nearly done."
    return "\n".join([TIME_IS_UP, warning, *job_lines])


def format_user_cells(cells: str) -> str:
    return f"Meanwhile the user ran these cells.\n<user_cells>\n{cells}\n</user_cells>"


def format_user_message(text: str) -> str:
    return f"The user says:\n{text}"


def format_summary_request(focus: str) -> str:
    """Return the request for a compaction's summary. `focus` is the user's, and may be empty."""
    request = (
        "Stop working for a moment and call no tool. This conversation is about to be replaced "
        "by your summary of it, so write a handover from which you can carry on without it:\n"
        "1. Done: results with their exact numbers, and the files that hold them.\n"
        "2. Failed: what you tried that did not work, and why.\n"
        "3. Kernel: the variables, functions and background jobs that matter.\n"
        "4. Next: what you were in the middle of, and what comes after.\n"
        "Leave out the user's messages, rules and guides; they are kept word for word."
    )
    if focus:
        request += f"\nThe user asks you to focus on: {focus}"
    return request


def format_kernel_restart(recovery_note: str) -> str:
    """Return the note about a restart. An empty `recovery_note` means that no variable survived."""
    recovery_note = recovery_note or "All variables and imports are gone."
    return (
        "The kernel has restarted, so your shell is gone. Files and jobs are intact, and no code "
        f"was run again for you. {recovery_note}"
    )
