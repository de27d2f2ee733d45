"""Deriving a tool's input schema and its validation from the struct of its arguments."""

from functools import cache
from typing import Any

import msgspec

from wad_magic.redaction import REDACTION_MARKER
from wad_magic.tools.errors import ToolCallError

# Each request pays for the schema's tokens, so all other keywords are omitted.
_SCHEMA_KEYWORDS = ("type", "enum", "items", "description")
_WRITTEN_ARGUMENT_NAMES = ("content", "new_string", "code", "command")


class ToolArguments(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of each tool's arguments. The first field is the subject that views show.

    Declare an optional argument without a natural default as `T | UnsetType`, since `T | None`
    would add `anyOf` to the schema.
    """


def build_input_schema(arguments_type: type[ToolArguments]) -> dict[str, Any]:
    """Return a new, flat JSON schema of `arguments_type`."""
    schema = _generate_schema(arguments_type)
    properties = {
        name: {keyword: field[keyword] for keyword in _SCHEMA_KEYWORDS if keyword in field}
        for name, field in schema["properties"].items()
    }
    return {"type": "object", "properties": properties, "required": list(schema["required"])}


def convert_arguments[T: ToolArguments](
    tool_name: str, arguments_type: type[T], tool_input: dict[str, Any]
) -> T:
    """Convert the model's `tool_input`, in which null means absent, or raise `ToolCallError`."""
    values = {name: value for name, value in tool_input.items() if value is not None}
    try:
        arguments = msgspec.convert(values, arguments_type)
    except msgspec.ValidationError as error:
        names = ", ".join(arguments_type.__struct_encode_fields__) or "no arguments"
        raise ToolCallError(
            f"Invalid arguments for {tool_name}: {error}. It takes {names}."
        ) from None
    _reject_redaction_marker(values)
    return arguments


@cache
def _generate_schema(arguments_type: type[ToolArguments]) -> dict[str, Any]:
    schema: dict[str, Any] = msgspec.json.schema(arguments_type)["$defs"][arguments_type.__name__]
    return schema


def _reject_redaction_marker(values: dict[str, Any]) -> None:
    """Raise if the call would write more redaction markers than it replaces."""
    replaced_count = values.get("old_string", "").count(REDACTION_MARKER)
    for name in _WRITTEN_ARGUMENT_NAMES:
        if values.get(name, "").count(REDACTION_MARKER) > replaced_count:
            raise ToolCallError(
                f"{REDACTION_MARKER} stands for a secret that you were not shown, and must not be "
                "written in its place. Copy the file or edit the text around it, or have your "
                "code read the value from where it is."
            )
