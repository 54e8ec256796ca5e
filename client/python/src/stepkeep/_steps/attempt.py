"""Runs one attempt of a step's body, and describes how it ended."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Draining, Halt, Invalid, NotFound, StepkeepError, WrongState
from stepkeep._execution.order import Phase
from stepkeep._execution.permits import EarlyStart
from stepkeep._execution.position import Body, Frame, Position, RaceLost, StepInfo, context_at
from stepkeep._failure import (
    Failure,
    NotDone,
    Outcome,
    describe,
    is_cancellation,
    is_timeout,
    record,
    retry_policy,
    says_not_done,
)
from stepkeep._runtime.cutoff import CutOff
from stepkeep._runtime.drive import NEVER, Call, Ended, NeedsAsyncio
from stepkeep._steps.context import StepContext

T_co = TypeVar("T_co", covariant=True)

_NO_OUTCOME = Outcome()


@dataclass(frozen=True)
class Done(Generic[T_co]):
    """Wraps a final result.

    Return it from a `reconcile` function if the effect happened, or from a turn to end its loop.
    """

    result: T_co


@dataclass
class Ending:
    """What the SDK reports of an attempt."""

    attempt: int
    outcome: Outcome = _NO_OUTCOME
    # Why the attempt was stopped without an outcome.
    stopped: BaseException | None = None
    # What is known of a guarded attempt that gave no result. The sidecar decides what follows from it.
    guarded: pb.GuardedEnding | None = None
    # Whether the body never started, or raised NotDone.
    not_done: bool = False
    retry: pb.RetryPolicy | None = None
    # Whether this withdraws a wait. There is no attempt in that case.
    withdraw: bool = False

    def has_result(self) -> bool:
        other = self.guarded is not None or self.withdraw or self.stopped is not None
        return not other and self.outcome.failure is None and self.outcome.audit is None


class _Cancelled(TimeoutError):
    """A body was cancelled at its timeout. A thread that it was waiting for, as in asyncio.to_thread, goes on."""


class _Aborted(Exception):
    """A guarded body let out the cancellation of something that it awaited. A thread behind that goes on."""


def _enter(step: StepContext, claim: pb.Attempt | pb.Uncertain, start: float) -> Position:
    """Returns the position for a body or a reconcile function. A lost race does not stop guarded code."""
    spec = step.spec
    outer = step.position
    deadline = NEVER if step.outlasting else outer.deadline
    if spec.timeout:
        deadline = min(deadline, start + spec.timeout.ToNanoseconds() / 1e9)
    body = Body(outer=step.frame.body)
    frame = Frame(step.execution, body, parent=step.id, ticket=step.ticket, branch=step.frame.branch)
    races = () if spec.guarded or step.outlasting else outer.races
    position = Position(frame, step.id + "/", deadline, races, outer.task, outer.notes, outer.thread)
    body.step = StepInfo(step.id, claim.attempt, claim.idempotency_key, position.cutoff(step.execution.fenced))
    step.order.enter(step.ticket, Phase.RUNNING)
    return position


async def _call(step: StepContext, fn: Callable[[], Any], position: Position, early: EarlyStart | None = None) -> Ended:
    """Calls the user's code. A raised BaseException that is not an Exception interrupts the step, with no outcome."""
    execution = step.execution

    def interrupted(interruption: BaseException) -> bool:
        step.note(interruption)
        position.frame.body.is_stopping = not (step.spec.guarded and step.race_is_decided())
        return position.frame.body.is_stopping

    cutoff = position.cutoff(execution.fenced)
    call = Call(fn, context_at(position), cutoff, interrupted, exhaust=True)
    if early is not None:
        early.body = call
    ended = await call
    error = ended.error
    if error is None:
        return ended
    if isinstance(error, asyncio.CancelledError) and cutoff.over():
        if not any(cutoff.latches):
            return Ended(error=_Cancelled("it ran out of time").with_traceback(error.__traceback__))
    elif step.spec.guarded and _is_bodys_own_cancel(step, ended):
        aborted = _Aborted("something that it awaited was cancelled")
        aborted.__cause__ = error
        return Ended(error=aborted)
    elif not is_halt(error) and not isinstance(error, Exception):
        step.note(error)
    return ended


def _is_bodys_own_cancel(step: StepContext, ended: Ended) -> bool:
    """Returns whether a body raised CancelledError although neither the SDK nor the caller had cancelled it."""
    is_undisturbed = step.asyncio_task is not None and ended.was_undisturbed and step.interruption is None
    return is_undisturbed and isinstance(ended.error, asyncio.CancelledError)


async def _consult(step: StepContext) -> Ended:
    """Runs a step's question to the sidecar. Trouble with the execution or the journal halts, and is not recorded."""
    assert step.spec.question is not None
    try:
        return Ended(await step.cancellable(step.spec.question()))
    except (Failure, Invalid, NotFound, WrongState, CutOff) as error:
        return Ended(error=error)
    except StepkeepError as error:
        return Ended(error=Halt(step.execution.halt(error)))
    except BaseException as error:
        step.note(error)
        return Ended(error=error)


