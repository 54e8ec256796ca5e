"""One run of a workflow function under one lease."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import itertools
import shlex
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import (
    Busy,
    Canceled,
    Closed,
    Draining,
    Forbidden,
    Halt,
    Interrupted,
    Invalid,
    LeaseLost,
    Parked,
    ParkedMismatch,
    Rewound,
    StepError,
    StepkeepError,
    Suspended,
)
from stepkeep._execution import timers as _timers
from stepkeep._execution.idle import Shelf
from stepkeep._execution.order import Order, Ticket
from stepkeep._execution.position import Body, Frame, Position, context_at, position_in
from stepkeep._execution.progress import Reporter
from stepkeep._execution.recheck import Recheck
from stepkeep._execution.replay import Replay
from stepkeep._failure import (
    Outcome,
    cause_of,
    chain,
    record,
    recorded_error,
    result_of,
    traced,
    unrecordable,
    workflow_error,
)
from stepkeep._runtime.cutoff import GRACE, CutOff, patiently, within
from stepkeep._runtime.drive import (
    NEVER,
    Call,
    CurrentTask,
    Latch,
    NeedsAsyncio,
    Rule,
    Wait,
    WatchCaller,
    is_runner_interrupted,
    pause,
)
from stepkeep._transport.connection import Connection
from stepkeep._values.value import Codec, Value

if TYPE_CHECKING:
    from stepkeep._steps.step import Step

T = TypeVar("T")

# Catching up ends once nothing has moved for so long, or after the longest time.
_QUIET = 1.0
_LONGEST_CATCH_UP = 60.0
_CATCH_UP_POLL = 0.005
# Once one call has had other arguments than its record, many more may have, and each would wait in vain.
_SHORT_QUIET = 0.02

# Keeps a worker from taking at once what it has just had to give up.
TROUBLE_DELAY = 2.0

# After these, the workflow is no longer the execution's to work on.
FENCES = (LeaseLost, Canceled, Closed, Rewound, Interrupted)


def is_trouble(error: BaseException) -> bool:
    """Reports whether a workflow that ended so would be offered again at once, only to end in the same way."""
    return isinstance(error, StepkeepError) and not isinstance(error, (*FENCES, Suspended, Parked, Busy))


class Execution:
    def __init__(
        self, connection: Connection, workflow_id: str, opened: pb.OpenWorkflowResponse, shelf: Shelf | None = None
    ) -> None:
        self.connection = connection
        self.id = workflow_id
        self.lease = opened.lease
        self.started_version = opened.started_version
        self.resumed = opened.recorded_steps > 0
        self.shelf = shelf or Shelf()
        self.root = Frame(self, Body())
        # The event loop that calls the workflow's function, if one does.
        self.loop: asyncio.AbstractEventLoop | None = None

        # No step begins, and waits end. Running bodies go on, so that they can be recorded.
        self.halted: Latch[StepkeepError] = Latch()
        # Running bodies are cancelled as well.
        self.fenced: Latch[StepkeepError] = Latch()
        # The caller wants to leave, so nothing is waited for beyond a grace period.
        self.interrupted: Latch[BaseException] = Latch()
        self.returned: Latch[None] = Latch()
        self.released: Latch[None] = Latch()

        # Numbers its calls, so that the sidecar can tell one that arrives late.
        self.serials = itertools.count(1)
        self.replay = Replay(connection, self.lease, opened.replay_sequence)
        self.order = Order(opened.replay_sequence, self._owns, self._later, self._sleep_left)
        self.halted.wakers.add(self.order.release)
        self.released.wakers.add(self.order.release)
        self.progress = Reporter(connection, self.lease, self.serials, self.released, live=not self.resumed)
        # The rewinds that the code has asked for. Only one whose halt came first is made.
        self.rewinds: dict[StepkeepError, pb.RewindRequest] = {}
        self.restores: set[object] = set()
        self.recheck = Recheck()
        # The waits under way outside any body, each with its frame.
        self.waits: dict[Latch[None], Frame] = {}
        # One for each guarded step under way, which is set when that ends.
        self.guarded_steps: set[Latch[None]] = set()

        # The latest run of cut-offs that the code has been given, and the count of outcomes at its end.
        self._cut_offs: list[StepError] = []
        self._cut_offs_end = 0
        self._names_quiet = _QUIET
        self._ttl = opened.lease_ttl.ToTimedelta().total_seconds()
        self._renewal: Latch[None] = Latch()
        self._parting = pb.CloseWorkflowRequest(lease=self.lease)
        self._caller_cancelled: Callable[[], bool] = lambda: False

    def halt(self, reason: StepkeepError) -> StepkeepError:
        """Returns the first halt, which stands."""
        self.halted.set(reason)
        if isinstance(reason, FENCES):
            self.fenced.set(reason)
        return self.halted.value

    def interrupt(self, interruption: BaseException) -> bool:
        self.interrupted.set(interruption)
        self.halt(Interrupted(f'workflow "{self.id}" was interrupted by {type(interruption).__name__}'))
        return True

    def note(self, interruption: BaseException) -> None:
        """Stops the execution, unless the workflow's own code has only cancelled one of its calls."""
        if not isinstance(interruption, asyncio.CancelledError) or self._caller_cancelled():
            self.interrupt(interruption)
        elif self.loop is None and is_runner_interrupted():  # a blocking workflow has called asyncio.run
            self.interrupt(KeyboardInterrupt())

    def mismatch(self, step_id: str, why: Exception) -> StepkeepError:
        """Returns the halt for a record that the code cannot use."""
        if self._parting.WhichOneof("outcome") is None:
            self._parting.mismatch.MergeFrom(pb.Mismatch(step_id=step_id, message=limit.clip(str(why), limit.NOTE)))
        if not step_id:
            return ParkedMismatch(f'the input of workflow "{self.id}" does not fit its code: {why}')
        return ParkedMismatch(
            f'step "{step_id}" of workflow "{self.id}" does not match its record: {why}; run the code that recorded it'
        )

    def halt_as_ambiguous(self, step_id: str, message: str, reason: StepkeepError) -> StepkeepError:
        """Halts over calls that nothing tells apart, and returns the halt that stands."""
        if not self.halted and self._parting.WhichOneof("outcome") is None:
            mismatch = pb.Mismatch(step_id=step_id, message=limit.clip(message, limit.NOTE), ambiguous=True)
            self._parting.mismatch.MergeFrom(mismatch)
        return self.halt(reason)

    def note_cut_off(self, step: Step, error: pb.Error) -> None:
        """Keeps a cut-off, since the exception that the code gets for it does not name its step."""
        if step.frame.step is None:
            if self._cut_offs_end != self.order.handed - 1:
                self._cut_offs.clear()
            self._cut_offs_end = self.order.handed
            self._cut_offs.append(recorded_error(step.id, error))

    def _owns(self, context: contextvars.Context) -> bool:
        position = position_in(context)
        return position is not None and position.frame.execution is self

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        async def wait_and_act() -> None:
            await pause(seconds)
            action()

        self.connection.background(wait_and_act, self.released)

    def _sleep_left(self) -> float:
        """Returns how long the workflow's code will go on in asyncio.sleep, which a replay does not skip."""
        lengths = [timer.time_left() for timer in self.root.body.timers.copy().values() if timer.is_sleep]
        return max((length for length in lengths if length < _LONGEST_CATCH_UP), default=0)

    async def catch_up(self, is_done: Callable[[], bool], ticket: Ticket | None, *, on_names: bool = False) -> None:
        """Lets parallel branches reach their recorded steps, until `is_done` or until nothing moves any more."""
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

    def _can_unload(self) -> bool:
        """Is false while the code has a timer that the sidecar does not know of, since nothing would wake it."""
        timers = self.root.body.timers.copy().values()
        return not self.order.is_polling() and all(timer.known_through for timer in timers)

    def fault(self, message: str, missing_at: int = 0) -> StepkeepError:
        """Returns the halt for an environment. `missing_at` is a checkpoint that could bring it back."""
        if self._parting.WhichOneof("outcome") is None:
            fault = pb.EnvironmentFault(checkpoint=missing_at, message=limit.clip(message, limit.NOTE))
            self._parting.environment_fault.MergeFrom(fault)
        argument = ("-- " if self.id.startswith("-") else "") + shlex.quote(self.id)
        advice = "fix the cause, then"
        if missing_at:
            advice = f"bring it back with: stepkeep rewind {argument} {missing_at}; or go on as things are with"
        return Parked(f'workflow "{self.id}" is parked: {message}; {advice}: stepkeep resume {argument}')

    def renew_soon(self) -> None:
        self._renewal.set(None)

    async def _keep_lease(self) -> None:
        """Renews the lease, which is also how the execution learns that it must stop."""
        while True:
            await pause(self._ttl / 3, self._renewal)
            self._renewal = Latch()
            try:
                renewed = await self.connection.call(pb.RenewLeaseRequest(lease=self.lease))
                if renewed.state == pb.WORKFLOW_STATE_CANCELED:
                    self.halt(Canceled(f'workflow "{self.id}" was canceled'))
            except (*FENCES, Forbidden) as fence:  # a lease that cannot be renewed passes to another
                self.halt(fence)
                self.fenced.set(fence)
                return
            except StepkeepError:
                continue

    def _suspend(self) -> bool:
        suspended = Suspended(f'workflow "{self.id}" is being unloaded while it waits')
        return not self.returned and self.halt(suspended) is suspended

    async def run(self, bind: Callable[[], Rule[Callable[[], Any]]], codec: Codec) -> Value:
        """Calls the function that `bind` gives, closes the workflow, and returns its result."""
        self._caller_cancelled = await WatchCaller()
        if (task := await CurrentTask()) is not None:
            self.loop = task.get_loop()
            _timers.watch(self.loop)
        self.connection.holders[self.lease] = self
        try:
            self.connection.background(self._keep_lease, self.released)
            if self._has_worker():
                self.connection.background(lambda: self.shelf.watch(self._can_unload, self._suspend), self.released)
            try:
                await within(Wait(self.fenced), self.replay.read_ahead())
                outcome = await self._call(await within(Wait(self.fenced), bind()), codec)
                outcome = await self._patiently(self._end(outcome), len(outcome.value.data))
            except BaseException as error:
                if not isinstance(error, Rewound):
                    await self._release(error)
                raise
        except (StepkeepError, CutOff) as error:
            if not self.interrupted:
                raise self.halted.value if isinstance(error, CutOff) else error from error.__cause__
        finally:
            del self.connection.holders[self.lease]
            self.released.set(None)
        if self.interrupted:
            raise self.interrupted.value
        if outcome.failure is not None:
            raise traced(workflow_error(self.id, outcome.failure), outcome.raised)
        return outcome.value

    def _has_worker(self) -> bool:
        return self.shelf.idle_time != NEVER

    async def _patiently(self, rule: Rule[T], size: int = 0) -> T:
        return await patiently(rule, self.interrupted, self.interrupt, size)

    async def _call(self, fn: Callable[[], Any], codec: Codec) -> Outcome:
        """Returns the function's outcome, or raises why it has none."""
        if self.halted:
            raise self.halted.value
        ended = await Call(fn, context_at(Position(self.root)), Wait(self.interrupted), self.interrupt, exhaust=True)
        error = ended.error
        outcome = result_of(codec, ended.value) if error is None else Outcome(failure=record(error), raised=error)
        if error is not None and not isinstance(error, Exception):
            # A halt of this execution's own making is not news, nor is the cancelling that a halt sets off.
            # A recorded cut-off that escapes the function fails the workflow.
            own: tuple[type[BaseException], ...] = ()
            if self.halted or self.shelf.drained:
                own = (Halt, asyncio.CancelledError)
            elif self._cut_offs:
                own = (asyncio.CancelledError,)
            _, foreign = BaseExceptionGroup("", [error]).split(lambda e: isinstance(e, (Exception, *own)))
            if foreign is not None:
                self.interrupt(error)

        if error is None and not self.halted and not self.shelf.drained:
            await self._patiently(self._reach_recorded_effects())
        self.returned.set(None)
        await self._patiently(self.root.close())
        if self.progress.live or not self.halted:
            await self._patiently(self.progress.flush())
        if self.halted:
            if (rewind := self.rewinds.get(self.halted.value)) is not None:
                await self._patiently(self.connection.call(rewind))
            raise self.halted.value
        if self.shelf.drained:
            raise Draining("its worker is stopping")
        if isinstance(error, NeedsAsyncio):
            raise error
        return outcome

    async def _reach_recorded_effects(self) -> None:
        """Gives tasks and threads that the function has left behind the time to come to their recorded effects."""
        await self.replay.read_to_end()
        if self.replay.error is not None:
            self.halt(self.replay.error)
        await self.catch_up(self.replay.has_reached_all, None)

    def _failed_steps(self, error: BaseException) -> list[StepError]:
        """Returns the errors of the steps that led to the workflow's."""
        links = list(chain(error))
        causes = [link for link in links if isinstance(link, StepError) and link.step_id]
        if not causes and any(isinstance(link, asyncio.CancelledError) for link in links):
            causes = self._cut_offs
        return causes[: limit.LISTED_STEPS]

    async def _end(self, outcome: Outcome) -> Outcome:
        request = pb.CloseWorkflowRequest(lease=self.lease, error=outcome.failure)
        if outcome.failure is None:
            request.unreached_step_ids.extend(self.replay.unreached())
        if outcome.raised is not None and (causes := self._failed_steps(outcome.raised)):
            request.error.cause.MergeFrom(pb.StepError(step_id=causes[0].step_id, error=cause_of(causes[0])))
            request.failed_step_ids.extend(cause.step_id for cause in causes)
            if causes[0] in self._cut_offs and not outcome.raised.args:  # a bare TimeoutError says nothing
                request.error.code = causes[0].code
                request.error.message = str(causes[0])
        try:
            if outcome.failure is None:
                request.result.MergeFrom(await self.connection.send(self.id, outcome.value))
            await self.connection.call(request)
        except Invalid as error:
            if outcome.failure is not None:
                raise
            return await self._end(unrecordable(str(error)))
        return outcome if outcome.failure is None else outcome._replace(failure=request.error)

    async def guarded_steps_ended(self) -> None:
        while pending := self.guarded_steps.copy():
            await Wait(pending.pop())

    async def _release(self, why: BaseException) -> None:
        """Gives the workflow up with no outcome. If that fails, the lease lapses."""
        # The next owner must not ask the destination while another thread is still acting on it.
        while self.guarded_steps:
            with contextlib.suppress(asyncio.CancelledError):
                await self.guarded_steps_ended()
        cause = self.interrupted.value if self.interrupted else why
        orderly = isinstance(cause, StepkeepError | CutOff | KeyboardInterrupt) or self._caller_cancelled()
        if self._has_worker() and is_trouble(cause):
            await pause(TROUBLE_DELAY, self.shelf.draining)
        if self._has_worker() and not orderly:  # or the worker would run it into the same end for ever
            self._parting.crashed = True
        elif self.shelf.suspended_in and self._parting.WhichOneof("outcome") is None:
            self._parting.suspend.step_ids.extend(self.shelf.suspended_in)
        with contextlib.suppress(StepkeepError, CutOff):
            await self._patiently(self._part())

    async def _part(self) -> None:
        # No caller waits for a worker's workflow, and a lapse would count as a crash.
        stopping = Wait(self.shelf.draining, self.interrupted)
        if self._has_worker() and not stopping.over():
            with contextlib.suppress(CutOff):
                await within(stopping, self.connection.call(self._parting))
                return
        await within(pause(GRACE), self.connection.call(self._parting))
