"""The state of one open step, and the ways to wait and to stop that every part of this package shares."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from stepkeep import _pb as pb
from stepkeep._errors import Draining, Halt, Invalid, Restoring, StepkeepError
from stepkeep._execution import loop_hooks
from stepkeep._execution.callsite import take_stack
from stepkeep._execution.names import Ambiguous
from stepkeep._execution.order import Phase, Ticket
from stepkeep._execution.position import Frame, Position, RaceLost, RaceOff
from stepkeep._execution.replay import Entry
from stepkeep._execution.spec import Spec
from stepkeep._execution.timers import Timer, enclosing
from stepkeep._failure import Outcome, recorded_error, traced
from stepkeep._runtime.cutoff import CutOff, shielded, waiting, within
from stepkeep._runtime.drive import Latch, Operation, Wait, pause
from stepkeep._steps.gather import Gathering, gathering_of
from stepkeep._transport.connection import RESEND_DELAY
from stepkeep._values.value import Codec, Unfit, Value

T = TypeVar("T")

# How long a step waits for another task to reach the checkpoint that must be restored first.
_RESTORE_TIMEOUT = 10.0


class Abandoned(asyncio.CancelledError):
    """Leaves a step without an outcome. Unlike a cancellation by the workflow's code, it is not recorded."""


