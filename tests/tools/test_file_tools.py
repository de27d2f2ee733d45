"""The `read`, `write`, `edit`, `glob` and `grep` tools."""

import json

from PIL import Image

from tests.support.tool_calls import run_tool_calls
from wad_magic.testing import call


def write_notebook_with_outputs(path):
    outputs = [
        {"output_type": "stream", "text": ["10%\r100%\n", "done\n"]},
        {"output_type": "display_data", "data": {"image/png": "QUJD" * 50_000}},
        {"output_type": "error", "ename": "KeyError", "evalue": "'age'", "traceback": []},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Aim"]},
        {"cell_type": "code", "source": "go()", "outputs": outputs},
    ]
    path.write_text(json.dumps({"cells": cells}))


def test_file_tools_work_only_inside_the_working_directory(wad, server, working_directory):
    Image.new("RGB", (9000, 30)).save(working_directory / "wide.jpg")
    (working_directory.parent / "outside.txt").write_text("private")
    _, _, content, paths, matches, image, external_content, invalid_pattern = run_tool_calls(
        wad,
        server,
        call("write", file_path="src/a.py", content="\r\nx = 1\r\n"),
        call("edit", file_path="src/a.py", old_string="1", new_string="2"),
        call("read", file_path="src/a.py"),
        call("glob", pattern="**/*.py"),
        call("grep", pattern="x = \\d"),
        call("read", file_path="wide.jpg"),
        call("read", file_path="../outside.txt"),
        call("grep", pattern="("),
    )
    assert content == "\r\nx = 2\r\n"
    assert "src/a.py" in paths
    assert "x = 2" in matches
    assert image == "[image]"
    assert "private" not in external_content
    assert "regex" in invalid_pattern


def test_write_refuses_the_open_notebook(kernel, server, working_directory):
    (working_directory / "book.ipynb").write_text("{}")
    (working_directory / "alias").symlink_to("book.ipynb")
    server.script += [call("write", file_path=name, content="") for name in ("book.ipynb", "alias")]
    kernel.run_checked("%wad say go\n%wad wait")
    assert (working_directory / "book.ipynb").read_text() == "{}"
    assert "open notebook" in server.requests[2].results[0]


def test_latin1_text_notebooks_and_crlf_files_are_supported(wad, server, working_directory):
    (working_directory / "a.csv").write_bytes(b"name\nJos\xe9\n" + b"x\n" * 100_000)
    (working_directory / "a.py").write_bytes(b"a = 1\r\nb = 2\r\nc = 3\r\n")
    write_notebook_with_outputs(working_directory / "a.ipynb")
    table, last_line, notebook, *_ = run_tool_calls(
        wad,
        server,
        call("read", file_path="a.csv"),
        call("read", file_path="a.csv", view_range=[100_002, 100_009]),
        call("read", file_path="a.ipynb"),
        call("edit", file_path="a.py", old_string="a = 1\nb = 2", new_string="a = 0\nb = 0"),
        call("edit", file_path="a.py", old_string="c = 3", new_string="c = 0\nd = 0"),
    )
    assert table.startswith("name\nJos\ufffd\n")
    assert "view_range" in table
    assert last_line == "x\n"
    assert "# Aim" in notebook
    assert len(notebook) < 200
    assert "go()\n#> 100%\n#> done\n#> [An image] \n#> Failed: KeyError: 'age'" in notebook
    assert (working_directory / "a.py").read_bytes() == b"a = 0\r\nb = 0\r\nc = 0\r\nd = 0\r\n"