def is_halt(error: BaseException) -> bool:
    """Returns whether an error is a halt, or a task group's wrapping of one."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Halt) is not None
    return isinstance(error, Halt)


async def attempt(step: StepContext, claim: pb.Attempt, sent: float, early: EarlyStart | None) -> Ending:
    """Runs the body. Its timeout counts from when the claim was sent, so it expires no later than the sidecar's."""
    execution = step.execution
    spec = step.spec
    if execution.halted or step.cut_off() or step.peek:
        return Ending(claim.attempt, stopped=CutOff(), not_done=True)

    position = _enter(step, claim, sent)
    if step.made:
        execution.replay.put_back(step.made)
    step.made = position.frame.body.made
    ended = await (_call(step, spec.body, position, early) if spec.body else _consult(step))
    if not ended.was_called:
        return Ending(claim.attempt, stopped=CutOff(), not_done=True)
    error = ended.error
    late = time.monotonic() >= position.deadline
    if error is None:
        ending = Ending(claim.attempt, spec.outcome_of(ended.value))
    else:
        ending = Ending(claim.attempt, not_done=says_not_done(error))
    await step.rejoin(position.frame)

    if position.frame.halted or (error is not None and execution.fenced):
        return replace(ending, stopped=CutOff())
    if error is None:
        return ending
    if isinstance(error, NeedsAsyncio):
        return replace(ending, stopped=error, guarded=_cut_off(error) if spec.guarded else None)
    if is_halt(error) and (execution.halted or execution.idle_tracker.drained):  # from spend, or an outer position
        return replace(ending, stopped=Draining("its worker is stopping") if not execution.halted else CutOff())
    shielded = (spec.guarded and step.race_is_decided()) or (ended.was_undisturbed and step.is_own_cancel())
    if not isinstance(error, Exception) or (step.cut_off() and not shielded):
        if isinstance(error, Halt) and not isinstance(error.reason, RaceLost):
            # This is another workflow's halt, which must not become an outcome of this one.
            step.note(error)
        if spec.guarded and not execution.fenced:
            ending.guarded = _cut_off(error)
        return replace(ending, stopped=CutOff())
    return await _failed(step, claim, error, late or is_timeout(error))


def _cut_off(error: BaseException) -> pb.GuardedEnding:
    message = limit.clip(describe(error), limit.ERROR_MESSAGE)
    return pb.GuardedEnding(body_end=pb.BODY_END_CUT_OFF, error=pb.Error(message=message))


async def _failed(step: StepContext, claim: pb.Attempt, error: Exception, timed_out: bool) -> Ending:
    """Describes a body's error. For a guarded step it also asks the destination, since the effect may have happened."""
    spec = step.spec
    outcome = Outcome(failure=record(error, timed_out=timed_out), raised=error)
    ending = Ending(claim.attempt, outcome, not_done=says_not_done(error), retry=retry_policy(spec.retry, error))
    if not spec.guarded:
        return ending
    ending.guarded = pb.GuardedEnding(
        body_end=_body_end(error, timed_out),
        error=outcome.failure,
        may_still_run=isinstance(error, _Cancelled | _Aborted),
    )
    if spec.reconcile is None or ending.not_done:
        return ending
    answer = await ask_destination(step, claim)
    if answer.guarded is None:  # The destination has the effect, or the execution is stopping.
        return answer
    ending.guarded.MergeFrom(answer.guarded)
    return ending


def _body_end(error: Exception, timed_out: bool) -> pb.BodyEnd:
    """Classifies the error of a guarded body that nothing outside it has stopped."""
    if timed_out:
        return pb.BODY_END_TIMED_OUT
    return pb.BODY_END_ABORTED if is_cancellation(error) else pb.BODY_END_FAILED


async def ask_destination(step: StepContext, claim: pb.Attempt | pb.Uncertain) -> Ending:
    """Runs the reconcile function, and returns its answer as an ending."""
    assert step.spec.reconcile is not None
    position = _enter(step, claim, time.monotonic())
    position.frame.reconciling = True
    ended = await _call(step, step.spec.reconcile, position)
    if isinstance(ended.value, Done):
        return Ending(claim.attempt, step.spec.outcome_of(ended.value.result))
    if isinstance(ended.value, NotDone):
        return Ending(claim.attempt, guarded=pb.GuardedEnding(found_no_effect=True))
    if ended.error is None:
        why = f"its reconcile function returned {type(ended.value).__name__}, not Done(result) or NotDone()"
    elif step.execution.fenced:
        return Ending(claim.attempt, stopped=CutOff())
    else:
        why = describe(ended.error)
    return Ending(claim.attempt, guarded=pb.GuardedEnding(reconcile_error=limit.clip(why, limit.ERROR_MESSAGE)))
