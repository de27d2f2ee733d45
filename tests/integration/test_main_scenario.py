"""The main scenario: load the extension, start a run, steer it, and reach the deadline."""

import json
from itertools import pairwise

from tests.support.free_text import SPECIAL_CHARACTERS_TEXT
from tests.support.model_requests import wait_for_request
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python, say


def test_run_uses_notebook_data_continues_receives_a_rule_and_ends(kernel, server):
    server.script += [
        python("import matplotlib.pyplot as plt\ntotal = int(df.a.sum())\nplt.plot(df.a);"),
        say("All done."),
        say("Shall I go on?"),
    ]
    server.default = say("Still here.").but(delay=0.02)
    kernel.run_checked("import matplotlib.pyplot, pandas as pd")
    kernel.run_checked("df = pd.DataFrame({'a': [1, 2, 3]})")
    start_output = kernel.run_checked("%wad 8s Sum the column")
    assert "claude-opus-5-6" in start_output
    assert "costs money" in start_output
    assert kernel.get_status().state == "running"
    wait_for_request(server, 3)
    kernel.run_checked("%wad rule add Keep it short")

    status = kernel.wait_for_state("idle")
    assert kernel.evaluate_expression("total") == 6
    assert status.continuations >= 3
    assert status.cost_usd > 0
    assert status.worked_seconds > 7.9

    first, second, third, fourth, *_, last = server.requests
    briefing, task = (block["text"] for block in first.last_blocks)
    assert task == "Sum the column"
    assert "df: DataFrame, shape (3, 1), columns 'a' int64" in briefing
    assert "pd.DataFrame({'a': [1, 2, 3]})" in briefing
    assert second.results == ["[image]"]
    assert third.text == "Ok, keep working."
    assert fourth.text == "Ok, keep working."
    assert last.text.startswith("Ok, keep working. Remember:\n- Keep it short")

    assert "Reached its deadline" in kernel.run_checked("%wad wait")
    [summary] = [m for m in kernel.messages if m["msg_type"] == "update_display_data"]
    assert "continuations, cost $" in summary["content"]["data"]["text/plain"]


def test_free_text_reaches_the_model_verbatim(kernel, server):
    rule = SPECIAL_CHARACTERS_TEXT
    body = "  indented --budget 5\n>>> print(x)\n\n%wad off?"
    kernel.run_checked("x = 1")
    kernel.run_checked(f"%wad rule add {rule}\n%workallday guide add C:\\data\\\ny = 2")
    kernel.run_checked('text = """\n%wad rule add inside a string?\n"""')
    kernel.run_checked(f"%%wad\n{body}")
    kernel.run_checked("%wad wait")
    assert kernel.get_status().rules == (rule,)
    assert kernel.evaluate_expression("y") == 2
    assert kernel.evaluate_expression("text") == "\n%wad rule add inside a string?\n"
    assert server.requests[0].text == f"{body}\n\nRemember:\n- {rule}\nFocus next:\n- C:\\data\\"

    kernel.run_cell("%wad?")
    assert "Keep a Claude agent" in str(kernel.reply["payload"])


def test_continuation_message_has_the_exact_format(wad, server):
    def get_continuation_message():
        server.requests.clear()
        wad.run_to_completion("1s task")
        return server.requests[1].text

    wad("rule add A")
    wad("rule add B")
    wad("rule add  A ")
    assert get_continuation_message() == "Ok, keep working. Remember:\n- A\n- B"
    wad("guide add G")
    assert get_continuation_message() == "Ok, keep working. Remember:\n- A\n- B\nFocus next:\n- G"
    wad("rule clear")
    assert get_continuation_message() == "Ok, keep working.\nFocus next:\n- G"
    wad("guide del 1")
    assert get_continuation_message() == "Ok, keep working."


def test_rule_and_message_reach_the_next_step_of_a_turn(kernel, server, working_directory):
    server.script.append(bash(BLOCK_UNTIL_GO))
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("%wad rule add No pandas\n%wad say Use the small file")
    (working_directory / "go").touch()
    request = wait_for_request(server, 1)
    assert "Use the small file" in request.last_blocks[-2]["text"]
    assert "Remember:\n- No pandas" in request.text


