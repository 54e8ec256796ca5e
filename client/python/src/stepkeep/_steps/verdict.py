"""One step's calls to the sidecar: asking what to do, acting on the verdict, and reporting the result."""

from __future__ import annotations

import functools
import secrets
import time
from collections.abc import Callable
from typing import Any

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Invalid, StepkeepError, Uncertain
from stepkeep._execution.callsite import call_site
from stepkeep._execution.names import OpenCall
from stepkeep._execution.order import Phase
from stepkeep._execution.permits import EarlyStart
from stepkeep._execution.replay import Entry
from stepkeep._execution.timers import Timer
from stepkeep._failure import Outcome, unrecordable
from stepkeep._runtime.cutoff import CutOff, waiting
from stepkeep._runtime.drive import Latch, Operation, Wait
from stepkeep._steps.attempt import Ending, ask_destination, attempt
from stepkeep._steps.context import StepContext
from stepkeep._steps.handover import deduct_replayed_waits, due_timers, record_firings
from stepkeep._steps.permitted import may_use_permit
from stepkeep._values.digest import input_fields


class Unrecorded(Exception):
    """A peek found that the step has no outcome."""


class LeftInTurn(Invalid):
    """Ends a wait that was still open when its turn of a loop returned."""


class Verdicts:
    """The conversation between one step and the sidecar."""

    has_waited = False
    _has_begun = False
    _has_caught_up = False
    _has_asked = False
    # When the newest BeginStep was sent.
    _sent = 0.0
    # This is set if a permit stood for the newest BeginStep.
    _early: EarlyStart | None = None
    # The timer that the sidecar was last told of.
    _told: Timer | None = None

    def __init__(self, step: StepContext, earlier_receives: Callable[[], list[OpenCall]]) -> None:
        self._step = step
        self._earlier_receives = earlier_receives

    async def run_loop(self) -> Outcome:
        """Follows the sidecar's verdicts until the step has an outcome or is stopped."""
        step = self._step
        execution = step.execution
        spec = step.spec
        step.check()
        recorded = self._from_table(step.entry) if step.entry is not None else None
        if recorded is not None:
            step.answered.set(None)
            return await self._fetch(recorded)

        not_done = 0
        while True:
            verdict = await step.when_restored(functools.partial(self._begin, not_done))
            step.answered.set(None)
            kind = verdict.WhichOneof("verdict")
            if kind == "recorded":
                self.has_waited = self.has_waited or spec.waits  # it may have taken a signal that is yet to be fetched
                return await self._fetch(verdict.recorded)

            if kind != "execute":  # an attempt enters its own phase at once
                step.order.enter(step.ticket, Phase.CALLING)
            if execution.recheck.check is not None and self._may_change_files(verdict):
                execution.recheck.check = None
            not_done = 0
            ending = None
            match kind:
                case "execute":
                    execution.progress.go_live()
                    if step.timers:
                        await self._let_timers_fire()
                    ending = await attempt(step, verdict.execute, self._sent, self._early)
                case "catch_up":
                    step.order.enter(step.ticket, Phase.WAITING)
                    await step.cancellable(execution.catch_up(execution.replay.has_reached_all, step.ticket))
                    self._has_caught_up = True
                case "uncertain" if spec.reconcile is None:
                    raise Uncertain(verdict.uncertain.message)
                case "uncertain":
                    ending = await ask_destination(step, verdict.uncertain)
                    if ending.guarded is not None and ending.guarded.found_no_effect:
                        # The next BeginStep reports that, and starts a new attempt.
                        not_done = verdict.uncertain.attempt
                        ending = None
                case _ if step.peek and not verdict.waiting.uncertain:
                    raise Unrecorded
                case "waiting":
                    self.has_waited = True
                    execution.progress.go_live()
                    await self._wait()
                case None if (unread := self._unread_pages()) is not None:
                    raise unread
                case _:
                    raise StepkeepError("the sidecar gave a verdict that this SDK does not know; upgrade the SDK")
            step.order.enter(step.ticket, Phase.CALLING)
            if ending is not None:
                if await self._finish(ending):
                    return ending.outcome
                self.has_waited = self.has_waited or spec.review is not None
            step.check()

    def _may_change_files(self, verdict: pb.BeginStepResponse) -> bool:
        spec = self._step.spec
        runs_user_code = verdict.HasField("execute") and not spec.is_builtin and spec.kind != pb.STEP_KIND_INSPECT
        return runs_user_code or spec.kind in (pb.STEP_KIND_START_CHILD, pb.STEP_KIND_AWAIT_CHILD)

    def _from_table(self, entry: Entry) -> pb.Outcome | None:
        step = self._step
        if not entry.outcome or self._is_unseen():
            return None
        if (entry.kind, entry.input_hash, entry.parent) != (step.spec.kind, step.spec.bound_hash, step.parent):
            return None
        encoded = entry.outcome
        entry.outcome = b""
        return pb.Outcome.FromString(encoded)

    def _is_unseen(self) -> bool:
        return self._step.cut_off_error is not None and self._step.may_return_signals()

    def _unread_pages(self) -> StepkeepError | None:
        """For a new effect, returns the error that kept the replay table from being read, if there was one.

        Without the whole table, nobody can tell whether the replay has diverged. So the effect must not begin.
        """
        step = self._step
        return step.execution.replay.error if step.spec.is_effect and step.entry is None else None

    async def _fetch(self, outcome: pb.Outcome) -> Outcome:
        step = self._step
        step.previous_step_id = outcome.previous_step_id
        if outcome.HasField("error"):
            return Outcome(failure=outcome.error, sequence=outcome.sequence)
        fetch = step.execution.connection.fetch(step.execution.id, outcome.result)
        if not outcome.result.HasField("blob"):
            return Outcome(await fetch, sequence=outcome.sequence)
        step.order.enter(step.ticket, Phase.CALLING, outcome.sequence)
        return Outcome(await step.cancellable(fetch), sequence=outcome.sequence)

    async def _let_timers_fire(self) -> None:
        step = self._step
        for done in due_timers(step):
            step.order.enter(step.ticket, Phase.WAITING)
            await step.shielded(waiting(Wait(done, step.execution.halted)))

    async def _prepare(self) -> None:
        """Does what must come before a step may begin."""
        step = self._step
        spec = self._step.spec
        execution = step.execution
        if spec.payload is not None:
            value, place = spec.payload
            place.MergeFrom(await step.cancellable(execution.connection.send(execution.id, value)))
            spec.payload = None
        is_on_record = step.entry is not None and step.entry.sequence > 0
        if self._has_begun or step.peek or is_on_record:
            return
        if step.cut_off_error is not None:
            await step.cancellable(record_firings(step, before=step.opened))
            return
        if spec.is_effect and execution.replay.has_more:
            await step.cancellable(execution.replay.read_to_end())
        if spec.kind == pb.STEP_KIND_RECEIVE:
            await self._follow_earlier_receives()
        cause = step.order.cause
        if isinstance(cause, Timer) and cause.is_sleep:  # it needs a record if it turns out to have cancelled a step
            await step.cancellable(waiting(Wait(cause.done)))
        if step.frame.body.firings:
            await step.cancellable(record_firings(step))
        if step.timers:
            await step.cancellable(deduct_replayed_waits(step))
        self._has_begun = True

    async def _follow_earlier_receives(self) -> None:
        """Makes receives take signals in the order of the calls.

        An earlier receive that is being cancelled may return its signal to the queue, so this one waits for it.
        """
        step = self._step
        for earlier in self._earlier_receives():
            ahead = Wait(earlier.ended) if earlier.is_being_cancelled() else Wait(earlier.ended, earlier.answered)
            if not ahead.over():
                step.order.enter(step.ticket, Phase.WAITING)
                await step.cancellable(waiting(ahead))
                step.order.enter(step.ticket, Phase.CALLING)

    async def _begin(self, not_done: int) -> pb.BeginStepResponse:
        step = self._step
        spec = self._step.spec
        permits = step.execution.permits
        recheck = step.execution.recheck
        if recheck.check is not None and not step.peek and step.cut_off_error is None:
            await recheck.after_waits(step)
        await self._prepare()
        request = self._request(not_done)
        self._early = self._start_early(request)
        self._has_asked = True
        if self._early is not None:
            self._sent = self._early.started
            return self._early.verdict()

        def sending() -> None:
            self._sent = time.monotonic()

        exchange: Callable[[], Operation[pb.BeginStepResponse]] = functools.partial(permits.call, request, sending)
        if spec.kind == pb.STEP_KIND_PLAIN and spec.action is None and step.frame.branch is None:
            return await step.cancellable(exchange())
        # Once it is sent, only the reply tells whether an intent or a wait was recorded.
        await step.cancellable(step.execution.connection.connect())
        return await step.shielded(exchange())

    def _start_early(self, request: pb.BeginStepRequest) -> EarlyStart | None:
        """Uses the execution's permit in place of a request, if it can."""
        permits = self._step.execution.permits
        # The permit is read first. A step that another thread begins during the checks then voids it.
        permit = permits.held
        if permit is None or self._has_asked or not may_use_permit(self._step, request):
            return None
        return permits.start(permit, request)

    def _request(self, not_done: int) -> pb.BeginStepRequest:
        step = self._step
        spec = self._step.spec
        execution = step.execution
        # A field costs time even if it is empty, so those that most steps lack are set only when needed.
        request = pb.BeginStepRequest(
            lease=execution.lease,
            step_id=step.id,
            input_hash=spec.input_hash,
            match_hash=step.match_hash,
            parent_step_id=step.parent,
            serial=next(execution.serials),
            seen_sequence=max(step.seen_before, step.frame.body.newest_firing),
            builtin=spec.is_builtin,
        )
        if step.peek or self._unread_pages() is not None:
            request.peek = True
        if step.claims_first:
            request.claim_first = True
        if step.cut_off_error is not None:
            request.cut_off.CopyFrom(step.cut_off_error)
            request.unseen = self._is_unseen()
        if spec.kind == pb.STEP_KIND_INSPECT:
            request.inspect = True
        if spec.guarded:
            request.guarded = True
            request.can_reconcile = spec.reconcile is not None
            request.not_done_attempt = not_done
            request.request_id = secrets.token_hex(16)
            if spec.timeout is not None:
                request.timeout.CopyFrom(spec.timeout)
        if spec.request is not None:
            request.MergeFrom(spec.request)
        described = spec.input or spec.action
        if described is not None and not spec.fans_out:
            request.input_fields.extend(input_fields(described))
        if spec.is_effect:
            request.call_site.MergeFrom(call_site(step.stack))
            request.unreached_step_ids.extend(execution.replay.unreached())
            request.caught_up = self._has_caught_up

        # The sidecar keeps the first deadline that it is given. To replace it, one call with no deadline must come
        # between.
        if self._told is None or self._told.is_live():
            self._told = self._told or step.earliest_timer()
        else:
            self._told = None
        if self._told is not None:
            request.cut_off_in.FromNanoseconds(int(min(self._told.time_left(), limit.CENTURY.total_seconds()) * 1e9))
        return request

    async def _wait(self) -> None:
        """Blocks until it is worth asking about the step again."""
        step = self._step
        execution = step.execution
        turn_over = Latch[None]()
        if self._told is None and step.earliest_timer() is not None:
            return
        ends: list[Latch[Any]] = [execution.halted]
        if step.frame.step is None:  # a wait inside a body goes on, since that body is waited for
            ends += [execution.returned, execution.idle_tracker.draining, turn_over]
        lifted = [self._told.done] if self._told is not None and step.cut_off_error is None else []

        execution.waits[turn_over] = step.frame.past_its_turn
        for timer in step.timers:
            timer.known_through.add(step)
        step.order.enter(step.ticket, Phase.WAITING)
        execution.idle_tracker.wait(step.id, step.position.task, +1)
        try:
            if step.frame.past_its_turn():
                turn_over.set(None)
            step.check()
            request = pb.AwaitStepRequest(lease=execution.lease, step_id=step.id)
            await step.cancellable(execution.connection.call(request), *ends, *lifted)
        except CutOff:
            step.check()
            if any(ends):
                left = LeftInTurn if turn_over else Invalid
                raise left(f'step "{step.id}" was still waiting when its function returned') from None
        finally:
            execution.recheck.note_wait()
            execution.idle_tracker.wait(step.id, step.position.task, -1)
            step.order.enter(step.ticket, Phase.CALLING)
            for timer in step.timers:
                timer.known_through.discard(step)
            del execution.waits[turn_over]

    async def withdraw(self) -> bool:
        """Withdraws the step's wait. Returns whether the step turned out to have an outcome already."""
        try:
            return await self._finish(Ending(0, withdraw=True))
        except StepkeepError:
            return False

    def _report(self, ending: Ending) -> Operation[pb.FinishStepResponse]:
        if not ending.has_result():
            return self._send_finish(ending)
        execution = self._step.execution
        send = functools.partial(self._send_finish, ending)
        return execution.connection.record(execution.id, ending.outcome.value, send)

    def _send_finish(self, ending: Ending, result: pb.Value | None = None) -> Operation[pb.FinishStepResponse]:
        step = self._step
        outcome = ending.outcome
        execution = step.execution
        spec = step.spec
        request = pb.FinishStepRequest(
            lease=execution.lease,
            step_id=step.id,
            attempt=ending.attempt,
            input_hash=spec.bound_hash,
            match_hash=step.match_hash,
            parent_step_id=step.parent,
            not_done=ending.not_done,
            retry=ending.retry,
            race_winner=spec.race_winner,
            serial=next(execution.serials),
            seen_sequence=step.seen_before,
            builtin=spec.is_builtin,
        )
        if ending.guarded is not None:
            request.guarded_ending.CopyFrom(ending.guarded)
        elif ending.stopped is not None or ending.withdraw:
            request.interrupted = True
        elif result is None:
            request.MergeFrom(pb.FinishStepRequest(error=outcome.failure, audit=outcome.audit))
        else:
            request.result.CopyFrom(result)
            if spec.review is not None:
                request.review.CopyFrom(spec.review)
        if self._early is not None and ending.attempt == 1:
            execution.permits.finish(self._early, request)
        return execution.permits.call(request)

    async def _finish(self, ending: Ending) -> bool:
        """Records an ending. Returns whether the step now has its final outcome."""
        step = self._step
        try:
            reply = await step.shielded(self._report(ending), len(ending.outcome.value.data))
        except Invalid as error:
            if ending.guarded is not None:
                # A sidecar older than this SDK refuses the report. The workflow must not go on as if the step failed.
                why = f'the sidecar refused the end of guarded step "{step.id}", and may need an upgrade: {error}'
                raise Uncertain(why) from None
            if not ending.has_result():
                raise
            ending.outcome = unrecordable(str(error))
            if step.spec.guarded:
                # Recording this failure would tell the workflow that the effect did not happen.
                ending.guarded = pb.GuardedEnding(body_end=pb.BODY_END_RESULT_LOST, error=ending.outcome.failure)
            return await self._finish(ending)
        if reply.uncertain_reason:
            raise Uncertain(f"{reply.message} ({reply.uncertain_reason})")
        if ending.stopped is not None:
            raise ending.stopped
        step.execution.idle_tracker.made_progress = True
        step.previous_step_id = reply.previous_step_id
        ending.outcome = ending.outcome.recorded_at(reply.sequence)
        # After a review or an audit, the outcome is not the one that was sent.
        if (step.spec.review is not None and ending.has_result()) or ending.outcome.audit is not None:
            return False
        return reply.state in (pb.STEP_STATE_SUCCEEDED, pb.STEP_STATE_FAILED)
