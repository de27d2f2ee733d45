"""Delivery of the user's tasks and messages, and reporting of those that are discarded."""

from tests.support.waiting import wait_until
from wad_magic.testing import bash, say


def test_user_message_is_a_separate_block_from_generated_text(wad, server):
    def send_user_input(_):
        wad("say Use the median")
        wad("rule add Be brief")
        wad.clock.time += 60
        return bash("true")

    server.script.append(send_user_input)
    wad.run_to_completion("1m task")
    _, user_block, generated_block = server.requests[1].last_blocks
    assert user_block["text"] == "The user says:\nUse the median"
    assert "Be brief" in generated_block["text"]
    assert "Time is up" in generated_block["text"]


def test_late_message_is_delivered_at_the_deadline_but_discarded_by_off(wad, server):
    def send_message_at_deadline(_):
        wad.clock.time += 60
        wad("say Delete tmp")
        return say("Done.")

    server.script += [send_message_at_deadline, say("Deleted."), bash("sleep 600")]
    wad.run_to_completion("1m task")
    assert b"Delete tmp" in server.requests[1].raw

    wad("1h more")
    wait_until(lambda: len(server.requests) == 3)
    wad("say Delete all")
    assert "never read: “Delete all”" in wad("off")
    wad.run_to_completion("say Another task")
    assert b"Delete all" not in server.requests[3].raw


def test_earlier_task_can_be_repeated_and_queued_messages_are_listed(wad, server):
    server.default = say("Thinking").but(breakage="pings")
    for task in ("A", "B"):
        wad(f"1h {task}")
        wad("pause")
    wad("say Delete tmp")
    output = wad("1h A")
    assert "not sent again" not in output
    assert "“Delete tmp”" in output
