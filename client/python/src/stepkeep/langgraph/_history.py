"""The order of a thread's history, in which a checkpoint comes after its parent.

LangGraph's IDs begin with the time, so they give that order until a process with a slower
clock takes the thread up. Its first checkpoint then gets a record "behind", and begins an
epoch: all that is saved from then on comes after all that was saved before. Within an epoch
the IDs decide. So a history is sorted from the names alone, and no checkpoint is loaded.
"""

from bisect import bisect_right
from dataclasses import dataclass

from stepkeep.langgraph import _record
from stepkeep.langgraph._thread import Thread


@dataclass(frozen=True)
class Entry:
    """A checkpoint in a history."""

    thread: Thread
    name: str
    id: str
    epoch: int


async def history(thread: Thread, namespace: str | None, before: str | None) -> list[Entry]:
    """Lists the checkpoints of a namespace, or with None those of all, newest first.

    `before` may be the ID of a checkpoint in another namespace, as when a subgraph is replayed.
    """
    if not await thread.log.exists():
        return []
    prefix = _record.checkpoint_prefix(namespace)
    marks = await thread.log.numbers(_record.BEHIND_PREFIX)
    numbers = await thread.log.numbers(
        _record.checkpoint_prefix(None) if marks else prefix
    )  # an epoch spans namespaces
    marked = map(_record.checkpoint_marked_by, marks)
    starts = sorted(min(numbers[name]) for name in marked if name in numbers)

    entries = [
        Entry(thread, name, _record.checkpoint_id_in(name), bisect_right(starts, min(saves)))
        for name, saves in numbers.items()
    ]
    entries.sort(key=lambda entry: (entry.epoch, entry.id, entry.name), reverse=True)
    if before:
        bound = next((entry for entry in entries if entry.id == before), None)
        if bound:
            entries = [entry for entry in entries if (entry.epoch, entry.id) < (bound.epoch, bound.id)]
        else:
            entries = [entry for entry in entries if entry.id < before]
    return [entry for entry in entries if entry.name.startswith(prefix)]
