"""The timers that a workflow's code sets on an event loop, such as the one behind asyncio.timeout.

A step sees a timeout only as a cancellation, and a replay runs at a different speed than the first
run. So the SDK owns the callbacks of these timers (see loop_hooks). It can then tell the sidecar about
a timer, delay one until a recorded outcome is delivered, or fire one early where the record says it fired.

Usually a firing is recorded as the cut-off of the step that it cancelled. When that would not bring a
replay to the same point, for example because the step was shielded, the firing gets its own record.
"""

from __future__ import annotations

import asyncio
import contextvars
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Protocol

from stepkeep import _limit as limit
from stepkeep._execution.callsite import calling_function
from stepkeep._execution.idle import IdleTracker
from stepkeep._execution.order import Order, Ticket
from stepkeep._execution.replay import SLEEP_PREFIX, TIMEOUT_PREFIX, Replay
from stepkeep._runtime.drive import NEVER, Latch

# The modules whose frames lie between asyncio.wait_for and the Timer that it sets.
_TIMER_MODULES = (__name__, f"{__package__}.loop_hooks", "asyncio.timeouts", "asyncio.tasks")

# The timeouts that enclose the running code, outermost first.
_enclosing: contextvars.ContextVar[tuple[Timer, ...]] = contextvars.ContextVar("stepkeep_timers", default=())
# The tasks that were passed to wait_for. They were created before its timer, so their contexts do not have it.
_adopted: weakref.WeakKeyDictionary[asyncio.Task[Any], Timer] = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class TimerScope:
    """The timers of one body, and the counts that tell a timer whether any step ran while it was set."""

    steps_begun: int = 0
    steps_open: int = 0
    # The live timers, by ID.
    timers: dict[str, Timer] = field(default_factory=dict)
    # The timers that have fired and are not recorded yet, in the order in which they fired.
    firings: dict[Timer, None] = field(default_factory=dict)
    # The sequence number of the newest recorded firing. Later steps may depend on that firing.
    newest_firing: int = 0


class TimerOwner(Protocol):
    """The parts of an execution that a timer uses."""

    order: Order
    replay: Replay
    idle_tracker: IdleTracker


