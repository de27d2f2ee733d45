"""Validating a command's options, and merging them with the settings into `RunOptions`."""

import ast
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wad_magic.checkpoints.protected_names import ProtectedNameResolver
from wad_magic.errors import UserError
from wad_magic.journal.events import RunOptions
from wad_magic.settings import EFFORTS, Wad
from wad_magic.ui.commands.option_parser import OPTION_METAVARS, REPEATABLE_OPTIONS, RawOptions
lazy from wad_magic.agent.notifier import validate_notify_url
lazy from wad_magic.model.catalog import get_model_info

_SCORE_OPTIONS = {"maximize", "minimize"}
_MAX_REPEAT_COUNT = 1000


def get_default_options(settings: Wad) -> RawOptions:
    """Return the options that `settings` sets, as if the user had typed them."""
    defaults: RawOptions = {}
    for name in OPTION_METAVARS:
        value = getattr(settings, name.replace("-", "_"))
        if value is False or value in (None, "", []):  # 0 is a value, although it equals False.
            continue
        defaults[name] = "\n".join(value) if name in REPEATABLE_OPTIONS else str(value)
    return defaults


def merge_default_options(raw_options: RawOptions, settings: Wad) -> RawOptions:
    """Return `raw_options` with those defaults from `settings` that apply to them."""
    defaults = get_default_options(settings)
    if raw_options.keys() & _SCORE_OPTIONS:
        defaults = {name: value for name, value in defaults.items() if name not in _SCORE_OPTIONS}
    merged = defaults | raw_options
    for name in REPEATABLE_OPTIONS:
        if name in defaults and name in raw_options:
            merged[name] = f"{defaults[name]}\n{raw_options[name]}"
    if not merged.keys() & _SCORE_OPTIONS:
        # Validation would reject these defaults, although the user did not type them.
        inapplicable_names = {"target", "repeats"}
        if "check" not in merged:
            inapplicable_names.add("keep-best")
        for name in inapplicable_names - raw_options.keys():
            merged.pop(name, None)
    return merged


def apply_options(raw_options: RawOptions, base: RunOptions) -> RunOptions:
    """Return `base` updated with `raw_options`, or raise `UserError` if the result is invalid.

    `apply_path_options` handles `--allow-write` and `--protect`.
    """
    options = replace(base, **_parse_fields(raw_options))
    if "target" not in raw_options and not options.has_same_score(base):
        options = replace(options, target=None)  # The target applied to the previous score.
    _validate_evaluation_options(raw_options, options)
    if options.model.lower().startswith("claude-"):
        options = replace(options, model=options.model.lower())
    _validate_model(options)
    return options


async def apply_path_options(
    raw_options: RawOptions, options: RunOptions, directory: str, resolver: ProtectedNameResolver
) -> RunOptions:
    """Return `options` with the values of `--allow-write` and `--protect` appended.

    The value `none` clears the list. Relative paths are resolved against `directory`.
    """
    writable_paths = list(options.allow_write)
    for value in _split_repeated_values(raw_options, "allow-write"):
        if value.lower() == "none":
            writable_paths.clear()
        else:
            writable_paths.append(_resolve_writable_path(value, directory))
    protected_names = list(options.protect)
    for value in _split_repeated_values(raw_options, "protect"):
        if value.lower() == "none":
            protected_names.clear()
        else:
            protected_names += await resolver.resolve_names(value, directory)
    return replace(
        options,
        allow_write=tuple(dict.fromkeys(writable_paths)),
        protect=tuple(dict.fromkeys(protected_names)),
    )


def _split_repeated_values(raw_options: RawOptions, name: str) -> list[str]:
    return raw_options[name].split("\n") if name in raw_options else []


def _resolve_writable_path(value: str, directory: str) -> str:
    # Path.expanduser raises RuntimeError for an unknown user.
    path = Path(directory, os.path.expanduser(os.path.expandvars(value)))  # noqa: PTH111
    if not (value and path.exists()):
        raise UserError(
            f"--allow-write needs a directory or file that exists, and {path} does not."
        )
    return str(path.resolve())


