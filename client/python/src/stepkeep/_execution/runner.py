"""Calls a workflow function, keeps its lease alive, and closes or releases the workflow."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import (
    Busy,
    Canceled,
    Draining,
    Forbidden,
    Halt,
    Invalid,
    Parked,
    Rewound,
    StepError,
    StepkeepError,
    Suspended,
)
from stepkeep._execution import loop_hooks
from stepkeep._execution.execution import FENCES, Execution
from stepkeep._execution.idle import IdleTracker
from stepkeep._execution.position import Body, Frame, Position, context_at, is_any_inside
from stepkeep._failure import (
    Outcome,
    cause_of,
    chain,
    record,
    result_of,
    traced,
    unrecordable,
    workflow_error,
)
from stepkeep._runtime.cutoff import GRACE, CutOff, shielded, within
from stepkeep._runtime.drive import (
    NEVER,
    Call,
    CurrentTask,
    Latch,
    NeedsAsyncio,
    Operation,
    Wait,
    WatchCaller,
    pause,
)
from stepkeep._transport.connection import Connection
from stepkeep._values.value import Codec, Value

T = TypeVar("T")

# This delay keeps a worker from immediately retaking a workflow that it has just had to release.
TROUBLE_DELAY = 2.0


def is_trouble(error: BaseException) -> bool:
    """Returns whether a workflow that ended with this error would be offered again at once, and fail the same way."""
    return isinstance(error, StepkeepError) and not isinstance(error, (*FENCES, Suspended, Parked, Busy))


class Runner(Execution):
    """An execution as its owner, a client or a worker, sees it."""

    def __init__(
        self,
        connection: Connection,
        workflow_id: str,
        opened: pb.OpenWorkflowResponse,
        asked: float,
        idle_tracker: IdleTracker | None = None,
    ) -> None:
        body = Body()
        owns_any = functools.partial(is_any_inside, self)
        super().__init__(connection, workflow_id, opened, asked, idle_tracker or IdleTracker(), body, owns_any)
        self.root = Frame(self, body)
        self._ttl = opened.lease_ttl.ToTimedelta().total_seconds()
        self._renewal: Latch[None] = Latch()

    def _can_unload(self) -> bool:
        """Returns false while the code has a timer that the sidecar does not know of, as nothing would wake it."""
        timers = self.root.body.timers.copy().values()
        return not self.order.is_polling() and all(timer.known_through for timer in timers)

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

    async def run(self, bind: Callable[[], Operation[Callable[[], Any]]], codec: Codec) -> Value:
        """Calls the function that `bind` gives, closes the workflow, and returns its result."""
        self._caller_cancelled = await WatchCaller()
        task = await CurrentTask()
        if task is not None:
            self.loop = task.get_loop()
            loop_hooks.watch(self.loop)
        self.connection.holders[self.lease] = self
        try:
            self.connection.background(self._keep_lease, self.released)
            if self._has_worker():
                self.connection.background(
                    lambda: self.idle_tracker.watch(self._can_unload, self._suspend), self.released
                )
            try:
                await within(Wait(self.fenced), self.replay.read_ahead())
                outcome = await self._call(await within(Wait(self.fenced), bind()), codec)
                outcome = await self._shielded(self._end(outcome), len(outcome.value.data))
            except BaseException as error:
                if not isinstance(error, Rewound):
                    await self._release(error)
                raise
        except (StepkeepError, CutOff) as error:
            if not self.interrupted:
                raise self.halted.value if isinstance(error, CutOff) else error from error.__cause__
        finally:
            del self.connection.holders[self.lease]
            self.connection.bases.forget(self.id)
            self.released.set(None)
        if self.interrupted:
            raise self.interrupted.value
        if outcome.failure is not None:
            raise traced(workflow_error(self.id, outcome.failure), outcome.raised)
        return outcome.value

    def _has_worker(self) -> bool:
        return self.idle_tracker.idle_time != NEVER

    async def _shielded(self, operation: Operation[T], size: int = 0) -> T:
        return await shielded(operation, self.interrupted, self.interrupt, size)

    async def _call(self, fn: Callable[[], Any], codec: Codec) -> Outcome:
        """Calls the workflow function. Returns its outcome, or raises the reason why it has none."""
        if self.halted:
            raise self.halted.value
        ended = await Call(fn, context_at(Position(self.root)), Wait(self.interrupted), self.interrupt, exhaust=True)
        error = ended.error
        outcome = result_of(codec, ended.value) if error is None else Outcome(failure=record(error), raised=error)
        if error is not None and not isinstance(error, Exception):
            # This execution's own halt is not an interruption, and nor are the cancellations that the halt causes. A
            # recorded cut-off that escapes the function fails the workflow.
            own: tuple[type[BaseException], ...] = ()
            if self.halted or self.idle_tracker.drained:
                own = (Halt, asyncio.CancelledError)
            elif self._cut_offs:
                own = (asyncio.CancelledError,)
            _, foreign = BaseExceptionGroup("", [error]).split(lambda e: isinstance(e, (Exception, *own)))
            if foreign is not None:
                self.interrupt(error)

        if error is None and not self.halted and not self.idle_tracker.drained:
            await self._shielded(self._reach_recorded_effects())
        self.returned.set(None)
        await self._shielded(self.root.close())
        if self.progress.live or not self.halted:
            await self._shielded(self.progress.flush())
        if self.halted:
            rewind = self.rewinds.get(self.halted.value)
            if rewind is not None:
                await self._shielded(self.permits.call(rewind))
            raise self.halted.value
        if self.idle_tracker.drained:
            raise Draining("its worker is stopping")
        if isinstance(error, NeedsAsyncio):
            raise error
        return outcome

    async def _reach_recorded_effects(self) -> None:
        """Waits for any tasks and threads that the function left running to reach their recorded effects."""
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

        async def close_with(result: pb.Value) -> None:
            request.result.CopyFrom(result)
            await self.permits.call(request)

        try:
            if outcome.failure is None:
                await self.connection.record(self.id, outcome.value, close_with)
            else:
                await self.permits.call(request)
        except Invalid as error:
            if outcome.failure is not None:
                raise
            return await self._end(unrecordable(str(error)))
        return outcome if outcome.failure is None else outcome._replace(failure=request.error)

    async def _release(self, why: BaseException) -> None:
        """Releases the workflow without an outcome. If that fails, the lease expires."""
        # The next owner must not ask the destination while another thread is still acting on it.
        while self.guarded_steps:
            with contextlib.suppress(asyncio.CancelledError):
                await self.guarded_steps_ended()
        cause = self.interrupted.value if self.interrupted else why
        orderly = isinstance(cause, StepkeepError | CutOff | KeyboardInterrupt) or self._caller_cancelled()
        if self._has_worker() and is_trouble(cause):
            await pause(TROUBLE_DELAY, self.idle_tracker.draining)
        # Count a crash, or the worker would run the workflow into the same error forever.
        if self._has_worker() and not orderly:
            self._release_request.crashed = True
        elif self.idle_tracker.suspended_in and self._release_request.WhichOneof("outcome") is None:
            self._release_request.suspend.step_ids.extend(self.idle_tracker.suspended_in)
        with contextlib.suppress(StepkeepError, CutOff):
            await self._shielded(self._send_release())

    async def _send_release(self) -> None:
        # Nobody waits for a worker's workflow, and an expired lease would count as a crash. So keep trying.
        stopping = Wait(self.idle_tracker.draining, self.interrupted)
        if self._has_worker() and not stopping.over():
            with contextlib.suppress(CutOff):
                await within(stopping, self.permits.call(self._release_request))
                return
        await within(pause(GRACE), self.permits.call(self._release_request))