class StepContext:
    """One open step. `Step` adds the search for its outcome."""

    # `identify` and the step's naming fill these in.
    id = ""
    entry: Entry | None = None
    claims_first = False
    # Whether the code had reached every step of the replay table when it made this call.
    is_past_replay = False

    # If true, the step only asks for a recorded outcome, and begins nothing.
    peek = False
    # If true, the step continues although its call has been cut off.
    outlasting = False
    # What interrupted the caller. It is raised once the sidecar knows the state of the step.
    interruption: BaseException | None = None
    # The timer that caused the interruption, if any, and how many seconds into the call it came.
    cause: Timer | None = None
    cancelled_after = 0.0
    # Whether the interruption may have been a timeout. A timeout with no time left cancels without setting a timer.
    may_have_timed_out = False
    # The cut-off that is being recorded.
    cut_off_error: pb.Error | None = None
    # The step whose outcome came just before its own, if the code had not seen that.
    previous_step_id = ""
    _gathering: Gathering | None = None

    def __init__(
        self, position: Position, spec: Spec, task: asyncio.Task[Any] | None, owner: StepContext | None = None
    ) -> None:
        self.position = position
        self.frame = position.frame
        self.execution = position.frame.execution
        self.order = self.execution.order
        self.spec = spec
        # This is None in the blocking API.
        self.asyncio_task = task
        self.stack = take_stack() if spec.is_effect else []
        self.opened = time.monotonic()
        # `answered` is set after the step's first verdict, and `ended` when the step is closed.
        self.answered: Latch[None] = Latch()
        self.ended: Latch[None] = Latch()
        # The newest outcome that had been delivered when the code made this call, and the number delivered.
        self.seen_before = self.order.seen
        self.handed_before = self.order.handed
        # The workflow's own timeouts around it, outermost first.
        self.timers: tuple[Timer, ...] = ()
        if task is not None:
            loop_hooks.watch(task.get_loop())
            self.timers = enclosing(self.frame.body)

        # `identify` and the step's naming may change these.
        self.parent = self.frame.parent
        self.match_hash = spec.match_hash
        # The nested steps of the last attempt.
        self.made: list[Entry] = []

        if spec.kind == pb.STEP_KIND_RECEIVE:
            self.gathering()
        around = owner.ticket if owner else self.frame.ticket
        self.ticket: Ticket = self.order.open(around, task.get_loop() if task else None)

    def identify(self, step_id: str) -> None:
        """Sets the step's ID and takes its entry from the replay table. A renamed step keeps its recorded ID."""
        entry = self.execution.replay.take(step_id)
        self.entry = entry
        self.id = entry.step_id if entry else step_id
        if entry is not None and entry.call_id == step_id:
            self.parent = entry.parent
        self.order.identify(self.ticket, self.id, entry)

    async def look_up(self, operation: Operation[None]) -> None:
        """Reads pages of the replay table. Other outcomes are held meanwhile, since this step may come before them."""
        self.order.enter(self.ticket, Phase.LOOKING)
        await self.shielded(operation)

    async def catch_up_on_names(self, is_done: Callable[[], bool]) -> None:
        """Lets parallel branches take their records of this step's name."""
        try:
            await within(self.position.cutoff(), self.execution.catch_up(is_done, self.ticket, on_names=True))
        except asyncio.CancelledError as cancelled:
            self.note(cancelled)
        except CutOff:
            pass

    def halt_as_ambiguous(self, step_id: str, message: str) -> Halt:
        """Parks the workflow. An ordinary exception could be caught, and the step would then silently never run."""
        return Halt(self.execution.halt_as_ambiguous(step_id, message, Ambiguous(message)))

    def note(self, interruption: BaseException) -> bool:
        """Remembers what interrupted the caller. Returns whether the code that the step is running should stop."""
        if self.interruption is None:
            self.interruption = interruption
            self.cancelled_after = time.monotonic() - self.opened
            self.cause = self._find_cause()
            self.may_have_timed_out = not self.cause.is_sleep if self.cause else self.order.handed == self.handed_before
        self.execution.note(interruption)
        if self.cause is not None and self.is_own_cancel():
            self.cause.need_record()
        return not self._outlasts_cancel()

    def _find_cause(self) -> Timer | None:
        cause = self.order.cause
        if isinstance(cause, Timer) and cause.body is self.frame.body:
            return cause
        return next((timer for timer in self.timers if timer.has_fired), None)

    def is_own_cancel(self) -> bool:
        """Returns whether the workflow's own code cancelled the call.

        Such a cancellation is recorded as the outcome.
        """
        if not isinstance(self.interruption, asyncio.CancelledError) or isinstance(self.interruption, Abandoned):
            return False
        stopping = self.execution.halted or self._is_draining() or self.frame.body.is_inside_a_stop()
        return not stopping and not self.position.is_cut_off()

    def gathering(self) -> Gathering | None:
        """Returns the gather that is the only waiter for this receive, if any.

        The lookup is repeated, because an eager task starts before its gather exists.
        """
        if self._gathering is None and self.asyncio_task is not None and self.spec.kind == pb.STEP_KIND_RECEIVE:
            self._gathering = gathering_of(self.asyncio_task)
        return self._gathering

    def is_being_cancelled(self) -> bool:
        gathering = self.gathering()
        if gathering is not None and gathering.is_over():
            return True
        return self.interruption is not None or (self.asyncio_task is not None and self.asyncio_task.cancelling() > 0)

    def _outlasts_cancel(self) -> bool:
        return self.spec.outlasts_cancel and self.is_own_cancel()

    def _is_draining(self) -> bool:
        return bool(self.execution.idle_tracker.draining) and self.frame.step is None

    def may_return_signals(self) -> bool:
        """Returns whether any signal that the step took is still unseen by the code, in this and earlier executions."""
        if self.spec.kind != pb.STEP_KIND_RECEIVE:
            return self.spec.is_race
        if self.entry is None or not self.entry.sequence or self._gathering is not None:
            return True
        replay = self.execution.replay
        return replay.newest_seen < self.entry.sequence and not replay.has_more

    def earliest_timer(self) -> Timer | None:
        if not self.timers:
            return None
        return min((timer for timer in self.timers if timer.is_live()), key=Timer.when, default=None)

    def can_restart(self) -> bool:
        """Returns whether the step waits only before its body, so that restarting under a new ID repeats nothing."""
        return self.spec.waits and self.spec.review is None and self.spec.retry is None

    def race_is_decided(self) -> bool:
        """Returns whether an enclosing race is decided, and the execution is not fenced."""
        return any(self.position.races) and not self.execution.fenced

    def lost(self) -> bool:
        """Returns whether an enclosing race has a winner, and not merely a first branch that was cut off."""
        return self.race_is_decided() and not any(
            race and isinstance(race.value, RaceOff) for race in self.position.races
        )

    def cut_off(self) -> bool:
        if self.outlasting:
            return False
        return (self.interruption is not None and not self._outlasts_cancel()) or self.position.is_cut_off()

    def check(self) -> None:
        """Raises if the step may not go on."""
        if self.execution.halted:
            raise Halt(self.execution.halted.value)
        if self._is_draining():
            raise Draining("its worker is stopping")
        if self.cut_off():
            raise CutOff

    async def cancellable(self, operation: Operation[T], *more: Latch[Any]) -> T:
        """Runs an operation that is safe to cancel at any moment."""
        latches = (self.execution.fenced, *more)
        bounded = within(Wait(*latches) if self.outlasting else self.position.cutoff(*latches), operation)
        if self.asyncio_task is not None and (self.cut_off_error is not None or self.spec.outlasts_cancel):
            return await self.shielded(bounded)
        return await bounded

    def shielded(self, operation: Operation[T], size: int = 0) -> Operation[T]:
        """Runs an operation to its end, and remembers any interruption for later."""
        return shielded(operation, self.execution.fenced, self.note, size)

    def reporting(self, *, postponing: bool = False) -> _Reporting:
        """Converts any exception that leaves the step without an outcome into the one that the user's code should see.

        A remembered interruption is raised when the block ends. With `postponing`, it is left for the next such block.
        """
        return _Reporting(self, postponing)

    def unresolved(self, error: BaseException) -> BaseException:
        """Returns the exception to raise for a step with no outcome.

        Halts the execution, unless only this call is affected.
        """
        execution = self.execution
        if self.frame.branch is not None:
            self.frame.branch.cut = True
        if isinstance(error, Halt):
            error = error.reason
        if not isinstance(error, StepkeepError | CutOff):
            self.note(error)
        if isinstance(error, Draining) or (self.interruption is not None and self._is_draining()):
            execution.idle_tracker.drained = True
        if isinstance(error, StepkeepError) and not isinstance(error, Draining | Invalid | RaceLost):
            execution.halt(error)
        if self.asyncio_task is not None and (execution.halted or execution.idle_tracker.drained or execution.returned):
            self.asyncio_task.add_done_callback(_retrieve_exception)
        if execution.halted:
            self.frame.halted = True
            return self.interruption or Halt(execution.halted.value)
        if self.interruption is not None:
            return self.interruption
        if isinstance(error, Draining | RaceLost):
            return Halt(error)
        if isinstance(error, CutOff):
            late = TimeoutError(f'the step around "{self.id}" ran out of time')
            return Halt(RaceLost("another branch won the race")) if self.race_is_decided() else late
        return error

    def saw(self, sequence: int) -> None:
        branch = self.frame.branch
        if branch is not None:
            branch.last = max(branch.last, sequence)

    def raise_if_failed(self, outcome: Outcome) -> None:
        """Raises the step's recorded error, if that is its outcome."""
        self.saw(outcome.sequence)
        if outcome.failure is not None:
            raise traced(recorded_error(self.id, outcome.failure), outcome.raised)

    def result_from(self, outcome: Outcome, *, foreign: bool = False) -> Any:
        self.raise_if_failed(outcome)
        return self.decode(self.spec.codec, outcome.value, foreign=foreign)

    def decode(self, codec: Codec, value: Value, *, foreign: bool = False) -> Any:
        try:
            return codec.decode(value, foreign=foreign)
        except Unfit as why:
            raise self.unresolved(self.execution.mismatch(self.id, why)) from None

    async def call(self, request: Message) -> Any:
        self.check()
        return await self.cancellable(self.execution.permits.call(request))

    async def when_restored(self, operation: Callable[[], Operation[T]]) -> T:
        """Runs an operation, and retries it for as long as a pending restore blocks it."""
        since = None
        while True:
            try:
                return await operation()
            except Restoring:
                pass
            if since is None or self.execution.restores:
                since = time.monotonic()
            elif time.monotonic() - since > _RESTORE_TIMEOUT:
                raise self.execution.fault(f'the code went on to step "{self.id}" without reaching that checkpoint')
            self.order.enter(self.ticket, Phase.WAITING)
            await self.cancellable(waiting(pause(RESEND_DELAY)))
            self.order.enter(self.ticket, Phase.CALLING)
            self.check()

    @contextlib.contextmanager
    def inactive(self) -> Iterator[None]:
        """Marks a loop, map or race as inactive while its functions run, so that the workflow can be unloaded."""
        self.execution.idle_tracker.activity(-1)
        self.order.enter(self.ticket, Phase.RUNNING)
        try:
            yield
        finally:
            self.order.enter(self.ticket, Phase.CALLING)
            self.execution.idle_tracker.activity(+1)

    async def rejoin(self, frame: Frame) -> None:
        """Closes a frame that ran on this step's behalf."""
        if frame.seal() is not None:
            with contextlib.suppress(CutOff):  # the execution is interrupted, and says so itself
                await shielded(frame.close(), self.execution.interrupted, self.note)
        if frame.halted and frame.outer is not None:
            frame.outer.halted = True


class _Reporting:
    """Implements `StepContext.reporting`. Every step enters one, and a class costs less than a generator."""

    def __init__(self, step: StepContext, postponing: bool) -> None:
        self._step = step
        self._postponing = postponing

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        step = self._step
        if error is None:
            if step.interruption is not None and not self._postponing:
                raise step.interruption
        elif not isinstance(error, GeneratorExit):
            seen = step.unresolved(error)
            if seen is not error:
                raise seen from None


def _retrieve_exception(task: asyncio.Task[Any]) -> None:
    """Keeps asyncio from logging the end of a task that the code, in being stopped, never got to await."""
    if not task.cancelled():
        task.exception()
