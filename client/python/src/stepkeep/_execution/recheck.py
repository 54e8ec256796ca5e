"""Checks a workflow's directories after a wait, as a resume would, when the execution stayed loaded."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from stepkeep._runtime.cutoff import waiting
from stepkeep._runtime.drive import Latch, Operation, Wait


class _Cancellable(Protocol):
    async def cancellable(self, operation: Operation[None], /) -> None: ...


# The step on whose behalf a check is made.
Caller = TypeVar("Caller", bound=_Cancellable)


class Recheck(Generic[Caller]):
    """Runs the check before the next call that could begin a step or save a snapshot.

    Waits that end together share one check.
    """

    def __init__(self) -> None:
        # This becomes None once a step has run that could itself have removed the files.
        self.check: Callable[[Caller], Operation[None]] | None = None
        self._lock = threading.Lock()
        # The number of waits that have ended, and the number of those that a check has covered.
        self._waits = 0
        self._checked = 0
        self._under_way: Latch[None] | None = None

    def note_wait(self) -> None:
        with self._lock:
            self._waits += 1

    async def after_waits(self, step: Caller) -> None:
        """Parks the workflow if a directory has lost its work during a wait."""
        due = self._waits
        while (check := self.check) is not None and self._checked < due:
            ours: Latch[None] = Latch()
            with self._lock:
                if self._under_way is None:
                    self._under_way = ours
                under_way = self._under_way
                ended = self._waits
            if under_way is not ours:
                await step.cancellable(waiting(Wait(under_way)))
                continue
            try:
                await check(step)
                self._checked = ended
            finally:
                self._under_way = None
                ours.set(None)
