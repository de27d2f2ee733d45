"""The handlers of the commands that edit the rules and the guides."""

from typing import Literal

from wad_magic.descriptions.run_status import format_numbered_list
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.session.session import Session

type ItemKind = Literal["rule", "guide"]


async def add_item(kind: ItemKind, session: Session, text: str) -> str:
    """Append `text` to the list, unless an item differs from it only in whitespace."""
    items = _get_items(kind, session)
    if text.split() not in (item.split() for item in items):
        items = (*items, text)
    return _replace_items(kind, session, items)


async def list_items(kind: ItemKind, session: Session) -> str:
    return _format_items(kind, session)


async def delete_item(kind: ItemKind, session: Session, number: int) -> str:
    """Delete the item `number`, which counts from 1."""
    items = _get_items(kind, session)
    if not 1 <= number <= len(items):
        raise UserError(f"There is no {kind} {number}. {_format_items(kind, session)}")
    return _replace_items(kind, session, items[: number - 1] + items[number:])


async def clear_items(kind: ItemKind, session: Session) -> str:
    return _replace_items(kind, session, ())


def _get_items(kind: ItemKind, session: Session) -> tuple[str, ...]:
    return session.state.rules if kind == "rule" else session.state.guides


def _format_items(kind: ItemKind, session: Session) -> str:
    items = _get_items(kind, session)
    if not items:
        return f"No {kind}s."
    return "\n".join([f"{kind.title()}s:", *format_numbered_list(items)])


def _replace_items(kind: ItemKind, session: Session, items: tuple[str, ...]) -> str:
    """Journal `items` if they differ from the current list, and return the response's text."""
    if items != _get_items(kind, session):
        rules = items if kind == "rule" else session.state.rules
        guides = items if kind == "guide" else session.state.guides
        session.event_store.emit_event(ev.SteeringChanged(rules, guides))
    return f"{_format_items(kind, session)}\n{session.event_store.journal.write_error}".strip()
