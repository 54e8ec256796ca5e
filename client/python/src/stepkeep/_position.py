"""Where in a workflow the running code is, and the IDs that its steps get there."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from stepkeep import _limit as limit
from stepkeep._drive import NEVER, Latch, Rule, Wait
from stepkeep._errors import Halt, Invalid, StepkeepError

if TYPE_CHECKING:
    from stepkeep._execution import Execution
    from stepkeep._shelf import Strand


class RaceLost(StepkeepError):
    """Stops a branch whose race is decided. Its steps are still replayed, since it may have ended first."""


class RaceOff(RaceLost):
    """The first branch to end was cut off, so the race has no record that would withdraw the others' waits."""


@dataclass(frozen=True)
class StepInfo:
    """The attempt that is running.

    `idempotency_key` is the same for every attempt of this step, and different for
    every other step. Pass it to the destination.
    """

    id: str
    attempt: int
    idempotency_key: str
    _cutoff: Wait = field(repr=False, compare=False)

    def time_left(self) -> float | None:
        """Returns the seconds until the attempt's timeout, or None if it has none."""
        return None if self._cutoff.until == NEVER else max(self._cutoff.until - time.monotonic(), 0)

    def check(self) -> None:
        """Raises if the body should stop. A blocking body cannot be cancelled, so a long one calls this."""
        for latch in self._cutoff.latches:
            if latch:
                raise Halt(latch.value)
        if self._cutoff.over():
            raise TimeoutError(f'step "{self.id}" ran out of time')


@dataclass(eq=False)
class Branch:
    """One function of a race."""

    # The sequence number of the latest outcome that it has used.
    last: int = 0
    # Whether one of its steps was left without an outcome.
    cut: bool = False


@dataclass(eq=False)
class Frame:
    """One run of the workflow function, a step's body, a map, a race's branch or a turn.

    Each counts names afresh, so a nested step has the same ID on every attempt of its parent.
    """

    execution: Execution
    step: StepInfo | None = None
    # The ID of that step, or of the map or race that this is part of.
    parent: str = ""
    # The frame that a map, a race or a loop was called in.
    outer: Frame | None = None
    branch: Branch | None = None
    reconciling: bool = False
    # Once a step in it has raised a halt, what the body returns is not its outcome.
    halted: bool = False
    # Whether it is a turn that has returned.
    returned: bool = False
    # How to abandon the steps that are held open in it, by ID.
    held: dict[str, Callable[[], Rule[None]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, int] = {}
        self._active: set[str] = set()
        self._over = False
        self._emptied: Latch[None] = Latch()

    def past_its_turn(self) -> bool:
        return self.returned or (self.outer is not None and self.outer.past_its_turn())

    def take(self, key: str, must_be_new: bool) -> str:
        """Returns the ID for this use of a name, which lasts until `release`."""
        with self._lock:
            count = self._counts.get(key, 0) + 1
            step_id = key if count == 1 else f"{key}#{count}"
            if self._over:
                raise Invalid(
                    f'step "{key}" began after its function had returned; wait for the tasks and threads that run steps'
                )
            if key in self._active:
                raise Invalid(
                    f'step "{key}" is already running, so a replay could not tell the two apart; '
                    "give each task or thread its own stepkeep.scope"
                )
            if count > 1 and must_be_new:
                raise Invalid(
                    f'guarded step "{key}" is used again with no input, so a replay could take one effect '
                    "for another; add input= or a stepkeep.scope"
                )
            limit.check_size("the step's ID", len(step_id.encode()), limit.STEP_ID)
            self._counts[key] = count
            self._active.add(key)
            return step_id

    def release(self, key: str) -> None:
        with self._lock:
            self._active.discard(key)
            if self._over and not self._active:
                self._emptied.set(None)

    async def close(self) -> None:
        """Refuses further steps, and waits for those under way."""
        with self._lock:
            self._over = True
            if not self._active:
                return
        for abandon in self.held.copy().values():
            await abandon()
        await Wait(self._emptied)


@dataclass(frozen=True)
class Position:
    frame: Frame
    # The start of the ID of a step here: empty, or ending in a slash.
    path: str = ""
    # When the innermost body runs out of time.
    deadline: float = NEVER
    # One for each race around it, which is set once that is decided.
    races: tuple[Latch[RaceLost], ...] = ()
    strand: Strand | None = None
    notes: tuple[str, ...] = ()

    def key(self, what: str, name: str) -> str:
        limit.check_id(f"the name of {what}", name, limit.STEP_ID)
        return self.path + name.replace("%", "%25").replace("/", "%2F").replace("#", "%23")

    def cutoff(self, *more: Latch[Any]) -> Wait:
        return Wait(*more, *self.races, until=self.deadline)


_position: contextvars.ContextVar[Position | None] = contextvars.ContextVar("stepkeep", default=None)


def current() -> Position | None:
    return _position.get()


def required(what: str) -> Position:
    position = current()
    if position is None:
        raise Invalid(
            f"{what} is outside any workflow; call it under Client.execute, "
            "and in a thread of your own through contextvars.copy_context().run"
        )
    return position


def context_at(position: Position | None) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(_position.set, position)
    return context


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Puts `name` and a slash before the IDs of the steps inside it.

    Give each task or thread that runs steps a scope of its own, named for its work.
    Scopes are never numbered: the same name gives the same scope.
    """
    position = required(f"scope {name!r}")
    token = _position.set(replace(position, path=position.key("a scope", name) + "/"))
    try:
        yield
    finally:
        _position.reset(token)


def current_step() -> StepInfo:
    """Describes the step whose body or reconcile function is running."""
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
