"""Gives a step's outcome to the code in its turn, and makes a cut-off look the same on every replay.

A step that the workflow's own code cancels is recorded as cut off, with the cause in the
error's details. On a replay, whatever cancelled it has usually done so again by its turn.
If that was a timer, the timer is fired then, so the code gets the very same exception.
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
from stepkeep._runtime.drive import NEVER, Latch, Rule, Wait
from stepkeep._steps.context import StepContext
from stepkeep._steps.gather import Gathering

# How long a replay waits at most for a cancellation that neither an outcome nor a timer brings about.
_LONGEST_CANCEL_WAIT = 10.0
_CANCEL_MARGIN = 1.0
# A thread waits no longer for its turn, since it may itself be what blocks the step before it.
_THREAD_PATIENCE = 10.0


def cut_off_error(step: StepContext) -> pb.Error:
    """Describes the workflow's own cancellation of a step."""
    timer = step.cause
    details: dict[str, Any]
    if timer is None:
        details = {"seconds": round(step.cancelled_after, 3)}
        if step.cancelled_after > _LONGEST_CANCEL_WAIT and step.task and not _sees_timers(step):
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


async def hand_over(step: StepContext, outcome: Outcome, record_cut_off: Callable[[], Rule[Outcome]]) -> Outcome | None:
    """Returns the outcome in its turn. A cancellation that the code is to see instead stays in `step.interruption`.

    It returns None if the sidecar cut the step off for a timeout that turns out not to reach it.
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
        outcome = await record_cut_off()  # which puts the signal back
        await _await_turn(step, outcome)

    cut_off = outcome.failure if outcome.failure is not None and outcome.failure.cut_off else None
    is_spared = False
    if cut_off is not None and step.task is not None:
        is_spared = await _replay_cut_off(step, outcome, cut_off)
    elif step.is_own_cancel() and step.may_have_timed_out:
        postpone_cancel(step)

    _end_turn(step, outcome)
    if cut_off is not None and step.interruption is not None and step.frame.step is None:
        step.execution.note_cut_off(step.id, cut_off)
    return None if is_spared else outcome


def _end_turn(step: StepContext, outcome: Outcome) -> None:
    # In a live run, threads get their results as far apart as the sidecar recorded them.
    is_sudden = outcome.failure is not None or step.entry is not None
    step.order.hand_over(step.ticket, outcome.sequence, may_pause=is_sudden and not step.frame.in_map)
    step.saw(outcome.sequence)
    if step.entry is not None and (step.spec.waits or step.spec.retry):
        for timer in step.timers:
            timer.first_wait = timer.first_wait or step.id
            timer.last_wait = step.id


async def _await_gather(step: StepContext, gathering: Gathering, outcome: Outcome) -> None:
    """Gives up the turn of a receive, but keeps it open until its gather can return."""
    assert step.task is not None
    _end_turn(step, outcome)
    gathering.note_ready(step.task)
    with step.bodiless():
        step.order.enter(step.ticket, Phase.WAITING)
        try:
            await Wait(gathering.complete, step.execution.halted)
        except asyncio.CancelledError as cancelled:
            step.note(cancelled)


async def _await_turn(step: StepContext, outcome: Outcome) -> None:
    if step.task is None and asyncio._get_running_loop() is not None:
        return  # it is blocking the loop that the other steps need
    turn = step.order.request_turn(step.ticket, outcome.sequence, step.previous_step_id)
    if turn is not None:
        until = NEVER if step.task else time.monotonic() + _THREAD_PATIENCE
        await step.patiently(waiting(Wait(turn, until=until)))


def postpone_cancel(step: StepContext) -> None:
    """Lets an outcome win over the cancellation that met it, which then lands at the task's next await.

    It lapses if the task has left the timeout's block by then.
    """
    task, timer, order = asyncio.current_task(), step.cause, step.order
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
    """Has the step cancelled as it was the first time, and reports whether it is to go on waiting instead."""
    details = json.loads(cut_off.details_json or "null")
    details = details if isinstance(details, dict) else {}
    is_sidecars = cut_off.code == "timeout" and not details
    timer = _named_timer(step, details) or step.cause
    if timer is None and step.interruption is None and cut_off.code == "timeout":
        timer = await _guess_timer(step)
    # It fires even if something else has cancelled the step already, since the code may see both.
    if timer is not None and timer.is_live() and not step.execution.halted:
        timer.note_recorded()
        timer.fire()
        await _await_turn(step, outcome)  # by when the code has reacted

    # Among several timeouts, a replay could only guess which the sidecar meant.
    is_found_again = not is_sidecars or len(step.timers) == 1
    if timer is not None and timer.is_the_latest_event() and is_found_again:
        timer.note_recorded()
    if step.interruption is not None or step.execution.halted:
        return False
    if is_sidecars:
        return bool(step.timers) and step.can_begin_afresh()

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
    """Returns the timeout that was due first, which is the one that the sidecar is told of."""
    if len(step.timers) > 1:
        await step.patiently(deduct_replayed_waits(step))
    fired = next((timer for timer in step.timers if timer.has_fired), None)
    return fired or step.earliest_timer()


async def deduct_replayed_waits(step: StepContext) -> None:
    """Takes the time of the waits that were replayed off the timeouts round a step, which the replay has restarted."""
    for timer in step.timers:
        first, last = timer.first_wait, timer.last_wait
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
    """Records the timers that have fired with no cut-off to show for it, before a step can build on that."""
    execution = step.execution
    for timer in [timer for timer in step.frame.body.firings if timer.fired_at < before]:
        # It has no serial, since several steps may send it at once, and every copy says the same.
        request = pb.BeginStepRequest(
            lease=execution.lease,
            step_id=timer.id,
            parent_step_id=timer.parent,
            cut_off=pb.Error(code="timeout", message="the workflow's own timer fired"),
            seen_sequence=timer.fired_after,
        )
        with contextlib.suppress(Invalid):  # its ID is over the limit
            verdict: pb.BeginStepResponse = await execution.connection.call(request)
            timer.body.newest_firing = max(timer.body.newest_firing, verdict.recorded.sequence)
        timer.note_recorded()


def due_timers(step: StepContext) -> list[Latch[None]]:
    """Returns what to wait for so that a body does not start under a timeout that is about to cancel it."""
    return [timer.settled for timer in step.timers if (timer.is_due or timer.has_fired) and not timer.settled]
