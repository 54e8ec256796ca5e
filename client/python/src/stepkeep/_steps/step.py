"""One call of `run` or of a wait. The sidecar decides what may happen, and the SDK reports what did."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from stepkeep._errors import Invalid
from stepkeep._execution.names import OpenCall
from stepkeep._execution.order import Phase
from stepkeep._execution.position import Position, required
from stepkeep._execution.replay import Entry
from stepkeep._execution.spec import Spec
from stepkeep._failure import Outcome
from stepkeep._runtime.cutoff import CutOff
from stepkeep._runtime.drive import CurrentTask, Operation
from stepkeep._steps.context import StepContext
from stepkeep._steps.handover import cut_off_error, hand_over
from stepkeep._steps.naming import Naming
from stepkeep._steps.verdict import LeftInTurn, Unrecorded, Verdicts

T = TypeVar("T")


class Step(StepContext):
    """An open step that can find its outcome: on record, or by following the sidecar's verdicts."""

    # A part of another step has no name, and so no naming.
    naming: Naming | None = None
    _outcome: Outcome | None = None

    def __init__(
        self, position: Position, spec: Spec, task: asyncio.Task[Any] | None, owner: Step | None = None
    ) -> None:
        super().__init__(position, spec, task, owner)
        self._verdicts = Verdicts(self, self._earlier_receives)

    def _earlier_receives(self) -> list[OpenCall]:
        return self.naming.earlier_receives() if self.naming else []

    def close(self) -> None:
        self.order.close(self.ticket)
        del self._verdicts  # the verdicts refer back to the step, which would be a reference cycle
        if self.frame.step is None or not self.id or (self.spec.fans_out and self._outcome is None):
            return
        succeeded = self._outcome is not None and self._outcome.failure is None
        made = Entry(self.id, self.spec.kind, self.spec.bound_hash, self.match_hash, self.parent, unbound=not succeeded)
        made.call_id = self.entry.call_id if self.entry else ""
        made.sequence = self._outcome.sequence if self._outcome and succeeded else 0
        self.frame.body.made += [made] if succeeded else [made, *self.made]

    @contextlib.contextmanager
    def part(self, name: str, spec: Spec) -> Iterator[Step]:
        """Opens a step that is part of this one, under an ID that no user's name can produce."""
        self.order.enter(self.ticket, Phase.RUNNING)
        part = Step(self.position, spec, self.asyncio_task, owner=self)
        try:
            part.identify(f"{self.id}/{name}")
            part.parent = self.parent
            yield part
        finally:
            part.close()

    async def result(self, *, foreign: bool = False) -> Any:
        with self.reporting():
            outcome = await self.resolve()
        return self.result_from(outcome, foreign=foreign)

    async def resolve(self) -> Outcome:
        """Returns the step's recorded outcome when its turn comes, or raises the reason why it has none."""
        while True:
            spared_by = self.earliest_timer()
            waited = spared_by.time_left() if spared_by else 0
            found = await self._find_outcome()
            if self.spec.before_hand_over is not None and self.interruption is None:
                await self.spec.before_hand_over(self, found)
            self._outcome = await hand_over(self, found, self.record_cut_off)
            if self._outcome is not None:
                return self._outcome
            self._restart(waited)

    def _restart(self, waited: float) -> None:
        """Restarts the wait under a new ID.

        The sidecar ended it for a timeout from which it turned out to be shielded.
        """
        request = self.spec.request
        if request is not None and request.HasField("sleep"):
            request.sleep.FromNanoseconds(max(request.sleep.ToNanoseconds() - int(waited * 1e9), 0))
        self.timers = tuple(timer for timer in self.timers if timer.is_live())
        self.seen_before = self.order.seen
        self._verdicts = Verdicts(self, self._earlier_receives)
        self.identify(f"{self.id}/#again")

    async def _find_outcome(self) -> Outcome:
        verdicts = self._verdicts
        try:
            return await verdicts.run_loop()
        except LeftInTurn:
            # A wait that outlives its turn is withdrawn, or it would take a later turn's signal.
            if self.spec.waits and await verdicts.withdraw():
                return await verdicts.run_loop()
            raise
        except asyncio.CancelledError as cancelled:
            self.note(cancelled)
        except CutOff:
            pass
        if self.execution.halted:
            raise CutOff
        if self.is_own_cancel():
            return await self.record_cut_off()
        # Only this call was cut off, and the execution continues. A waiting step is withdrawn, unless it ended at that
        # very moment. (A race withdraws its losers' waits itself.) A guarded step is looked up once more, because the
        # workflow must not continue past an attempt that a dead owner left uncertain.
        ended = not self.lost() and verdicts.has_waited and self.spec.waits and await verdicts.withdraw()
        if ended or self.lost() or self.spec.guarded:
            self.peek = self.outlasting = True
            with contextlib.suppress(Unrecorded):
                return await verdicts.run_loop()
        raise CutOff

    async def record_cut_off(self) -> Outcome:
        """Records the workflow's own cancellation as the step's outcome, unless it already has one.

        Returns the outcome.
        """
        self.cut_off_error = cut_off_error(self)
        self.peek = False
        self.outlasting = True
        return await self._verdicts.run_loop()

    async def look(self) -> Outcome | None:
        """Returns the recorded outcome, or None if the work must be done.

        In a losing branch, that work only replays.
        """
        self.peek = True
        try:
            return await self.resolve()
        except Unrecorded:
            return None
        except CutOff:
            if self.lost():
                return None
            raise
        finally:
            self.peek = self.outlasting = False

    async def even_if_lost(self, operation: Callable[[], Operation[T]]) -> T:
        """Runs an operation. If a lost race cuts it off, runs it again, but only to replay what is recorded."""
        try:
            return await operation()
        except CutOff:
            if not self.lost():
                raise
        self.peek = self.outlasting = True
        try:
            return await operation()
        except Unrecorded:
            raise CutOff from None


class named:
    """An async context manager that opens a step under the next ID for its name, and closes it afterwards."""

    def __init__(self, name: str, spec: Spec) -> None:
        self._name = name
        self._spec = spec

    async def __aenter__(self) -> Step:
        position = required(f"step {self._name!r}")
        if position.frame.reconciling:
            raise Invalid(
                f"step {self._name!r} is inside a reconcile function, which must ask the destination afresh; "
                "call it directly"
            )
        key = position.key("a step", self._name)
        task = await CurrentTask()
        position.frame.admit(key)
        step = Step(position, self._spec, task)
        self._step = step
        try:
            step.execution.idle_tracker.activity(+1)
            if self._spec.guarded:
                step.execution.guarded_steps.add(step.ended)
            step.naming = Naming(step, key)
            await step.naming.begin()
        except BaseException as error:
            seen = error if isinstance(error, Invalid | GeneratorExit) else step.unresolved(error)
            self._close()
            raise seen from None
        return step

    async def __aexit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        step = self._step
        if step.naming is not None:
            step.naming.end()
            step.naming = None
        step.close()
        step.execution.idle_tracker.activity(-1)
        if self._spec.guarded:
            step.execution.guarded_steps.discard(step.ended)
        step.ended.set(None)
        step.frame.release()


async def perform(name: str, spec: Spec, *, foreign: bool = False) -> Any:
    """Runs a step from start to finish. Returns its result, or raises its error."""
    async with named(name, spec) as step:
        return await step.result(foreign=foreign)