def _parse_fields(raw_options: RawOptions) -> dict[str, Any]:
    """Return the values of the `RunOptions` fields that `raw_options` sets."""
    parsers: dict[str, Callable[[str], object]] = {
        "model": str.strip,
        "check": str.strip,
        "effort": _parse_effort,
        "budget": _parse_budget,
        "keep-best": _parse_keep_best,
        "target": _parse_target,
        "repeats": _parse_repeat_count,
    }
    fields: dict[str, Any] = {}
    for name, parse_value in parsers.items():
        if name in raw_options:
            fields[name.replace("-", "_")] = parse_value(raw_options[name])
    if raw_options.keys() >= _SCORE_OPTIONS:
        raise UserError("Give either --maximize or --minimize, not both.")
    for name in raw_options.keys() & _SCORE_OPTIONS:
        fields["score"] = _parse_expression(name, raw_options[name])
        fields["maximize"] = name == "maximize"
    if "notify" in raw_options:
        validate_notify_url(raw_options["notify"])
        fields["notify"] = True
    return fields


def _validate_evaluation_options(raw_options: RawOptions, options: RunOptions) -> None:
    if "keep-best" in raw_options and options.keep_best and not (options.score or options.check):
        raise UserError("--keep-best needs --check, --maximize or --minimize to evaluate turns.")
    for name in ("target", "repeats"):
        if name in raw_options and getattr(options, name) is not None and not options.score:
            raise UserError(f"--{name} needs a score, from --maximize or --minimize.")


def _validate_model(options: RunOptions) -> None:
    if not options.model:
        raise UserError("--model needs a model's id, such as claude-sonnet-5-6.")
    model_info = get_model_info(options.model)
    model_info.check_effort(options.effort)
    if options.budget is not None and model_info.price_list_key is None:
        raise UserError(
            f"No price is known for {options.model}, so a budget cannot be enforced. "
            "Check the model's id, or use --budget none."
        )


def _parse_effort(text: str) -> str | None:
    effort = text.lower()
    if effort == "none":
        return None
    if effort not in EFFORTS:
        raise UserError(f"--effort is one of {', '.join(EFFORTS)} or none, not {text!r}.")
    return effort


def _parse_keep_best(text: str) -> bool:
    if text.lower() not in ("true", "yes", "false", "no"):
        raise UserError(f"--keep-best takes no value, or =no to turn it off; not {text!r}.")
    return text.lower() in ("true", "yes")


def _parse_float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _parse_target(text: str) -> float | None:
    if text.lower() == "none":
        return None
    target = _parse_float_or_nan(text)
    if not math.isfinite(target):
        raise UserError(f"--target takes a number, or none; not {text!r}.")
    return target


def _parse_repeat_count(text: str) -> int | None:
    if text.lower() == "none":
        return None
    message = f"--repeats takes a whole number up to {_MAX_REPEAT_COUNT:,}, or none; not {text!r}."
    try:
        repeat_count = int(text)
    except ValueError:
        raise UserError(message) from None
    if not 0 <= repeat_count <= _MAX_REPEAT_COUNT:
        raise UserError(message)
    return repeat_count


def _parse_budget(text: str) -> float | None:
    if text.lower() == "none":
        return None
    budget_usd = _parse_float_or_nan(text.lower().removesuffix("usd").strip("$ "))
    if not 0 < budget_usd < math.inf:
        raise UserError(
            f"--budget takes dollars above zero, such as 5 or 2.50, or none; not {text!r}."
        )
    return budget_usd


def _parse_expression(option_name: str, text: str) -> str:
    expression = text.strip()
    try:
        ast.parse(expression, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise UserError(
            f"--{option_name} needs a Python expression, not {text!r}: {error}"
        ) from None
    return expression
