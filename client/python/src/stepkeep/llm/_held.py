"""A step that stays open after the call that began it, as for a reply that is streamed."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Generator
from typing import Any

from stepkeep import _pb as pb
from stepkeep._errors import Halt, Invalid, StepkeepError
from stepkeep._execution.position import StepInfo, current_step, required
from stepkeep._failure import Outcome
from stepkeep._run import spend_in, step_spec
from stepkeep._runtime.drive import Call, Ended, Operation
from stepkeep._steps.context import Abandoned
from stepkeep._steps.step import Step, named
from stepkeep._values.value import NULL, Value


def _body() -> None:
    """A placeholder that is never called. The step's operation is paused at the point where it would be."""


class _Midway:
    """A request that pauses a replayed step at the point where it was cut off."""

    def __init__(self, step_id: str, progress: Any) -> None:
        self.step_id = step_id
        self.progress = progress

    def __await__(self) -> Generator[Any, Ended, Ended]:
        return (yield self)


async def _stop_midway(step: Step, outcome: Outcome) -> None:
    if outcome.failure is None or not outcome.failure.cut_off:
        return
    match json.loads(outcome.failure.details_json or "null"):
        case {"progress": progress} if progress is not None:
            ended = await _Midway(step.id, progress)
            if ended.error is not None:
                step.note(ended.error)


class HeldStep:
    """A step whose operation is paused where its body would run, so that the caller can do the work.

    `step` is None if the step was replayed. Otherwise the caller must end it with `succeed`, `fail` or `abandon`.

    If the replayed step was cut off midway, `progress` says how far it got. The caller replays up to that point, and
    then ends it with `reach_cut_off` or `abandon`.
    """

    def __init__(self, name: str) -> None:
        self.step: StepInfo | None = None
        self.result = NULL
        self.progress: Any = None
        self._id = ""
        self._open_step: Step | None = None
        self._frame = required(f"step {name!r}").frame
        # The paused operation. Whoever pops it ends the step, so two threads cannot both do that.
        self._paused: list[Operation[Value]] = []

    async def _advance(self, operation: Operation[Value], answer: Ended) -> None:
        while True:
            try:
                request = operation.send(answer.value) if answer.error is None else operation.throw(answer.error)
            except StopIteration as end:
                self.result = end.value
                return
            if isinstance(request, Call):
                self.step = request.context.run(current_step)
                self._pause(operation, self.step.id)
                return
            if isinstance(request, _Midway):
                self.progress = request.progress
                self._pause(operation, request.step_id)
                return
            try:
                answer = Ended(await request)
            except GeneratorExit:
                raise
            except BaseException as error:
                answer = Ended(error=error)

    def _pause(self, operation: Operation[Value], step_id: str) -> None:
        self._id = step_id
        self._paused.append(operation)
        self._frame.held[step_id] = self.abandon

    async def _end(self, ended: Ended) -> None:
        try:
            operation = self._paused.pop()
        except IndexError:
            raise Invalid("the step has ended already, or its function has returned") from None
        self.progress = None
        del self._frame.held[self._id]
        await self._advance(operation, Ended(ended))

    async def succeed(self, value: Value) -> Value:
        await self._end(Ended(Outcome(value)))
        return self.result

    async def fail(self, error: BaseException) -> None:
        """Raises what `run` would if the body had raised this."""
        await self._end(Ended(error=error))

    async def reach_cut_off(self) -> None:
        """Raises what the caller got at this point the first time."""
        await self._end(Ended())

    def note(self, why: BaseException | None) -> None:
        """Remembers the cause of a cancellation, which would no longer be known after the next wait."""
        if self._open_step is not None and isinstance(why, asyncio.CancelledError):
            self._open_step.note(why)

    def is_cut_off_by(self, why: BaseException | None) -> bool:
        """Returns whether `abandon` will record a cut-off. Call it at once, while the cause is still known."""
        if self._open_step is None or not isinstance(why, asyncio.CancelledError):
            return False
        self.note(why)
        return self._open_step.is_own_cancel()

    async def abandon(self, why: BaseException | None = None) -> None:
        """Abandons the step, unless it has ended. If that causes a halt, the next step raises it.

        It has no outcome then, unless `why` is a cancellation by the workflow's own code.
        """
        given_up = why if isinstance(why, asyncio.CancelledError) else Abandoned()
        try:
            with contextlib.suppress(StepkeepError, Halt):
                await self.fail(given_up)
        except asyncio.CancelledError as cancelled:
            if cancelled is not given_up:
                raise

    async def spend(self, unit: str, amount: float, request_id: str = "") -> None:
        assert self.step is not None
        await spend_in(self._frame.execution, self.step.id, unit, amount, request_id)


async def begin(name: str, input: Any, progress: Callable[[], Any], prompt_tokens: int) -> HeldStep:
    """Begins a held step. If the workflow cuts it off, what `progress` returns is recorded with the cut-off."""
    spec = step_spec(name, _body, input=input, result_type=Any)
    spec.cut_off_details["progress"] = progress
    spec.is_model_call = True
    spec.request = pb.BeginStepRequest(prompt_tokens=prompt_tokens)
    spec.before_hand_over = _stop_midway

    async def resolve() -> Value:
        async with named(name, spec) as step:
            held._open_step = step
            with step.reporting():
                outcome = await step.resolve()
            step.raise_if_failed(outcome)
            return outcome.value

    held = HeldStep(name)
    await held._advance(resolve(), Ended())
    return held
