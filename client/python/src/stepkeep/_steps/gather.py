"""Keeps a signal from being lost when only an asyncio.gather has received it.

In gather(receive("a"), receive("b")) no code can see a's signal until b has one too. So the receive of a stays open
until then, and if the gather is cancelled or fails first, the receive is cut off and its signal goes back to the queue.

asyncio has no API that leads from a task to its gather. Where its private attributes are not as expected, a receive
simply returns, as one does whose task the code could look at.
"""

import asyncio
import weakref
from typing import Any

from stepkeep._runtime.drive import Latch, is_bare_call

_gatherings: weakref.WeakKeyDictionary[asyncio.Future[Any], "Gathering"] = weakref.WeakKeyDictionary()


class Gathering:
    def __init__(self, future: asyncio.Future[Any], children: list[asyncio.Future[Any]]) -> None:
        # This is set once every child has ended, or is a receive that has its signal.
        self.complete: Latch[None] = Latch()
        self._future = weakref.ref(future)
        self._pending = {id(child) for child in children}
        for child in children:
            child.add_done_callback(self._note_ended)

    def _note_ended(self, child: asyncio.Future[Any]) -> None:
        if not self.is_over():
            self.note_ready(child)

    def note_ready(self, child: asyncio.Future[Any]) -> None:
        self._pending.discard(id(child))
        if not self._pending:
            self.complete.set(None)

    def is_over(self) -> bool:
        future = self._future()
        return future is None or future.done()


def gathering_of(task: asyncio.Task[Any]) -> Gathering | None:
    """Returns the gather that wrapped a receive in this task, if any. The task is cancelled when that gather ends."""
    # gather clears this flag on the tasks that it creates itself, to which nothing else has a reference.
    if getattr(task, "_log_destroy_pending", True) or not is_bare_call(task):
        return None
    for callback, _ in getattr(task, "_callbacks", None) or ():
        if getattr(callback, "__qualname__", "") != "gather.<locals>._done_callback":
            continue
        cell = dict(zip(callback.__code__.co_freevars, callback.__closure__, strict=True)).get("outer")
        future = cell and cell.cell_contents
        if not isinstance(future, asyncio.Future) or not hasattr(future, "_children"):
            return None
        if future not in _gatherings:
            _gatherings[future] = Gathering(future, future._children)
        future.add_done_callback(lambda _: task.cancelling() or task.cancel())
        return _gatherings[future]
    return None
