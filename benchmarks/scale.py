"""Long journals, large directories, and every command on small and large input."""

import time

from benchmarks.kernel import time_in_kernel
from benchmarks.support import measure_seconds, start_kernel
from tests.support.waiting import wait_until
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import create_text_block
from wad_magic.journal.event_store import EventStore
from wad_magic.testing import ScriptedServer, bash, call, python, say
from wad_magic.util.clock import Clock


def create_files(working_directory, file_count):
    for number in range(file_count):
        directory = working_directory / f"d{number // 100}"
        directory.mkdir(exist_ok=True)
        (directory / f"f{number}.py").write_text(f"value = {number}\n" * 20)


def append_steps(event_store, step_count, working_directory):
    event_store.emit_event(
        ev.RunStarted(time.time() + 3600, ev.RunOptions("claude-opus-5-6"), str(working_directory))
    )
    for index in range(step_count):
        if index % 10 == 0:
            event_store.emit_event(ev.TurnStarted(index // 10 + 1, continuation=True))
        if index % 130 == 0:
            event_store.emit_event(ev.ConversationCompacted("s" * 6000, by_model=True))
        tool_call = {
            "type": "tool_use",
            "id": f"t{index}",
            "name": "python",
            "input": {"code": f"f({index})"},
        }
        event_store.emit_event(ev.RequestCharged(ev.Usage(output=500), 0.03))
        event_store.emit_event(
            ev.ReplyReceived(
                [create_text_block("Some *words* here. " * 100), tool_call], "tool_use", 1, False
            )
        )
        event_store.emit_event(ev.CallStarted(f"t{index}"))
        event_store.emit_event(ev.CallFinished(f"t{index}", [create_text_block("y" * 4000)]))
    event_store.close()


def measure_long_journals():
    for step_count in (0, 5000, 100_000):
        with start_kernel({}) as kernel:
            kernel.run_checked("%wad rules")
            kernel.restart()
            [state_directory] = kernel.working_directory.parent.glob("home/state/*")
            append_steps(EventStore(state_directory, Clock()), step_count, kernel.working_directory)
            size = (state_directory / "journal.jsonl").stat().st_size / 1e6
            times = {"%load_ext": time_in_kernel(kernel, "%load_ext wad_magic")}
            for line in ("log", "turns", *["report"] * (step_count == 5000)):
                times[line] = time_in_kernel(kernel, f"%wad {line}")
            report = [
                f"{path.stat().st_size / 1e6:.0f} MB"
                for path in kernel.working_directory.glob("wad-report*")
            ]
            cells = ", ".join(
                f"{name} {elapsed_seconds:.2f} s" for name, elapsed_seconds in times.items()
            )
            print(f"{step_count:7,} steps, {size:3.0f} MB: {cells}", *report, flush=True)


TOOL_CALLS = {
    "python": python("df"),
    "bash": bash("echo hi"),
    "write": call("write", file_path="new.txt", content="a\n"),
    "edit": call("edit", file_path="new.txt", old_string="a", new_string="b"),
    "read": call("read", file_path="new.txt"),
    "glob": call("glob", pattern="**/f9.py"),
    "grep, first": call("grep", pattern="value = 9$"),
    "grep": call("grep", pattern="value = 8$"),
    "work_mode_status": call("work_mode_status"),
}
COMMANDS = (
    *("status", "rule add One more", "rules", "extend 1m", "say Hello", "pause", "log", "turns"),
    *("diff", "undo 0", "report", "compact", "resume", "off", "new", "help"),
)


def time_tools_and_commands(variable_count, row_count, rule_count, file_count):
    script = [*TOOL_CALLS.values(), say("Done.")]
    with ScriptedServer(script) as server, start_kernel(server.environment) as kernel:
        create_files(kernel.working_directory, file_count)
        kernel.run_checked(f"import pandas as pd; df = pd.DataFrame({{'a': range({row_count})}})")
        kernel.run_checked(f"globals().update({{f'v{{n}}': [n] for n in range({variable_count})}})")
        kernel.run_checked("\n".join(f"%wad rule add Rule {index}" for index in range(rule_count)))
        times = {"%wad 4, first": measure_seconds(kernel.run_checked, "%wad 4 task")}
        started = time.time()
        wait_until(lambda: len(server.requests) > len(script), 300)
        request_times = [request.at for request in server.requests]
        times["first checkpoint"] = max(0, request_times[0] - started)
        for index, name in enumerate([*TOOL_CALLS, "end of turn"]):
            times[name] = request_times[index + 1] - request_times[index]
        return times | {
            f"%wad {line}": measure_seconds(kernel.run_checked, f"%wad {line}") for line in COMMANDS
        }


def measure_commands():
    small = time_tools_and_commands(3, 100, 1, 10)
    large = time_tools_and_commands(1000, 10**7, 100, 50_000)
    print(f"{'ms':24} {'small':>7} {'large':>7}")
    for name in small:
        print(f"{name:24} {1000 * small[name]:7.0f} {1000 * large[name]:7.0f}")
