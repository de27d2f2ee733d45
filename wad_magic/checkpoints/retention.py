"""Which revisions the journal's checkpoints need, so that eviction keeps them."""

from collections.abc import Iterator
from pathlib import Path

from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.run import Run
from wad_magic.storage.eviction import RetentionPriorities, RetentionPriority

_CHECKPOINT_EVENTS = (
    ev.RunStarted,
    ev.RunChanged,
    ev.RunReopened,
    ev.CheckpointSaved,
    ev.CheckpointRestored,
)


def compute_priorities(
    event_store: EventStore,
    directory: Path | None,
    pinned_revision: str = "",
    keeps_latest: bool = True,
    history_name: str = "files",
) -> RetentionPriorities:
    """Return the priority of each position in the history `history_name` that a checkpoint uses.

    Only the runs in `directory` count, or all runs if it is None. The essential revisions are
    `pinned_revision` and the current run's initial and best ones. With `keeps_latest`, that of
    its latest turn is essential too.
    """
    priorities: RetentionPriorities = {}
    if pinned_revision:
        priorities[_parse_position(pinned_revision)] = RetentionPriority.ESSENTIAL
    events = read_checkpoint_events(event_store, directory)
    for run, revision, priority in _rank_revisions(events, history_name, keeps_latest):
        current_run = event_store.state.run
        if current_run is None or run.start_time != current_run.start_time:
            priority = min(priority, RetentionPriority.HIGH)
        position = _parse_position(revision)
        priorities[position] = max(priority, priorities.get(position, priority))
    return priorities


def read_checkpoint_events(
    event_store: EventStore, directory: Path | None
) -> Iterator[tuple[Run, ev.Event]]:
    """Yield each checkpoint event of the runs in `directory`, with the run's state after it.

    If `directory` is None, all runs count. Each `Run` is updated in place by its later events.
    """
    run = None
    for event in event_store.journal.read_events(0, only=_CHECKPOINT_EVENTS):
        if isinstance(event, ev.RunStarted):
            run = Run.from_start_event(event)
        if run and (directory is None or run.working_directory == str(directory)):
            run.apply_event(event)
            yield run, event


def _rank_revisions(
    events: Iterator[tuple[Run, ev.Event]], history_name: str, keeps_latest: bool
) -> Iterator[tuple[Run, str, RetentionPriority]]:
    """Yield each saved revision with its run, once for every priority that applies to it."""
    best_revisions: dict[float, tuple[Run, str]] = {}  # By the run's start time.
    latest_revisions: dict[float, tuple[Run, str]] = {}
    for run, event in events:
        if not isinstance(event, ev.CheckpointSaved):
            continue
        revision = event.revisions.get(history_name)
        if not revision:
            continue
        if event.number == 0 and event.author == "user":
            yield run, revision, RetentionPriority.ESSENTIAL
        elif event.author == "undo":
            yield run, revision, RetentionPriority.HIGH
        else:
            yield run, revision, RetentionPriority.LOW
        best = run.scoreboard.best
        if event.evaluation and best and best.turn == event.number:
            best_revisions[run.start_time] = (run, revision)
        if event.author == "agent":
            latest_revisions[run.start_time] = (run, revision)
    for run, revision in best_revisions.values():
        yield run, revision, RetentionPriority.ESSENTIAL
    latest_priority = RetentionPriority.ESSENTIAL if keeps_latest else RetentionPriority.HIGH
    for run, revision in latest_revisions.values():
        yield run, revision, latest_priority


def _parse_position(revision: str) -> int:
    return int(revision.partition(":")[0])
