"""An execution is one run of a workflow function under one lease."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import shlex
import time
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import (
    Canceled,
    Closed,
    Interrupted,
    LeaseLost,
    Parked,
    ParkedMismatch,
    Rewound,
    StepError,
    StepkeepError,
)
from stepkeep._execution.idle import IdleTracker
from stepkeep._execution.order import Order, Ticket
from stepkeep._execution.permits import Permits, permit_of
from stepkeep._execution.progress import Reporter
from stepkeep._execution.recheck import Recheck
from stepkeep._execution.replay import Replay
from stepkeep._execution.timers import TimerScope
from stepkeep._failure import (
    recorded_error,
)
from stepkeep._runtime.drive import (
    Latch,
    Operation,
    Wait,
    is_runner_interrupted,
    pause,
)
from stepkeep._transport.connection import Connection

T = TypeVar("T")

# Catching up ends after this many seconds with no activity, or after the longest time.
_QUIET = 1.0
_LONGEST_CATCH_UP = 60.0
_CATCH_UP_POLL = 0.005
# Once one call's arguments have differed from its record, many more may differ, and each would wait in vain.
_SHORT_QUIET = 0.02

# After these errors, the execution no longer owns the workflow.
FENCES = (LeaseLost, Canceled, Closed, Rewound, Interrupted)


class Caller(Protocol):
    """The parts of a step that work done on its behalf needs, such as a check of directories."""

    execution: Execution

    def check(self) -> None: ...
    async def cancellable(self, operation: Operation[T], /) -> T: ...


class Execution:
    """The state that all the steps of one run share. `Runner` adds the calling and closing of the workflow."""

    def __init__(
        self,
        connection: Connection,
        workflow_id: str,
        opened: pb.OpenWorkflowResponse,
        asked: float,
        idle_tracker: IdleTracker,
        root_timers: TimerScope,
        owns_any: Callable[[Iterable[contextvars.Context]], bool],
    ) -> None:
        """`asked` is when the open was sent, by time.monotonic.

        `root_timers` are those of the workflow function. `owns_any` recognizes the contexts of this run's code.
        """
        self.connection = connection
        self.id = workflow_id
        self.lease = opened.lease
        self.started_version = opened.started_version
        self.resumed = opened.recorded_steps > 0
        self.idle_tracker = idle_tracker
        self._root_timers = root_timers
        # The event loop that calls the workflow's function, if one does.
        self.loop: asyncio.AbstractEventLoop | None = None

        # Once the execution is halted, no step begins and waits end. Running bodies continue, so that they can be
        # recorded.
        self.halted: Latch[StepkeepError] = Latch()
        # Once it is fenced, running bodies are cancelled as well.
        self.fenced: Latch[StepkeepError] = Latch()
        # Once it is interrupted, the caller wants to leave, so nothing waits longer than a grace period.
        self.interrupted: Latch[BaseException] = Latch()
        self.returned: Latch[None] = Latch()
        self.released: Latch[None] = Latch()

        # Serial numbers for calls, which let the sidecar recognize a call that arrives late.
        self.serials = itertools.count(1)
        # Every call about a step goes through this, and so does the call that ends the execution.
        self.permits = Permits(connection, permit_of(opened, asked), self.released)
        self.replay = Replay(connection, self.lease, opened.replay_sequence)
        self.order = Order(opened.replay_sequence, owns_any, self._later, self._sleep_left)
        self.halted.wakers.add(self.order.release)
        self.released.wakers.add(self.order.release)
        self.progress = Reporter(connection, self.lease, self.serials, self.released, live=not self.resumed)
        # The rewinds that the code has asked for. A rewind is carried out only if its halt was the first.
        self.rewinds: dict[StepkeepError, pb.RewindRequest] = {}
        self.restores: set[object] = set()
        self.recheck: Recheck[Caller] = Recheck()
        # The waits under way outside any body, each with a test of whether its loop turn has returned.
        self.waits: dict[Latch[None], Callable[[], bool]] = {}
        # One latch for each guarded step in progress, which is set when the step ends.
        self.guarded_steps: set[Latch[None]] = set()

        # The latest consecutive cut-offs that were delivered, and how many outcomes had been delivered by the last one.
        self._cut_offs: list[StepError] = []
        self._cut_offs_end = 0
        self._names_quiet = _QUIET
        self._release_request = pb.CloseWorkflowRequest(lease=self.lease)
        self._caller_cancelled: Callable[[], bool] = lambda: False

    def halt(self, reason: StepkeepError) -> StepkeepError:
        """Halts the execution, and returns the reason. The first reason is kept."""
        self.halted.set(reason)
        if isinstance(reason, FENCES):
            self.fenced.set(reason)
        return self.halted.value

    def interrupt(self, interruption: BaseException) -> bool:
        self.interrupted.set(interruption)
        self.halt(Interrupted(f'workflow "{self.id}" was interrupted by {type(interruption).__name__}'))
        return True

    def note(self, interruption: BaseException) -> None:
        """Interrupts the execution, unless the workflow's own code has merely cancelled one of its calls."""
        if not isinstance(interruption, asyncio.CancelledError) or self._caller_cancelled():
            self.interrupt(interruption)
        elif self.loop is None and is_runner_interrupted():  # a blocking workflow has called asyncio.run
            self.interrupt(KeyboardInterrupt())

    def mismatch(self, step_id: str, why: Exception) -> StepkeepError:
        """Returns the halt for a record that the code cannot use."""
        if self._release_request.WhichOneof("outcome") is None:
            self._release_request.mismatch.MergeFrom(
                pb.Mismatch(step_id=step_id, message=limit.clip(str(why), limit.NOTE))
            )
        if not step_id:
            return ParkedMismatch(f'the input of workflow "{self.id}" does not fit its code: {why}')
        return ParkedMismatch(
            f'step "{step_id}" of workflow "{self.id}" does not match its record: {why}; run the code that recorded it'
        )

    def halt_as_ambiguous(self, step_id: str, message: str, reason: StepkeepError) -> StepkeepError:
        """Halts because two calls cannot be told apart. Returns the reason of the first halt."""
        if not self.halted and self._release_request.WhichOneof("outcome") is None:
            mismatch = pb.Mismatch(step_id=step_id, message=limit.clip(message, limit.NOTE), ambiguous=True)
            self._release_request.mismatch.MergeFrom(mismatch)
        return self.halt(reason)

    def note_cut_off(self, step_id: str, error: pb.Error) -> None:
        """Remembers a step that was cut off outside any body, since the exception for it does not name the step."""
        if self._cut_offs_end != self.order.handed - 1:
            self._cut_offs.clear()
        self._cut_offs_end = self.order.handed
        self._cut_offs.append(recorded_error(step_id, error))

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        async def wait_and_act() -> None:
            await pause(seconds)
            action()

        self.connection.background(wait_and_act, self.released)

    def _sleep_left(self) -> float:
        """Returns how long the workflow's code will stay in asyncio.sleep, which a replay does not skip."""
        lengths = [timer.time_left() for timer in self._root_timers.timers.copy().values() if timer.is_sleep]
        return max((length for length in lengths if length < _LONGEST_CATCH_UP), default=0)

    async def catch_up(self, is_done: Callable[[], bool], ticket: Ticket | None, *, on_names: bool = False) -> None:
        """Waits for parallel branches to reach their recorded steps, until `is_done` or until nothing is active."""
        quiet = self._names_quiet if on_names else _QUIET
        quiet_since = time.monotonic()
        deadline = quiet_since + _LONGEST_CATCH_UP
        while not is_done() and not self.halted:
            now = time.monotonic()
            if self.order.others_are_active(ticket) or self._sleep_left():
                quiet_since = now
            if now >= min(max(quiet_since, self.order.changed) + quiet, deadline):
                if on_names:
                    self._names_quiet = _SHORT_QUIET
                return
            await pause(_CATCH_UP_POLL, self.halted)

    async def guarded_steps_ended(self) -> None:
        while pending := self.guarded_steps.copy():
            await Wait(pending.pop())

    def fault(self, message: str, missing_at: int = 0) -> StepkeepError:
        """Returns the halt for a faulty environment. `missing_at` is a checkpoint that could restore it."""
        if self._release_request.WhichOneof("outcome") is None:
            fault = pb.EnvironmentFault(checkpoint=missing_at, message=limit.clip(message, limit.NOTE))
            self._release_request.environment_fault.MergeFrom(fault)
        argument = ("-- " if self.id.startswith("-") else "") + shlex.quote(self.id)
        advice = "fix the cause, then"
        if missing_at:
            advice = f"bring it back with: stepkeep rewind {argument} {missing_at}; or go on as things are with"
        return Parked(f'workflow "{self.id}" is parked: {message}; {advice}: stepkeep resume {argument}')
