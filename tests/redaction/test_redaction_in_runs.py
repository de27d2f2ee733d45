"""Secrets stay out of requests, diffs and stored state during a run. Every value is a dummy."""

import os
import signal

import pytest

from tests.support.crashes import restart_after_crash
from tests.support.tool_calls import run_tool_calls, run_user_cell
from tests.support.waiting import wait_until
from wad_magic.redaction import REDACTION_MARKER
from wad_magic.testing import bash, call, python

pytestmark = pytest.mark.slow


def test_dictionary_word_password_is_redacted_only_where_it_is_a_password(
    wad, server, working_directory, caplog
):
    settings = "PARTITION_KEY=customer_id\nMAX_TOKENS=10000000\nPOSTGRES_PASSWORD=postgres\n"
    (working_directory / ".env").write_text(f"source x.sh\n{settings}")
    data = "customer_id 2100000005 postgresql user postgres"
    data_result, file_result, password_result = run_tool_calls(
        wad,
        server,
        bash(f"echo {data}"),
        bash("cat .env"),
        bash(". ./.env 2>&-; echo $POSTGRES_PASSWORD; echo Password is postgres"),
    )
    assert data_result == data
    assert settings.replace("postgres", REDACTION_MARKER) in file_result + "\n"
    assert password_result == f"{REDACTION_MARKER}\nPassword is {REDACTION_MARKER}"
    library_records = [entry for entry in caplog.records if not entry.name.startswith("wad_magic")]
    assert library_records == []


def test_password_variable_is_redacted(wad, server):
    wad.shell.user_ns |= {"password": "swordfish", "db_secret": "two words", "n": "swordfish pie"}
    whos_result, value_result, print_result = run_tool_calls(
        wad, server, python("%whos"), python("password"), python("print([db_secret], n)")
    )
    assert whos_result.count("swordfish") == 1
    assert "words" not in whos_result
    assert value_result == f"'{REDACTION_MARKER}'"
    assert print_result == f"['{REDACTION_MARKER}'] swordfish pie"


def test_recognized_secret_is_later_redacted_without_its_context(wad, server, working_directory):
    (working_directory / "config.yaml").write_text("db:\n  password: correct-horse-9\n")
    run_tool_calls(wad, server, bash("cat config.yaml"), bash("grep -o 'corr.*' config.yaml"))
    assert server.requests[2].results == [REDACTION_MARKER]


def test_tools_refuse_to_write_the_redaction_marker(wad, server, working_directory):
    server.script.append(
        call("write", file_path="new", content=REDACTION_MARKER)
        + bash(f"echo '{REDACTION_MARKER}' > new")
        + python(f"open('new', 'w').write('{REDACTION_MARKER}')")
    )
    wad.run_to_completion("say task")
    assert not (working_directory / "new").exists()
    write_result, bash_result, python_result = server.requests[1].results
    assert "must not be written" in write_result
    assert "must not be written" in bash_result
    assert "must not be written" in python_result


def test_secret_is_still_redacted_after_a_crash(kernel, server, working_directory):
    (working_directory / "cell").write_text("correct-horse-9")
    server.script += [bash("touch began; sleep 600"), bash("cat cell")]
    kernel.run_checked("%wad 1 task")
    kernel.run_checked("dict(password='correct-horse-9');")
    kernel.run_checked("%wad status")
    wait_until((working_directory / "began").exists)
    os.kill(kernel.pid, signal.SIGKILL)
    restart_after_crash(kernel)
    wait_until(lambda: len(server.requests) >= 3)
    assert server.requests[2].results == [REDACTION_MARKER]


