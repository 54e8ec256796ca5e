"""Delivers outcomes to the workflow's code one at a time, in the order of the log.

Code that observes which step ended first must see the same order on every replay. So each open step has a ticket. A
ticket's place is the sequence number of its outcome, and an outcome is delivered only when no ticket has an earlier
place.

On an event loop, the code that one outcome woke runs until it blocks before the next outcome is delivered. There is no
way to tell when a thread blocks, so threads get a short pause instead.

The workflow's own timers are ordered here too, so that each fires between two outcomes.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import enum
import heapq
import itertools
import operator
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from stepkeep._execution.replay import Entry
from stepkeep._runtime.drive import Latch

# How long an outcome waits for an earlier one that the code has not asked for, and perhaps never will.
_UNASKED_TIMEOUT = 2.0
# A loop that never goes idle, or that hides its ready callbacks, counts as idle after this many iterations.
_MOST_TURNS = 100
_BLIND_TURNS = 20
_THREAD_PAUSE = 0.002
_MOST_THREAD_PAUSES = 8

_context_of = operator.attrgetter("_context")


class Phase(enum.Enum):
    # The step does not know its place yet, and that place may be before every other.
    LOOKING = enum.auto()
    # The step is calling the sidecar, or has an outcome to deliver.
    CALLING = enum.auto()
    # The user's code is running on the step's behalf.
    RUNNING = enum.auto()
    # The step is waiting for something external, or for other steps.
    WAITING = enum.auto()


class Firing(Protocol):
    """The parts of a timer that the order uses."""

    loop: asyncio.AbstractEventLoop

    def overlaps_a_step(self) -> bool: ...

    def yields_to_outcomes(self) -> bool:
        """Returns whether the timer is a time limit on steps, and at least one step has run under it."""

    def fire(self) -> None: ...

    def mark_done(self) -> None:
        """Is called after the code that the timer woke has blocked."""


@dataclass(eq=False, slots=True)
class Ticket:
    """An open step, or a recorded firing of a timer. Only Order changes it."""

    # The ticket of the enclosing body, map, race or loop.
    parent: Ticket | None
    loop: asyncio.AbstractEventLoop | None
    step_id: str = ""
    phase: Phase = Phase.CALLING
    # The sequence number of its outcome, or 0 while that is not known.
    place: float = 0
    children: int = 0
    # This latch exists while the outcome is ready to be delivered, and is set when its turn comes.
    turn: Latch[None] | None = None
    # The outcome just before this one: its recorded entry, or the step ID that the sidecar gave.
    after_entry: Entry | None = None
    after_step: str = ""
    firing: Firing | None = None
    # How many times the ticket has entered the phase RUNNING or WAITING.
    calls_ended: int = 0

    def follows_an_unasked_step(self) -> bool:
        # A firing is recorded only if it overlapped a step, so that step has yet to be called.
        if self.firing is not None and not self.firing.overlaps_a_step():
            return True
        return self.after_entry is not None and not self.after_entry.taken


@dataclass
class _Due:
    """A timer that is due. It waits for the sidecar calls that were in flight, each listed with its `calls_ended`."""

    firing: Firing
    calls: list[tuple[Ticket, int]] = field(default_factory=list)


class Order:
    """Decides which outcome or timer of one execution goes next. Any thread may call it."""

    def __init__(
        self,
        replay_sequence: int,
        owns_any: Callable[[Iterable[contextvars.Context]], bool],
        later: Callable[[float, Callable[[], None]], None],
        sleep_left: Callable[[], float],
    ) -> None:
        """`owns_any` recognizes the workflow's callbacks, and `sleep_left` says how long its code will sleep."""
        # The highest sequence number that has been delivered to the code, and the number of outcomes delivered.
        self.seen = 0
        self.handed = 0
        # When a step was last opened or closed.
        self.changed = time.monotonic()
        # The timer whose firing the code is reacting to.
        self.cause: Firing | None = None

        self._replay_sequence = replay_sequence
        self._owns_any = owns_any
        self._later = later
        self._sleep_left = sleep_left
        self._lock = threading.RLock()
        self._open: set[Ticket] = set()
        self._by_id: dict[str, Ticket] = {}
        self._looking = 0
        # A heap of tickets by place. A ticket whose place changes leaves a stale item behind.
        self._placed: list[tuple[float, int, Ticket]] = []
        self._ready: set[Ticket] = set()
        self._serials = itertools.count()
        self._due: dict[Firing, _Due] = {}
        # The ticket that has been given its turn, and has not used it yet.
        self._current: Ticket | None = None
        self._polled: set[asyncio.AbstractEventLoop] = set()
        self._held: Ticket | None = None
        self._waits_for_unasked = True
        self._pause: object | None = None
        self._pauses = 0
        self._released = False

    def open(self, parent: Ticket | None, loop: asyncio.AbstractEventLoop | None) -> Ticket:
        ticket = Ticket(parent, loop)
        with self._lock:
            self._open.add(ticket)
            if parent is not None:
                parent.children += 1
            self.changed = time.monotonic()
        return ticket

    def identify(self, ticket: Ticket, step_id: str, entry: Entry | None) -> None:
        """Assigns a ticket its step ID and its recorded place."""
        with self._lock:
            ticket.step_id = step_id
            self._by_id[step_id] = ticket
            if entry is not None:
                previous = entry.previous
                entry.previous = None
                if previous is not None and previous.sequence > entry.begin_sequence:
                    ticket.after_entry = previous
            self._pause = None  # the thread that was last woken has come to its next step
            self._move(ticket, Phase.CALLING, entry.sequence if entry else 0)
            self._advance()

    def enter(self, ticket: Ticket, phase: Phase, place: float = 0) -> None:
        with self._lock:
            self._move(ticket, phase, place)
            self._advance()

    def _move(self, ticket: Ticket, phase: Phase, place: float) -> None:
        if ticket.phase is Phase.LOOKING:
            self._looking -= 1
        if phase is Phase.LOOKING:
            self._looking += 1
        elif phase is not Phase.CALLING:
            ticket.calls_ended += 1
        if place and place != ticket.place:
            self._head()  # which drops stale items
            heapq.heappush(self._placed, (place, next(self._serials), ticket))
        ticket.phase = phase
        ticket.place = place
        if ticket.turn is not None:
            ticket.turn = None
            self._ready.discard(ticket)
        if self._current is ticket:
            self._current = None

    def close(self, ticket: Ticket) -> None:
        with self._lock:
            if ticket in self._open:
                self._open.remove(ticket)
                if ticket.parent is not None:
                    ticket.parent.children -= 1
                self.changed = time.monotonic()
            if self._by_id.get(ticket.step_id) is ticket:
                del self._by_id[ticket.step_id]
            self._move(ticket, Phase.WAITING, 0)
            self._advance()

    def request_turn(self, ticket: Ticket, sequence: int, after_step: str) -> Latch[None] | None:
        """Announces that an outcome is ready. Returns a latch to wait for, or None if it may be delivered at once."""
        with self._lock:
            self._move(ticket, Phase.CALLING, sequence)
            if self._released or not sequence:
                return None
            ticket.after_step = after_step
            turn: Latch[None] = Latch()
            ticket.turn = turn
            self._ready.add(ticket)
            if self._current is None and self._next() is ticket and self.is_idle(ticket.loop):
                self._current = ticket
                return None
            self._advance()
            return turn

    def hand_over(self, ticket: Ticket, sequence: int, *, may_pause: bool) -> None:
        """Ends a ticket's turn. With `may_pause`, its thread gets a moment to act before the next is woken."""
        with self._lock:
            self.seen = max(self.seen, sequence)
            self.handed += 1
            self._by_id.pop(ticket.step_id, None)
            self._move(ticket, Phase.RUNNING, 0)
            if ticket.loop is None:
                self._pace(may_pause)
            self._advance()

    def _pace(self, may_pause: bool) -> None:
        self._pauses = self._pauses + 1 if self._head() is not None else 0
        if not may_pause or not 0 < self._pauses <= _MOST_THREAD_PAUSES:
            return
        pause = object()
        self._pause = pause

        def resume() -> None:
            with self._lock:
                if self._pause is pause:
                    self._pause = None
                    self._advance()

        self._later(_THREAD_PAUSE, resume)

    def replay_firing(self, firing: Firing, entry: Entry) -> Ticket:
        """Schedules a timer to fire right after the outcome that it followed in the record."""
        ticket = Ticket(None, firing.loop, firing=firing)
        if entry.previous is not None and entry.previous.sequence <= entry.seen_sequence:
            ticket.after_entry = entry.previous
        with self._lock:
            # The fraction orders the timers that fired between the same two outcomes.
            self._move(ticket, Phase.CALLING, entry.seen_sequence + 1 - 1 / (entry.sequence + 1))
            ticket.turn = Latch()
            self._ready.add(ticket)
            self._advance()
        return ticket

    def fire_soon(self, firing: Firing) -> None:
        """Schedules a timer to fire. A timeout first lets through the outcomes that are recorded or being recorded."""
        with self._lock:
            if self._released:
                firing.fire()
                return
            due = _Due(firing)
            self._due[firing] = due
            if firing.yields_to_outcomes():
                due.calls = [(ticket, ticket.calls_ended) for ticket in self._open if ticket.phase is Phase.CALLING]
            self._advance()

    def forget(self, firing: Firing) -> None:
        with self._lock:
            self._due.pop(firing, None)

    def blame(self, firing: Firing) -> None:
        """Treats a timer as the cause of whatever the code does from now until it blocks."""
        with self._lock:
            if self.cause is not None and self.cause is not firing:
                self.cause.mark_done()
            self.cause = firing
            self._start_polling(firing.loop)

    def release(self) -> None:
        """Stops ordering anything, since the execution has halted or ended."""
        with self._lock:
            self._released = True
            for ticket in self._ready:
                if ticket.turn is not None:
                    ticket.turn.set(None)
            for firing in self._due:
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    firing.loop.call_soon_threadsafe(firing.fire, context=contextvars.Context())
            self._due.clear()

    def others_are_active(self, ticket: Ticket | None) -> bool:
        """Returns whether another step has a call in flight, or a running body that is not itself waiting in a step."""
        with self._lock:
            return any(
                other is not ticket
                and other.phase is not Phase.WAITING
                and not (other.phase is Phase.RUNNING and other.children)
                for other in self._open
            )

    def is_polling(self) -> bool:
        return bool(self._polled or self._due)

    def _head(self) -> Ticket | None:
        placed = self._placed
        while placed and placed[0][2].place != placed[0][0]:
            heapq.heappop(placed)
        return placed[0][2] if placed else None

    def _next(self) -> Ticket | _Due | None:
        """Returns what may go next, once its loop is idle."""
        head = self._head()
        for due in self._due.values():
            if self._may_fire(due, head):
                return due
        if head is None or head.turn is None or self._looking or self._pause is not None:
            return None
        earlier = self._by_id.get(head.after_step)
        if earlier is not None and not earlier.place and earlier.phase is not Phase.RUNNING:
            return None
        if self._waits_for_unasked and head.follows_an_unasked_step():
            self._hold(head)
            return None
        return head

    def _may_fire(self, due: _Due, head: Ticket | None) -> bool:
        if not due.firing.yields_to_outcomes():
            return True
        if self._looking or (head is not None and head.place <= self._replay_sequence):
            return False
        while due.calls and due.calls[-1][0].calls_ended != due.calls[-1][1]:
            due.calls.pop()
        return not due.calls

    def _hold(self, ticket: Ticket) -> None:
        """Limits how long a ticket waits for an earlier outcome that the code has not asked for."""
        if self._held is ticket:
            return
        self._held = ticket

        def give_up() -> None:
            with self._lock:
                if ticket.place and ticket.follows_an_unasked_step():
                    self._waits_for_unasked = False
                    self._advance()

        self._later(_UNASKED_TIMEOUT + self._sleep_left(), give_up)

    def _advance(self) -> None:
        if not (self._ready or self._due) or self._current is not None or self._released:
            return
        upcoming = self._next()
        if isinstance(upcoming, _Due):
            self._start_polling(upcoming.firing.loop)
        elif upcoming is not None and upcoming.loop is not None:
            self._start_polling(upcoming.loop)
        elif upcoming is not None:
            self._grant(upcoming)

    def _grant(self, upcoming: Ticket | _Due) -> None:
        if isinstance(upcoming, _Due):
            del self._due[upcoming.firing]
            upcoming.firing.fire()
        elif upcoming.firing is not None:
            self._move(upcoming, Phase.WAITING, 0)
            upcoming.firing.fire()
        elif upcoming.turn is not None:
            self._current = upcoming
            upcoming.turn.set(None)

    def is_idle(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        """Returns whether a loop surely has none of the workflow's code ready to run, apart from the caller."""
        if loop is None:
            return True
        # An eager task runs inside the code that creates it, which has not blocked yet.
        return loop.get_task_factory() is None and loop not in self._polled and not self._has_work(loop)

    def _has_work(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Returns whether a loop may have some of the workflow's code ready to run. asyncio has no API for this."""
        try:
            ready = loop._ready  # type: ignore[attr-defined]
            return bool(ready) and self._owns_any(map(_context_of, ready))
        except (AttributeError, RuntimeError):  # it is another kind of loop, or a thread has just added to it
            return True

    def _start_polling(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop not in self._polled:
            turns = _MOST_TURNS if hasattr(loop, "_ready") else _BLIND_TURNS
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._poll, loop, turns, context=contextvars.Context())
                self._polled.add(loop)

    def _poll(self, loop: asyncio.AbstractEventLoop, turns_left: int) -> None:
        if turns_left and self._has_work(loop):
            loop.call_soon(self._poll, loop, turns_left - 1)
            return
        with self._lock:
            self._polled.discard(loop)
            if self.cause is not None and self.cause.loop is loop:
                cause = self.cause
                self.cause = None
                cause.mark_done()
            upcoming = self._next() if self._current is None and not self._released else None
            if upcoming is not None and (upcoming.firing if isinstance(upcoming, _Due) else upcoming).loop is loop:
                self._grant(upcoming)
            self._advance()
