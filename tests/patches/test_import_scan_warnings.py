"""The warning filter of the import scan applies to that scan only."""

import ast
import warnings

from wad_magic.kernel.reload.import_graph import find_cell_imports

SOURCE_WITH_INVALID_ESCAPE = r"from re import compile; compile('\d')"


def test_import_scan_suppresses_only_its_own_syntax_warnings():
    with warnings.catch_warnings(record=True, action="always") as recorded_warnings:
        assert list(find_cell_imports(SOURCE_WITH_INVALID_ESCAPE)) == [("re", "compile", "compile")]
        assert recorded_warnings == []
        ast.parse(SOURCE_WITH_INVALID_ESCAPE)
        assert [warning.category for warning in recorded_warnings] == [SyntaxWarning]