def test_secrets_are_absent_from_requests_journal_and_report(
    kernel, server, working_directory, state_home
):
    dotenv_path = working_directory / ".env"
    dotenv_path.write_text("DB_PASSWORD='from the dotenv'\r\nCOLOUR=ultramarine\r\n")
    key = "sk-ant-api03-" + "a1B2" * 10
    kernel.run_checked("import os; os.environ['MY_TOKEN'] = 'from-the-environment'")
    kernel.run_checked(
        f"key = '{key}'; url = 'postgres://me:in-a-url@host/db'; password = 'in a cell'"
    )
    server.script += [
        python("print(key, url, os.environ['MY_TOKEN'])"),
        bash("cat .env; cp .env copy"),
        call("write", file_path=".env", content=f"DB_PASSWORD='{REDACTION_MARKER}'"),
    ]
    kernel.run_checked(f"%wad 1s --notify {server.url}/secret-topic task")
    kernel.run_checked("%wad wait")
    server.refused.clear()  # The scripted server also received the notification, and rejected it.

    stored_paths = [*state_home.glob("*/journal.jsonl"), *working_directory.glob("wad-report-*")]
    assert len(stored_paths) == 2
    exposed_text = kernel.run_checked("%wad log 20") + kernel.run_checked("%wad diff")
    exposed_text += "".join(path.read_text() for path in stored_paths)
    exposed_text += "".join(request.raw.decode() for request in server.requests)
    assert "ultramarine" in exposed_text
    for secret in (
        key,
        "from the dotenv",
        "from-the-environment",
        "in-a-url",
        "in a cell",
        "secret-topic",
    ):
        assert secret not in exposed_text
    assert "from the dotenv" in dotenv_path.read_text()


def test_private_key_is_redacted_when_its_lines_have_a_prefix(wad, server, working_directory):
    key_body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQDdummydummy"
    lines = ("-----BEGIN PRIVATE KEY-----", key_body, "-----END PRIVATE KEY-----")
    (working_directory / "k.pem").write_text("\n".join(lines))
    grep_result, _ = run_tool_calls(wad, server, call("grep", pattern="."), bash("rm k.pem"))
    for output in (grep_result, wad("diff")):
        assert "k.pem" in output
        assert key_body not in output


def test_password_in_a_cell_is_redacted_in_a_traceback(kernel, server):
    kernel.run_checked(
        'def load():\n    return connect(password="correct-horse-9", token="<|the_end|>")'
    )
    server.script.append(python("load()"))
    kernel.run_checked("%wad say task")
    kernel.run_checked("%wad wait")
    assert b"correct-horse-9" not in server.requests[0].raw
    assert "correct-horse-9" not in server.requests[1].results[0]
    assert "<|the_end|>" in server.requests[1].results[0]


@pytest.mark.parametrize("password", ["<7fq!x9-Lm2", "[7fq!x9-Lm2]"])
def test_bracketed_password_is_not_mistaken_for_a_tokenizer_token(wad, server, password):
    run_user_cell(wad, f"password = {password!r}")
    wad.run_to_completion("say task")
    assert b"password = " in server.requests[0].raw
    assert b"7fq!x9" not in server.requests[0].raw


def test_secret_split_by_ansi_codes_is_redacted_in_the_diff(wad, server, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct-horse-9")
    run_tool_calls(wad, server, bash(r"printf 'correct-\033[1mhorse-9\n' > log"))
    assert "+[redacted by wad]" in wad("diff")


@pytest.mark.parametrize("mapping_type", ["dict", "frozendict"])
def test_password_in_a_settings_mapping_is_redacted_and_not_stored(
    wad, server, working_directory, state_home, mapping_type
):
    (working_directory / "cfg.json").write_text(
        '{"db": {"user": "ann", "password": "Hj3Kl5Gf7Ds9Aa1"}}'
    )
    wad.shell.run_cell(
        "import json, pathlib\n"
        f"cfg = {mapping_type}(json.loads(pathlib.Path('cfg.json').read_text()))"
    )
    wad.shell.run_cell("login = list(cfg['db'].values()); user = cfg['db']['user'] + '-analyst'")
    run_tool_calls(wad, server, python("print(*cfg['db'].values())"))
    assert server.requests[1].results == ["ann [redacted by wad]"]
    stored_paths = state_home.glob("**/variables/**/*")
    stored_bytes = b"".join(path.read_bytes() for path in stored_paths if path.is_file())
    assert b"ann-analyst" in stored_bytes
    assert b"Hj3Kl5Gf7Ds9Aa1" not in stored_bytes


def test_secret_in_a_pickling_error_is_redacted(wad, server, state_home, monkeypatch):
    password = "hunTer2xQ9zzk1"
    monkeypatch.setenv("DB_PASSWORD", password)
    run_user_cell(wad, "import os")
    code = (
        "class Bad:\n  def __reduce__(self): raise TypeError(os.environ['DB_PASSWORD'])\nb = Bad()"
    )
    run_tool_calls(wad, server, python(code))
    run_tool_calls(wad, server, python("b = 1"))
    assert REDACTION_MARKER in wad("undo 1")
    stored_files = [path for path in state_home.rglob("*") if path.is_file()]
    assert [path for path in stored_files if password.encode() in path.read_bytes()] == []
