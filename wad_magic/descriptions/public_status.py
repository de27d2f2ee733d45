"""The value that `wad_magic.status()` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Status:
    """The status of the current run or, when idle, of the last run."""

    state: Literal["idle", "running", "paused"] = "idle"
    remaining_seconds: float = 0.0
    continuations: int = 0
    rules: tuple[str, ...] = ()
    guides: tuple[str, ...] = ()
    cost_usd: float = 0.0  # Stays 0 for a model with no known price; see `tokens`.
    projected_cost_usd: float = 0.0
    tokens: int = 0
    worked_seconds: float = 0.0
    reason: str = ""  # The reason for the pause or the end.
    check_passed: bool | None = None
    best_score: float | None = None
    best_turn: int | None = None
    folder: str = ""
    report: str = ""
