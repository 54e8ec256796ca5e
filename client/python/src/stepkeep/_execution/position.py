"""Where in a workflow the running code is."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepkeep import _limit as limit
from stepkeep._errors import Halt, Invalid, StepkeepError
from stepkeep._execution.execution import Execution
from stepkeep._execution.idle import Task
from stepkeep._execution.names import Names
from stepkeep._execution.order import Ticket
from stepkeep._execution.replay import Entry
from stepkeep._execution.timers import TimerScope
from stepkeep._runtime.drive import NEVER, Latch, Operation, Wait


class RaceLost(StepkeepError):
    """Stops a branch whose race is decided. Its recorded steps are still replayed, since it may have finished first."""


class RaceOff(RaceLost):
    """The first branch to end was cut off. The race then has no record, so each branch withdraws its own waits."""


@dataclass(frozen=True)
class StepInfo:
    """Describes the running attempt of a step. Get it from `current_step`.

    `idempotency_key` is the same for every attempt of this step, and different for every other step. Pass it to the
    service that the step calls.
    """

    id: str
    attempt: int
    idempotency_key: str
    _cutoff: Wait = field(repr=False, compare=False)

    def time_left(self) -> float | None:
        """Returns the seconds until the attempt's timeout, or None if it has none."""
        return None if self._cutoff.until == NEVER else max(self._cutoff.until - time.monotonic(), 0)

    def check(self) -> None:
        """Raises if the body should stop.

        A blocking body cannot be cancelled, so a long one should call this regularly.
        """
        for latch in self._cutoff.latches:
            if latch:
                raise Halt(latch.value)
        if self._cutoff.over():
            raise TimeoutError(f'step "{self.id}" ran out of time')


@dataclass(eq=False)
class Branch:
    """One function of a race."""

    # The sequence number of the latest outcome that the branch has received.
    last: int = 0
    # Whether one of its steps was left without an outcome.
    cut: bool = False


@dataclass(eq=False)
class Body(TimerScope):
    """One run of the workflow function or of a step's body, with the maps, races and loops in it."""

    # The step whose body it is, and the body that called that step.
    step: StepInfo | None = None
    outer: Body | None = None
    # Whether the SDK has cancelled the body. The steps that this cuts off are not recorded as cut off by the workflow.
    is_stopping: bool = False
    # The nested steps that this body ran, for its next attempt to match. It is empty for the workflow function.
    made: list[Entry] = field(default_factory=list)

    def is_inside_a_stop(self) -> bool:
        return self.is_stopping or (self.outer is not None and self.outer.is_inside_a_stop())


