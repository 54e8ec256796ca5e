"""Delivers a step's outcome to the code in order, and makes a cut-off look the same on every replay.

When the workflow's own code cancels a step, the step is recorded as cut off, with the cause in the error's details. On
a replay, the same cause has usually cancelled the step again by the time its turn comes. If the cause was a timer, the
SDK fires that timer then, so that the code gets exactly the same exception.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import json
import time
from collections.abc import Callable
from typing import Any

from stepkeep import _pb as pb
from stepkeep._errors import Forbidden, Invalid, NotFound
from stepkeep._execution.loop_hooks import is_watched
from stepkeep._execution.order import Phase
from stepkeep._execution.timers import Timer
from stepkeep._failure import Outcome
from stepkeep._runtime.cutoff import waiting
from stepkeep._runtime.drive import NEVER, Latch, Operation, Wait
from stepkeep._steps.context import StepContext
from stepkeep._steps.gather import Gathering

# The longest that a replay waits for a cancellation that was caused by neither an outcome nor a timer.
_LONGEST_CANCEL_WAIT = 10.0
_CANCEL_MARGIN = 1.0
# The longest that a thread waits for its turn. The thread may itself be blocking the step before it.
_THREAD_TIMEOUT = 10.0


def cut_off_error(step: StepContext) -> pb.Error:
    """Describes the workflow's own cancellation of a step."""
    timer = step.cause
    details: dict[str, Any]
    if timer is None:
        details = {"seconds": round(step.cancelled_after, 3)}
        if step.cancelled_after > _LONGEST_CANCEL_WAIT and step.asyncio_task and not _sees_timers(step):
            raise step.halt_as_ambiguous(
                step.id,
                f'step "{step.id}" was cancelled on an event loop whose timers a replay cannot fire; '
                "bound it with timeout= or stepkeep.race, or execute the workflow with stepkeep.aio.Client",
            )
    elif timer in step.timers:
        details = {"depth": step.timers.index(timer)}
    else:
        details = {"timer": timer.id}
    details |= {name: describe() for name, describe in step.spec.cut_off_details.items()}
    error = pb.Error(code="canceled", message="the workflow's own code canceled it", details_json=json.dumps(details))
    if timer is not None and not timer.is_sleep:
        error.code = "timeout"
        error.message = "the workflow's own timeout cut it off"
    return error


def _sees_timers(step: StepContext) -> bool:
    loop = step.ticket.loop
    return loop is not None and loop is step.execution.loop and is_watched(loop)


async def hand_over(
    step: StepContext, outcome: Outcome, record_cut_off: Callable[[], Operation[Outcome]]
) -> Outcome | None:
    """Returns the outcome when its turn comes. If the code should see a cancellation, that is in `step.interruption`.

    Returns None if the sidecar cut the step off for a timeout that turns out not to apply to it.
    """
    await _await_turn(step, outcome)
    has_signal = step.spec.kind == pb.STEP_KIND_RECEIVE and outcome.failure is None
    gathering = step.gathering()
    if has_signal and gathering is not None and step.interruption is None:
        await _await_gather(step, gathering, outcome)
        if not step.is_own_cancel():
            return outcome
    if has_signal and step.is_own_cancel() and step.may_return_signals():
        step.order.enter(step.ticket, Phase.CALLING)
        outcome = await record_cut_off()  # this returns the signal to its queue
        await _await_turn(step, outcome)

    cut_off = outcome.failure if outcome.failure is not None and outcome.failure.cut_off else None
    is_spared = False
    if cut_off is not None and step.asyncio_task is not None:
        is_spared = await _replay_cut_off(step, outcome, cut_off)
    elif step.may_have_timed_out and step.is_own_cancel():
        postpone_cancel(step)

    _end_turn(step, outcome)
    if cut_off is not None and step.interruption is not None and step.frame.step is None:
        step.execution.note_cut_off(step.id, cut_off)
    return None if is_spared else outcome


def _end_turn(step: StepContext, outcome: Outcome) -> None:
    # In a live run, successes reach threads as far apart as the sidecar recorded them, so they need no pause.
    is_sudden = outcome.failure is not None or step.entry is not None
    step.order.hand_over(step.ticket, outcome.sequence, may_pause=is_sudden and not step.frame.in_map)
    step.saw(outcome.sequence)
    if step.entry is not None and (step.spec.waits or step.spec.retry):
        for timer in step.timers:
            timer.first_wait = timer.first_wait or step.id
            timer.last_wait = step.id


async def _await_gather(step: StepContext, gathering: Gathering, outcome: Outcome) -> None:
    """Ends a receive's turn, but keeps the receive open until its gather can return."""
    assert step.asyncio_task is not None
    _end_turn(step, outcome)
    gathering.note_ready(step.asyncio_task)
    with step.inactive():
        step.order.enter(step.ticket, Phase.WAITING)
        try:
            await Wait(gathering.complete, step.execution.halted)
        except asyncio.CancelledError as cancelled:
            step.note(cancelled)


