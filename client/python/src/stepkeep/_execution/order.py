"""Gives outcomes to the workflow's code one at a time, in the order of the log.

Code that observes which step ended first must see the same on every replay. So each open
step has a ticket, and an outcome is handed over only when no ticket has an earlier place.
In an event loop, the code that one outcome woke then runs until it blocks before the next
is handed over. Threads have no such point, so they get a short pause instead.

The workflow's own timers go through here too, so that each fires between two outcomes.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import enum
import heapq
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from stepkeep._execution.replay import Entry
from stepkeep._runtime.drive import Latch

# How long an outcome waits for an earlier one that the code has not asked for, and perhaps never will.
_UNASKED_PATIENCE = 2.0
# A loop that never goes idle, or that hides what it has ready, counts as idle after so many turns.
_MOST_TURNS = 100
_BLIND_TURNS = 20
_THREAD_PAUSE = 0.002
_MOST_THREAD_PAUSES = 8


class Phase(enum.Enum):
    # It does not yet know its place, which may be before any other.
    LOOKING = enum.auto()
    # It is in a call to the sidecar, or has an outcome to hand over.
    CALLING = enum.auto()
    # The user's code is running on its behalf.
    RUNNING = enum.auto()
    # It waits for the world or for other steps.
    WAITING = enum.auto()


class Firing(Protocol):
    """A timer, as far as the order is concerned."""

    loop: asyncio.AbstractEventLoop

    def has_met_a_step(self) -> bool: ...

    def yields_to_outcomes(self) -> bool:
        """Reports whether it is a bound on steps, and some have run under it."""

    def fire(self) -> None: ...

    def settle(self) -> None:
        """Is called once the code that it woke has blocked."""


@dataclass(eq=False, slots=True)
class Ticket:
    """An open step, or a recorded firing of a timer. Only Order changes it."""

    # The body, map, race or loop that it is in.
    parent: Ticket | None
    loop: asyncio.AbstractEventLoop | None
    step_id: str = ""
    phase: Phase = Phase.CALLING
    # The sequence number of its outcome, or 0 while that is not known.
    place: float = 0
    children: int = 0
    # It is here while the outcome is ready to be handed over, and is set when it may be.
    turn: Latch[None] | None = None
    # The outcome just before this one: on record, or as the sidecar named it.
    after_entry: Entry | None = None
    after_step: str = ""
    firing: Firing | None = None
    # Counts the times that it has left the phases LOOKING and CALLING.
    calls_ended: int = 0

    def follows_an_unasked_step(self) -> bool:
        if self.firing is not None and not self.firing.has_met_a_step():  # it is on record only because it did
            return True
        return self.after_entry is not None and not self.after_entry.taken


@dataclass
class _Due:
    """A timer whose time has come. It waits for the calls that were under way then, each with its count."""

    firing: Firing
    calls: list[tuple[Ticket, int]] = field(default_factory=list)


class Order:
    def __init__(
        self,
        replay_sequence: int,
        owns: Callable[[contextvars.Context], bool],
        later: Callable[[float, Callable[[], None]], None],
        sleep_left: Callable[[], float],
    ) -> None:
        """`owns` recognizes the workflow's callbacks, and `sleep_left` says how long its code will go on sleeping."""
        # The highest sequence number that the code has been given, and how many outcomes it has been given.
        self.seen = 0
        self.handed = 0
        # When a step was last opened or closed.
        self.changed = time.monotonic()
        # The timer whose firing the code is reacting to.
        self.cause: Firing | None = None

        self._replay_sequence = replay_sequence
        self._owns = owns
        self._later = later
        self._sleep_left = sleep_left
        self._lock = threading.RLock()
        self._open: set[Ticket] = set()
        self._by_id: dict[str, Ticket] = {}
        self._looking = 0
        # A heap by place. A ticket whose place has changed leaves a stale item behind.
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
        """Gives a ticket its step, and the place that the step has on record."""
        with self._lock:
            ticket.step_id = step_id
            self._by_id[step_id] = ticket
            if entry is not None:
                previous, entry.previous = entry.previous, None
                if previous is not None and previous.sequence > entry.begin_sequence:
                    ticket.after_entry = previous
            self._pause = None  # the thread that was last woken has come to its next step
            self.enter(ticket, Phase.CALLING, entry.sequence if entry else 0)

    def enter(self, ticket: Ticket, phase: Phase, place: float = 0) -> None:
        with self._lock:
            self._move(ticket, phase, place)
            self._advance()

    def _move(self, ticket: Ticket, phase: Phase, place: float) -> None:
        self._looking += (phase is Phase.LOOKING) - (ticket.phase is Phase.LOOKING)
        if phase is Phase.RUNNING or phase is Phase.WAITING:
            ticket.calls_ended += 1
        if place and place != ticket.place:
            self._head()  # which drops stale items
            heapq.heappush(self._placed, (place, next(self._serials), ticket))
        ticket.phase = phase
        ticket.place = place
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
            self.enter(ticket, Phase.WAITING)

    def request_turn(self, ticket: Ticket, sequence: int, after_step: str) -> Latch[None] | None:
        """Says that an outcome is ready. It returns the latch to wait for, or None if it may go at once."""
        with self._lock:
            self._move(ticket, Phase.CALLING, sequence)
            if self._released or not sequence:
                return None
            ticket.after_step = after_step
            turn: Latch[None] = Latch()
            ticket.turn = turn
            self._ready.add(ticket)
            if self._current is None and self._next() is ticket and self._is_idle(ticket.loop):
                self._current = ticket
                return None
            self._advance()
            return turn

    def hand_over(self, ticket: Ticket, sequence: int, *, may_pause: bool) -> None:
        """Ends a turn. With `may_pause`, a thread gets a moment to act before the next is woken."""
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
        pause = self._pause = object()

        def resume() -> None:
            with self._lock:
                if self._pause is pause:
                    self._pause = None
                    self._advance()

        self._later(_THREAD_PAUSE, resume)

    def replay_firing(self, firing: Firing, entry: Entry) -> Ticket:
        """Has a timer fire right after the outcome that it followed on record."""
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
        """Has a timer fire. A timeout lets the outcomes that are on record, or on their way there, go first."""
        with self._lock:
            if self._released:
                firing.fire()
                return
            due = self._due[firing] = _Due(firing)
            if firing.yields_to_outcomes():
                due.calls = [(ticket, ticket.calls_ended) for ticket in self._open if ticket.phase is Phase.CALLING]
            self._advance()

    def forget(self, firing: Firing) -> None:
        with self._lock:
            self._due.pop(firing, None)

    def blame(self, firing: Firing) -> None:
        """Makes a timer the cause of what the code does from now until it blocks."""
        with self._lock:
            if self.cause is not None and self.cause is not firing:
                self.cause.settle()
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
        """Reports whether another step has a call in flight, or a body that is running and is in no step itself."""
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
        """Bounds the wait for an outcome that the code has not asked for."""
        if self._held is ticket:
            return
        self._held = ticket

        def give_up() -> None:
            with self._lock:
                if ticket.place and ticket.follows_an_unasked_step():
                    self._waits_for_unasked = False
                    self._advance()

        self._later(_UNASKED_PATIENCE + self._sleep_left(), give_up)

    def _advance(self) -> None:
        if self._current is not None or self._released or not (self._ready or self._due):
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

    def _is_idle(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        if loop is None:
            return True
        # An eager task runs inside the code that creates it, which has not blocked yet.
        return loop.get_task_factory() is None and loop not in self._polled and not self._has_work(loop)

    def _has_work(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Reports whether a loop may have some of the workflow's code ready to run. asyncio has no API for this."""
        try:
            ready = loop._ready  # type: ignore[attr-defined]
            return bool(ready) and any(self._owns(handle._context) for handle in ready)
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
                cause, self.cause = self.cause, None
                cause.settle()
            upcoming = self._next() if self._current is None and not self._released else None
            if upcoming is not None and (upcoming.firing if isinstance(upcoming, _Due) else upcoming).loop is loop:
                self._grant(upcoming)
            self._advance()