@dataclass(eq=False)
class Frame:
    """One run of the workflow function, a step's body, a map, a race's branch or a turn.

    Each frame numbers step names from 1, so a nested step has the same ID on every attempt of its parent.
    """

    execution: Execution
    body: Body
    # The ID of the enclosing step, map or race.
    parent: str = ""
    # The ticket of that step, or of the loop if this frame is a turn.
    ticket: Ticket | None = None
    # The frame that a map, a race or a loop was called in.
    outer: Frame | None = None
    branch: Branch | None = None
    in_map: bool = False
    reconciling: bool = False
    # Whether a step in the frame has raised a halt. If so, what the body returns is not its outcome.
    halted: bool = False
    # Whether it is a turn that has returned.
    returned: bool = False
    # For each step that is held open in the frame, by ID, a function that abandons it.
    held: dict[str, Callable[[], Operation[None]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.names = Names()
        self.is_over = False
        self._lock = threading.Lock()
        self._open_steps = 0
        self._timer_counts: dict[str, int] = {}
        # This exists once the frame is over, if it then had steps under way.
        self._emptied: Latch[None] | None = None

    @property
    def step(self) -> StepInfo | None:
        return self.body.step

    def past_its_turn(self) -> bool:
        return self.returned or (self.outer is not None and self.outer.past_its_turn())

    def count_timer(self, key: str) -> int:
        with self._lock:
            count = self._timer_counts.get(key, 0) + 1
            self._timer_counts[key] = count
            return count

    def admit(self, key: str) -> None:
        """Counts a step as in progress until `release` is called."""
        with self._lock:
            if self.is_over:
                raise Invalid(
                    f'step "{key}" began after its function had returned; wait for the tasks and threads that run steps'
                )
            self._open_steps += 1
            self.body.steps_begun += 1
            self.body.steps_open += 1

    def release(self) -> None:
        with self._lock:
            self._open_steps -= 1
            self.body.steps_open -= 1
            if self._emptied is not None and not self._open_steps:
                self._emptied.set(None)

    def seal(self) -> Latch[None] | None:
        """Refuses further steps. If some are under way, returns a latch that is set when they have all ended."""
        with self._lock:
            self.is_over = True
            if not self._open_steps:
                return None
            if self._emptied is None:
                self._emptied = Latch()
            return self._emptied

    async def close(self) -> None:
        """Refuses further steps, and waits for those under way."""
        emptied = self.seal()
        if emptied is None:
            return
        for abandon in self.held.copy().values():
            await abandon()
        await Wait(emptied)


class Position(NamedTuple):
    """Where some code is in a workflow. It travels with the code in a context variable."""

    frame: Frame
    # The prefix of the IDs of steps here. It is empty, or ends in a slash.
    path: str = ""
    # When the innermost body runs out of time.
    deadline: float = NEVER
    # One latch for each enclosing race, which is set once that race is decided.
    races: tuple[Latch[RaceLost], ...] = ()
    task: Task | None = None
    notes: tuple[str, ...] = ()
    # The thread that entered the frame or the scope.
    thread: int = 0

    def key(self, what: str, name: str) -> str:
        # Anything but a str may be unhashable.
        escape = _cached_escape if type(name) is str else _escape
        return self.path + escape(what, name)

    def in_this_thread(self) -> Position:
        thread = threading.get_ident()
        return self if self.thread == thread else self._replace(thread=thread)

    def cutoff(self, *more: Latch[Any]) -> Wait:
        return Wait(*more, *self.races, until=self.deadline)

    def is_cut_off(self) -> bool:
        """Returns whether an enclosing race is decided, or an enclosing body is out of time."""
        return any(self.races) or (self.deadline != NEVER and time.monotonic() >= self.deadline)


def _escape(what: str, name: str) -> str:
    """Checks a name, and returns it as a part of an ID."""
    limit.check_id(f"the name of {what}", name, limit.STEP_ID)
    return name.replace("%", "%25").replace("/", "%2F").replace("#", "%23")


_cached_escape = functools.lru_cache(maxsize=256)(_escape)

_position: contextvars.ContextVar[Position | None] = contextvars.ContextVar("stepkeep", default=None)
# The execution of that position. It has a variable of its own so that `is_any_inside` can be quick.
_execution: contextvars.ContextVar[Execution | None] = contextvars.ContextVar("stepkeep_execution")


def current() -> Position | None:
    return _position.get()


def position_in(context: contextvars.Context) -> Position | None:
    return context.get(_position)


def is_any_inside(execution: Execution, contexts: Iterable[contextvars.Context]) -> bool:
    """Returns whether any of the contexts is that of an execution's code.

    Each outcome asks this about every ready callback of its loop, so the search runs no Python code.
    """
    return execution in map(contextvars.Context.get, contexts, itertools.repeat(_execution))


def required(what: str) -> Position:
    position = _position.get()
    if position is None:
        raise Invalid(
            f"{what} is outside any workflow; call it under Client.execute, "
            "and in a thread of your own through contextvars.copy_context().run"
        )
    return position


def context_at(position: Position | None) -> contextvars.Context:
    """Returns the context for code that this thread is about to call."""
    context = contextvars.copy_context()
    context.run(_position.set, position and position.in_this_thread())
    execution = position.frame.execution if position else None
    if context.get(_execution) is not execution:
        context.run(_execution.set, execution)
    return context


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """A context manager that prefixes the IDs of the steps inside it with `name` and a slash.

    Give each task or thread its own scope if they run steps with the same name and no arguments or input to tell them
    apart. Scopes are not numbered: the same name always gives the same scope.
    """
    position = required(f"scope {name!r}")
    path = position.key("a scope", name) + "/"
    token = _position.set(position._replace(path=path, thread=threading.get_ident()))
    try:
        yield
    finally:
        _position.reset(token)


def current_step() -> StepInfo:
    """Returns the step whose body or `reconcile` function is running. Raises `Invalid` outside a step."""
    step = required("current_step").frame.step
    if step is None:
        raise Invalid("current_step is outside any step; call it in a step's body")
    return step


def workflow_id() -> str:
    """Returns the ID of the workflow that is running."""
    return required("workflow_id").frame.execution.id


def started_version() -> str:
    """Returns the version of the code that first ran the workflow, for upgraded code to branch on."""
    return required("started_version").frame.execution.started_version