def test_turn_that_crosses_the_deadline_finishes_and_is_the_last(wad, server):
    def reply_after_100_seconds(_):
        wad.clock.time += 100
        return python(f"step = {len(server.requests)}")

    server.script += [reply_after_100_seconds] * 5
    status = wad.run_to_completion("150s task")
    has_deadline_reminder = ["Time is up" in request.text for request in server.requests]
    assert has_deadline_reminder == [False, False, True, False, True, False]
    assert status.state == "idle"
    assert status.continuations == 0


def test_history_is_append_only_and_is_read_from_the_cache(wad, server):
    server.script += [python(str(index)).but(thinking="Hm.") for index in range(5)]
    wad.run_to_completion("10s task")
    for previous, current in pairwise(request.usage for request in server.requests):
        cached_count = previous["cache_read_input_tokens"] + previous["cache_creation_input_tokens"]
        assert current["cache_read_input_tokens"] == cached_count


def test_run_without_a_task_waits_for_one(kernel, server):
    assert "%wad say" in kernel.run_checked("%wad 1")
    assert kernel.get_status().state == "running"
    assert not server.requests
    kernel.run_checked("%wad say Now work")
    assert wait_for_request(server, 0).text.startswith("Now work")


def test_new_duration_and_extend_move_the_deadline(kernel):
    kernel.run_checked("%wad 4 task")
    assert 7100 < kernel.get_status().remaining_seconds <= 7200
    kernel.run_checked("%wad 10m")
    kernel.run_checked("%wad extend 1h")
    assert 4100 < kernel.get_status().remaining_seconds <= 4200


def test_say_without_a_run_takes_one_turn_and_adds_to_the_last_runs_totals(wad, server):
    run_status = wad.run_to_completion("10s task")
    assert run_status.continuations > 0
    server.requests.clear()
    question_status = wad.run_to_completion("say What did you do?")
    assert len(server.requests) == 1
    assert question_status.continuations == run_status.continuations
    assert question_status.cost_usd > run_status.cost_usd


def test_new_clears_the_conversation_and_keeps_the_rules(wad, server):
    wad("rule add Stay")
    wad.run_to_completion("say First task")
    wad("new")
    wad.run_to_completion("say Second task")
    history = json.dumps(server.requests[-1].body["messages"])
    assert "First task" not in history
    assert "- Stay" in history


def test_first_request_includes_agents_md_and_the_options(wad, server, working_directory):
    (working_directory / "AGENTS.md").write_bytes("\ufeffUse metres.\r\n".encode())
    wad.settings.effort = "LOW"
    wad.run_to_completion("1s --model claude-sonnet-5-6 task")
    request = server.requests[0]
    assert request.body["model"] == "claude-sonnet-5-6"
    assert request.body["output_config"] == {"effort": "low"}
    assert "AGENTS.md:\nUse metres." in request.last_blocks[0]["text"]


def test_loading_defers_slow_imports_and_registers_the_config(start_kernel):
    kernel = start_kernel(is_cold=True)
    module_names = kernel.evaluate_expression("list(__import__('sys').modules)")
    assert not {"anthropic", "anywidget", "PIL", "tenacity"}.intersection(module_names)
    kernel.run_checked("%config Wad.model = 'claude-sonnet-5-6'")
    assert "claude-sonnet-5-6" in kernel.run_checked("%wad 1")


def test_dependencies_do_not_write_to_the_users_root_logger(kernel):
    kernel.run_checked("import logging; logging.basicConfig(level=logging.INFO)")
    result = kernel.run_cell("%wad 2s task\n%wad wait\nlogging.info('mine')")
    assert result.stderr == "INFO:root:mine\n"


def test_tab_completes_commands_and_options(kernel):
    def get_completions(code):
        content = kernel.client.complete(code, reply=True, timeout=30)["content"]
        return [code[: content["cursor_start"]] + match for match in content["matches"]]

    assert get_completions("%wad pa") == ["%wad pause"]
    assert get_completions("%wad 4 --bu") == ["%wad 4 --budget"]
    assert get_completions("%%wad rule d") == ["%%wad rule del"]
    assert get_completions("%wad 2h --effort m") == [
        "%wad 2h --effort max",
        "%wad 2h --effort medium",
    ]
