"""A step that stays open after the call that began it, as for a reply that is streamed."""

import asyncio
import contextlib
from typing import Any

from stepkeep._drive import Call, Ended, Rule, resume
from stepkeep._errors import Halt, Invalid, StepkeepError
from stepkeep._failure import Outcome
from stepkeep._position import StepInfo, current_step, required
from stepkeep._run import spend_in, step_spec
from stepkeep._step import named
from stepkeep._value import ABSENT, NULL, Value


def _body() -> None:
    """Is never called: the step's rule is put aside where it would be."""


class Held:
    """`step` is None if it was replayed. Otherwise one of succeed, fail and abandon must end it."""

    def __init__(self, name: str) -> None:
        self.step: StepInfo | None = None
        self.result = NULL
        self._frame = required(f"step {name!r}").frame
        # Whoever takes the rule from here ends the step.
        self._paused: list[Rule[Value]] = []

    async def _advance(self, rule: Rule[Value], answer: Ended) -> None:
        while True:
            try:
                request = resume(rule, answer)
            except StopIteration as end:
                self.result = end.value
                return
            if isinstance(request, Call):
                self.step = request.context.run(current_step)
                self._paused.append(rule)
                self._frame.held[self.step.id] = self.abandon
                return
            try:
                answer = Ended(await request)
            except GeneratorExit:
                raise
            except BaseException as error:
                answer = Ended(error=error)

    async def _end(self, ended: Ended) -> None:
        try:
            rule = self._paused.pop()
        except IndexError:
            raise Invalid("the step has ended already, or its function has returned") from None
        assert self.step is not None
        del self._frame.held[self.step.id]
        await self._advance(rule, Ended(ended))

    async def succeed(self, value: Value) -> Value:
        await self._end(Ended(Outcome(value)))
        return self.result

    async def fail(self, error: BaseException) -> None:
        """Raises what `run` would if the body had raised this."""
        await self._end(Ended(error=error))

    async def abandon(self) -> None:
        """Leaves the step without an outcome, unless it has ended. A halt that follows from that sticks."""
        given_up = asyncio.CancelledError()
        try:
            with contextlib.suppress(StepkeepError, Halt):
                await self.fail(given_up)
        except asyncio.CancelledError as cancelled:
            if cancelled is not given_up:
                raise

    async def spend(self, unit: str, amount: float) -> None:
        assert self.step is not None
        await spend_in(self._frame.execution, self.step.id, unit, amount)


async def begin(name: str, *, input: Any = ABSENT, at_most_once: bool = False) -> Held:
    spec = step_spec(name, _body, input=input, at_most_once=at_most_once, result_type=Any)

    async def settle() -> Value:
        with named(name, spec) as step:
            with step.reporting():
                outcome = await step.settle()
            step.judge(outcome)
            return outcome.value

    held = Held(name)
    await held._advance(settle(), Ended())
    return held