async def _await_turn(step: StepContext, outcome: Outcome) -> None:
    if step.asyncio_task is None and asyncio._get_running_loop() is not None:
        return  # it is blocking the loop that the other steps need
    turn = step.order.request_turn(step.ticket, outcome.sequence, step.previous_step_id)
    if turn is not None:
        until = NEVER if step.asyncio_task else time.monotonic() + _THREAD_TIMEOUT
        await step.shielded(waiting(Wait(turn, until=until)))


def postpone_cancel(step: StepContext) -> None:
    """Lets an outcome win over a simultaneous cancellation, which is then raised at the task's next await.

    The cancellation is dropped if the task has left the timeout's block by then.
    """
    task = asyncio.current_task()
    timer = step.cause
    order = step.order
    assert task is not None
    requests = task.cancelling()
    if not requests:
        return
    step.interruption = step.cause = None

    def cancel_again() -> None:
        if not task.done() and task.cancelling() >= requests:
            if timer is not None:
                order.blame(timer)
            task.cancel()
            task.uncancel()  # it is the same request

    task.get_loop().call_soon(cancel_again, context=contextvars.copy_context())


async def _replay_cut_off(step: StepContext, outcome: Outcome, cut_off: pb.Error) -> bool:
    """Cancels the step as it was cancelled on the first run. Returns true if it should keep waiting instead."""
    details = json.loads(cut_off.details_json or "null")
    details = details if isinstance(details, dict) else {}
    is_sidecars = cut_off.code == "timeout" and not details
    timer = _named_timer(step, details) or step.cause
    if timer is None and step.interruption is None and cut_off.code == "timeout":
        timer = await _guess_timer(step)
    # The timer fires even if something else has already cancelled the step, because the code may observe both.
    if timer is not None and timer.is_live() and not step.execution.halted:
        timer.note_recorded()
        timer.fire()
        await _await_turn(step, outcome)  # by its next turn, the code has reacted

    # Among several timeouts, a replay could only guess which the sidecar meant.
    is_found_again = not is_sidecars or len(step.timers) == 1
    if timer is not None and timer.is_the_latest_event() and is_found_again:
        timer.note_recorded()
    if step.interruption is not None or step.execution.halted:
        return False
    if is_sidecars:
        return bool(step.timers) and step.can_restart()

    seconds = details.get("seconds")
    took = min(seconds, _LONGEST_CANCEL_WAIT) if isinstance(seconds, int | float) else 0
    step.order.enter(step.ticket, Phase.CALLING, outcome.sequence)
    try:
        await Wait(step.execution.halted, until=max(step.opened + took, time.monotonic()) + _CANCEL_MARGIN)
    except asyncio.CancelledError as cancelled:
        step.note(cancelled)
    await _await_turn(step, outcome)
    if step.interruption is None and cut_off.code == "canceled":
        step.interruption = asyncio.CancelledError()
    return False


def _named_timer(step: StepContext, details: dict[str, Any]) -> Timer | None:
    depth = details.get("depth")
    if isinstance(depth, int) and 0 <= depth < len(step.timers):
        return step.timers[depth]
    return step.frame.body.timers.get(str(details.get("timer")))


async def _guess_timer(step: StepContext) -> Timer | None:
    """Returns the timeout that was due first. That is the one that the sidecar was told about."""
    if len(step.timers) > 1:
        await step.shielded(deduct_replayed_waits(step))
    fired = next((timer for timer in step.timers if timer.has_fired), None)
    return fired or step.earliest_timer()


async def deduct_replayed_waits(step: StepContext) -> None:
    """Deducts the duration of replayed waits from the enclosing timeouts, which the replay restarted from zero."""
    for timer in step.timers:
        first = timer.first_wait
        last = timer.last_wait
        if last and timer.is_live():
            with contextlib.suppress(NotFound, Forbidden):
                began = (await _look_at(step, first)).begin_time.ToNanoseconds()
                ended = (await _look_at(step, last)).end_time.ToNanoseconds()
                timer.shorten(timer.length - (ended - began) / 1e9 if began else NEVER)
            timer.last_wait = ""


async def _look_at(step: StepContext, step_id: str) -> pb.Step:
    execution = step.execution
    found: pb.GetStepResponse = await execution.connection.call(
        pb.GetStepRequest(workflow_id=execution.id, step_id=step_id)
    )
    return found.step


async def record_firings(step: StepContext, before: float = NEVER) -> None:
    """Records the timers that fired without cutting a step off. This must happen before a step can depend on them."""
    execution = step.execution
    for timer in [timer for timer in step.frame.body.firings if timer.fired_at < before]:
        # The request has no serial number, because several steps may send identical copies at once.
        request = pb.BeginStepRequest(
            lease=execution.lease,
            step_id=timer.id,
            parent_step_id=timer.parent,
            cut_off=pb.Error(code="timeout", message="the workflow's own timer fired"),
            seen_sequence=timer.fired_after,
        )
        with contextlib.suppress(Invalid):  # its ID is over the limit
            verdict: pb.BeginStepResponse = await execution.permits.call(request)
            timer.body.newest_firing = max(timer.body.newest_firing, verdict.recorded.sequence)
        timer.note_recorded()


def due_timers(step: StepContext) -> list[Latch[None]]:
    """Returns the latches to wait for, so that a body does not start under a timeout that is about to cancel it."""
    return [timer.done for timer in step.timers if (timer.is_due or timer.has_fired) and not timer.done]
