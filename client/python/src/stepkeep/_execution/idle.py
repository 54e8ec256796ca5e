"""Tracks whether an execution is idle, so that a worker can unload it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from stepkeep import _limit as limit
from stepkeep._runtime.drive import NEVER, Latch, pause


@dataclass(eq=False)
class Task:
    """A thread or task of a map or a race.

    A task that is between two steps is not idle. If the workflow were unloaded there, the task would continue only when
    another task's wait ended.
    """

    parent: Task | None
    # The number of open waits in this task and in the tasks that it has forked.
    waits: int = 0


@dataclass(eq=False)
class IdleTracker:
    """Counts an execution's active steps and waits. Without a worker, the idle time is infinite and nothing drains."""

    idle_time: float = NEVER
    draining: Latch[None] = field(default_factory=Latch)
    # This is called when the workflow has made progress and no body is running.
    cleared: Callable[[], None] = lambda: None
    made_progress: bool = False
    # Whether the drain has refused a step. If so, what the function returns is not its outcome.
    drained: bool = False
    # The steps that the workflow was waiting in, if it was suspended.
    suspended_in: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._lock = threading.RLock()
        self._active = 0
        self._busy: set[Task] = set()
        self._waiting: set[str] = set()
        self._changed = time.monotonic()

    def activity(self, change: int) -> None:
        """Notes that a step has started or stopped doing something."""
        with self._lock:
            self._active += change
            self._changed = time.monotonic()
            if self._active == 0 and (self.made_progress or self._waiting):
                self.cleared()

    def wait(self, step_id: str, task: Task | None, change: int) -> None:
        """Notes that a step has begun or ended a wait."""
        with self._lock:
            (self._waiting.add if change > 0 else self._waiting.discard)(step_id)
            while task is not None:
                self._count(task, change)
                task = task.parent
            self.activity(-change)

    def fork(self, parent: Task | None) -> Task:
        task = Task(parent)
        with self._lock:
            self._busy.add(task)
        return task

    def end(self, task: Task) -> None:
        """Marks a task as finished. From then on it counts as waiting."""
        with self._lock:
            self._count(task, +1)
            self.activity(0)

    def _count(self, task: Task, change: int) -> None:
        task.waits += change
        (self._busy.discard if task.waits else self._busy.add)(task)

    async def watch(self, can_unload: Callable[[], bool], suspend: Callable[[], bool]) -> None:
        """Calls `suspend` once the execution has done nothing but wait for the idle time."""
        while True:
            with self._lock:
                idle = self._active == 0 and not self._busy and 0 < len(self._waiting) <= limit.LISTED_STEPS
                idle = idle and can_unload()
                left = self._changed + self.idle_time - time.monotonic() if idle else max(self.idle_time, 0.01)
                if left <= 0:
                    self.suspended_in = sorted(self._waiting)
                    if not suspend():
                        self.suspended_in = []
                    return
            await pause(left)