class Timer:
    """Stands in for the loop's TimerHandle."""

    def __init__(
        self,
        execution: TimerOwner,
        body: TimerScope,
        parent: str,
        new_id: Callable[[str], str],
        loop: asyncio.AbstractEventLoop,
        when: float,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: contextvars.Context | None,
    ) -> None:
        """`parent` is the ID of the enclosing step, and `new_id` turns the timer's name into its ID."""
        self.loop = loop
        self.body = body
        self.parent = parent
        self.length = when - loop.time()
        self.is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
        self.is_due = False
        self.has_fired = False
        # This is set once the timer is cancelled, or has fired and the code has reacted.
        self.done: Latch[None] = Latch()
        # When the timer fired: the time, the newest outcome delivered by then, and the number delivered.
        self.fired_at = NEVER
        self.fired_after = 0
        self._handed_before = -1
        # Whether a replay would fire it at the same point.
        self.is_recorded = False
        # The first and the last replayed wait under this timer, until their duration has been deducted from it.
        self.first_wait = ""
        self.last_wait = ""
        # The waiting steps that the sidecar will cut off no later than this fires.
        self.known_through: set[object] = set()

        # A timer is numbered like a step, so that a replay finds the same timer.
        function = limit.printable(calling_function())
        self.id = new_id((SLEEP_PREFIX if self.is_sleep else TIMEOUT_PREFIX) + function)

        self._execution = execution
        # A sleep that runs as its own task exists to be raced against steps, like a timeout.
        self._bounds_steps = not self.is_sleep or not function
        self._when = when
        self._callback = callback
        self._args = args
        self._is_cancelled = False
        self._steps_before = self.body.steps_begun - self.body.steps_open
        self._handle: asyncio.Handle = loop.call_at(when, self._come_due, context=contextvars.Context())
        self._ticket: Ticket | None = None
        self.body.timers[self.id] = self
        if context is None and loop.is_running() and _cancels_what_follows(callback):
            _enclosing.set((*enclosing(self.body), self))
            for task in _tasks_of(_given_to_wait_for()):
                _adopted[task] = self
        self._context = context or contextvars.copy_context()

        entry = self._execution.replay.take(self.id)
        self._sequence = entry.sequence if entry else 0
        if entry is not None and entry.sequence:
            self.is_recorded = True
            self._ticket = self._execution.order.replay_firing(self, entry)

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self._is_cancelled

    def cancel(self) -> None:
        self._is_cancelled = True
        self._stop()
        if not self.has_fired:
            self.mark_done()

    def is_live(self) -> bool:
        return not (self.has_fired or self._is_cancelled)

    def time_left(self) -> float:
        return max(self._when - self.loop.time(), 0)

    def shorten(self, seconds_left: float) -> None:
        if self.is_live() and seconds_left < self.time_left():
            self._when = self.loop.time() + seconds_left
            self._handle.cancel()
            self._handle = self.loop.call_at(self._when, self._come_due, context=contextvars.Context())

    def _stop(self) -> None:
        self._handle.cancel()
        if self.body.timers.get(self.id) is self:
            del self.body.timers[self.id]
        if self.is_due:
            self._execution.order.forget(self)
        if self._ticket is not None:
            ticket = self._ticket
            self._ticket = None
            self._execution.order.close(ticket)

    def overlaps_a_step(self) -> bool:
        return self.body.steps_begun > self._steps_before

    def yields_to_outcomes(self) -> bool:
        return self._bounds_steps and self.overlaps_a_step()

    def _come_due(self) -> None:
        self._execution.idle_tracker.activity(0)
        # A timeout always goes through the order, because the code under it may be about to call its first step.
        if self._bounds_steps or self.overlaps_a_step():
            self.is_due = True
            self._execution.order.fire_soon(self)
        else:
            self.fire()

    def fire(self) -> None:
        if not self.is_live():
            return
        order = self._execution.order
        self.has_fired = True
        self.fired_at = time.monotonic()
        self.fired_after = order.seen
        self._handed_before = order.handed
        self.body.newest_firing = max(self.body.newest_firing, self._sequence)
        self._stop()
        self._handle = self.loop.call_soon(self._run_callback, context=self._context)
        if not self.overlaps_a_step():
            self.mark_done()
            return
        order.blame(self)
        if self._bounds_steps:
            self.need_record()

    def is_the_latest_event(self) -> bool:
        """Returns whether no outcome has been delivered since this fired, and no other unrecorded timer has fired."""
        is_last_firing = next(reversed(self.body.firings), self) is self
        return is_last_firing and self._handed_before == self._execution.order.handed

    def need_record(self) -> None:
        if not self.is_recorded:
            self.body.firings[self] = None

    def note_recorded(self) -> None:
        self.is_recorded = True
        self.body.firings.pop(self, None)

    def mark_done(self) -> None:
        self.done.set(None)

    def _run_callback(self) -> None:
        owner: Any = getattr(self._callback, "__self__", None)
        if _is_cancel_scope(owner) and self.loop.time() < owner.deadline:
            # The scope's own callback would check the clock and set another timer.
            owner.deadline = self.loop.time()
        else:
            self._callback(*self._args)


def _is_cancel_scope(owner: object) -> bool:
    return type(owner).__name__ == "CancelScope" and type(owner).__module__.startswith("anyio.")


def _cancels_what_follows(callback: Callable[..., object]) -> bool:
    """Recognizes asyncio.timeout, the wait_for of Python 3.11, the cancel of the running task and anyio's scopes."""
    owner = getattr(callback, "__self__", None)
    if isinstance(owner, asyncio.Task):
        return owner is asyncio.current_task() and callback.__name__ == "cancel"
    is_wait_for = getattr(callback, "__name__", "") == "_release_waiter"
    return is_wait_for or isinstance(owner, asyncio.Timeout) or _is_cancel_scope(owner)


def _given_to_wait_for() -> object:
    """Returns what asyncio.wait_for is waiting for, if that is what is setting a timer."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") in _TIMER_MODULES:
        if frame.f_code is asyncio.tasks.wait_for.__code__:
            return frame.f_locals.get("fut")
        frame = frame.f_back
    return None


def _tasks_of(awaited: object) -> Iterator[asyncio.Task[Any]]:
    """Yields the tasks that are cancelled with a task or a gather."""
    if isinstance(awaited, asyncio.Task):
        yield awaited
    elif isinstance(awaited, asyncio.Future):
        for child in getattr(awaited, "_children", ()):
            yield from _tasks_of(child)


def enclosing(body: TimerScope) -> tuple[Timer, ...]:
    """Returns the live timeouts of one body that enclose the running code, outermost first."""
    timers = _enclosing.get()
    task = asyncio.current_task() if _adopted else None
    if task is not None and (adopted := _adopted.pop(task, None)) is not None:
        timers = (*timers, adopted)
        _enclosing.set(timers)
    return timers and tuple(timer for timer in timers if timer.body is body and timer.is_live())
