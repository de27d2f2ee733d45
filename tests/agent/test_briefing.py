"""Context that the agent receives automatically: the briefing, new cells, time and budget."""

import json
import re
from itertools import count

from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python, say

EXPECTED_BRIEFING_FRAGMENTS = [
    "Notebook: book.ipynb",
    "Predict churn.",
    "From the root.",
    "From the directory.",
    "'a' float64, 'b' int64",
    "clf: Ridge(alpha=3), fitted",
    "#> rows 1",
    "#> 42",
    "df['age']\n#> Failed: KeyError: 'age'",
    "of memory",
    "scikit-learn 1.",
    "AGENTS.md (19 bytes)",
    "To install into this kernel",
    "to maximize `len(df)`. Best so far: 1",
]


def test_briefing_describes_the_notebook_before_and_after_compaction(
    kernel, server, working_directory
):
    markdown_cell = {"cell_type": "markdown", "source": ["Predict ", "churn."]}
    (working_directory / "book.ipynb").write_text(json.dumps({"cells": [markdown_cell]}))
    (working_directory.parent / ".git").mkdir()
    (working_directory.parent / "CLAUDE.md").write_text("From the root.")
    (working_directory / "AGENTS.md").write_text("From the directory.")
    kernel.run_checked("import pandas as pd\nfrom sklearn.linear_model import Ridge")
    kernel.run_checked(
        "df = pd.DataFrame({'a': [1.5], 'b': [2]}); clf = Ridge(alpha=3).fit(df, df.b)"
    )
    kernel.run_checked("print('rows', len(df), {'password': 'dummy' + '-pw-1'}); 6 * 7")
    kernel.run_cell("df['age']")
    server.script.append(python("mine = df.to_numpy()"))
    kernel.run_checked('%wad say --maximize "len(df)" task\n%wad wait\n%wad compact\n%wad wait')
    kernel.run_checked("%wad say more\n%wad wait")

    initial_briefing = server.requests[0].last_blocks[0]["text"]
    compacted_briefing = server.requests[-1].last_blocks[0]["text"]
    for fragment in EXPECTED_BRIEFING_FRAGMENTS:
        assert fragment in initial_briefing
        assert fragment in compacted_briefing
    assert not re.search(r"\n(pd|Ridge):", initial_briefing)
    assert "dummy-pw" not in initial_briefing
    assert "<your_variables>\nmine: ndarray, shape (1, 2), float64\n<" in compacted_briefing


def test_cell_executed_during_a_run_is_reported_once(kernel, server, working_directory):
    server.script += [bash(BLOCK_UNTIL_GO), say("Done."), bash("sleep 600")]
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("threshold = 0.3; threshold")
    kernel.run_checked("%wad status")
    (working_directory / "go").touch()
    wait_until(lambda: len(server.requests) == 3)
    assert "threshold = 0.3; threshold\n#> 0.3" in server.requests[1].text
    assert [block["text"] for block in server.requests[2].last_blocks] == ["Ok, keep working."]


def test_remaining_time_and_budget_are_reported_only_at_thresholds(wad, server):
    step_numbers = count()

    def reply_after_one_minute(request):
        wad.clock.time += 60
        if request.results:
            return say("Done.")
        return python(str(next(step_numbers)))

    server.default = reply_after_one_minute
    wad.run_to_completion("1h --budget 50 task")
    _, *messages = (request.text for request in server.requests)
    reminders = [message for message in messages if "Time left" in message]
    assert re.findall(r"Time left: 0:(..):00", "".join(reminders)) == ["29", "15", "05"]
    assert "of $50.00" in reminders[0]
    assert set(messages) - set(reminders) == {"", "Ok, keep working."}
