"""One call of `run` or of a wait. The sidecar decides what may happen to it; this side reports truthfully."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._attempt import Ending, ask_destination, attempt
from stepkeep._connection import RESEND_DELAY
from stepkeep._cutoff import CutOff, patiently, within
from stepkeep._drive import Latch, Rule, Wait, pause
from stepkeep._errors import Draining, Halt, Invalid, Restoring, StepkeepError, Uncertain
from stepkeep._failure import Outcome, Retry, parts, result_of, step_error, traced, unrecordable
from stepkeep._position import Frame, Position, RaceLost, RaceOff, required
from stepkeep._value import ANY, Codec, Unfit, Value

T = TypeVar("T")

# How long a step waits for the code to reach, in another task, the checkpoint that has to be restored first.
_RESTORE_PATIENCE = 10.0


class Unrecorded(Exception):
    """A look at a step found no outcome."""


class LeftInTurn(Invalid):
    """Ends a wait that its loop goes on without."""


@dataclass(kw_only=True)
class Spec:
    """What a step is, apart from its ID."""

    kind: pb.StepKind = pb.STEP_KIND_PLAIN
    body: Callable[[], Any] | None = None
    # In place of a body, a rule that puts a question to the sidecar.
    question: Callable[[], Rule[Any]] | None = None
    codec: Codec = ANY
    # In place of the codec, what makes an outcome of the body's result.
    convert: Callable[[Any], Outcome] | None = None
    input_hash: bytes = b""
    reconcile: Callable[[], Any] | None = None
    retry: Retry | None = None
    timeout: Duration | None = None
    # The wait or the gate, as BeginStep takes it.
    request: pb.BeginStepRequest = field(default_factory=pb.BeginStepRequest)
    # A value that is sent only if the step is not replayed, and the field of `request` that it goes in.
    payload: tuple[Value, pb.Value] | None = None
    # The canonical JSON of the action to approve.
    action: bytes | None = None
    review: pb.ApprovalTerms | None = None
    race_winner: str = ""

    def __post_init__(self) -> None:
        self.guarded = self.kind == pb.STEP_KIND_GUARDED
        self.waits = bool(self.request.WhichOneof("wait") or self.action or self.review is not None)
        self.bound_hash = self.input_hash
        if self.action is not None:
            self.bound_hash = hashlib.sha256(self.input_hash + hashlib.sha256(self.action).digest()).digest()

    def outcome_of(self, result: Any) -> Outcome:
        """The SDK's own bodies may return an outcome as it is."""
        if self.convert is not None:
            return self.convert(result)
        return result if isinstance(result, Outcome) else result_of(self.codec, result)


@contextlib.contextmanager
def named(name: str, spec: Spec) -> Iterator[Step]:
    """Gives a step its ID, and keeps its name in use."""
    position = required(f"step {name!r}")
    frame, shelf = position.frame, position.frame.execution.shelf
    if frame.reconciling:
        raise Invalid(
            f"step {name!r} is inside a reconcile function, which must ask the destination afresh; call it directly"
        )
    key = position.key("a step", name)
    step_id = frame.take(key, must_be_new=spec.guarded and not spec.bound_hash)
    ended: Latch[None] = Latch()
    try:
        shelf.activity(+1)
        if spec.guarded:
            frame.execution.guarded_steps.add(ended)
        yield Step(position, step_id, spec)
    finally:
        shelf.activity(-1)
        frame.execution.guarded_steps.discard(ended)
        ended.set(None)
        frame.release(key)


async def perform(name: str, spec: Spec, *, foreign: bool = False) -> Any:
    with named(name, spec) as step:
        return await step.result(foreign=foreign)


class Step:
    def __init__(self, position: Position, step_id: str, spec: Spec) -> None:
        self.position = position
        self.frame = position.frame
        self.execution = position.frame.execution
        self.id = step_id
        self.spec = spec
        # Asks for a recorded outcome, and begins nothing.
        self.peek = False
        # Goes on although its own call has been cut off.
        self.outlasting = False
        # What interrupted the caller, to be raised once the sidecar knows where the step stands.
        self.interruption: BaseException | None = None
        self._waited = False
        self._sent = 0.0

    def part(self, name: str, spec: Spec) -> Step:
        """Returns a step that belongs to this one, under an ID that no name could have taken."""
        return Step(self.position, f"{self.id}/{name}", spec)

    def note(self, interruption: BaseException) -> bool:
        self.interruption = self.interruption or interruption
        self.execution.cut_off_a_step = True
        self.execution.note(interruption)
        return True

    def beaten(self) -> bool:
        """Reports whether another branch of a race has ended, and only that stops this one."""
        return any(self.position.races) and not self.execution.fenced

    def lost(self) -> bool:
        return self.beaten() and not any(race and isinstance(race.value, RaceOff) for race in self.position.races)

    def cut_off(self) -> bool:
        return not self.outlasting and (self.interruption is not None or self.position.cutoff().over())

    def check(self) -> None:
        """Raises if the step may not go on."""
        if self.execution.halted:
            raise Halt(self.execution.halted.value)
        if self.execution.shelf.draining and self.frame.step is None:
            raise Draining("its worker is stopping")
        if self.cut_off():
            raise CutOff

    async def promptly(self, rule: Rule[T], *more: Latch[Any]) -> T:
        """Runs a rule that may be given up at any moment."""
        latches = (self.execution.fenced, *more)
        return await within(Wait(*latches) if self.outlasting else self.position.cutoff(*latches), rule)

    async def patiently(self, rule: Rule[T], size: int = 0) -> T:
        return await patiently(rule, self.execution.fenced, self.note, size)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns whatever leaves the step without an outcome into what the user's code is to see."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            seen = self._unsettled(error)
            if seen is error:
                raise
            raise seen from None
        if self.interruption is not None:
            raise self.interruption

    def _unsettled(self, error: BaseException) -> BaseException:
        """Halts the execution, unless the cause concerns this call alone."""
        execution = self.execution
        if self.frame.branch is not None:
            self.frame.branch.cut = True
        if isinstance(error, Halt):
            error = error.reason
        if not isinstance(error, StepkeepError | CutOff):
            self.note(error)
        if isinstance(error, Draining):
            execution.shelf.drained = True
        elif isinstance(error, StepkeepError) and not isinstance(error, Invalid | RaceLost):
            execution.halt(error)
        if execution.halted:
            self.frame.halted = True
            return self.interruption or Halt(execution.halted.value)
        if self.interruption is not None:
            return self.interruption
        if isinstance(error, Draining | RaceLost):
            return Halt(error)
        if isinstance(error, CutOff):
            late = TimeoutError(f'the step around "{self.id}" ran out of time')
            return Halt(RaceLost("another branch won the race")) if self.beaten() else late
        return error

    async def result(self, *, foreign: bool = False) -> Any:
        with self.reporting():
            outcome = await self.settle()
        return self.conclude(outcome, foreign=foreign)

    def saw(self, sequence: int) -> None:
        if (branch := self.frame.branch) is not None:
            branch.last = max(branch.last, sequence)

    def judge(self, outcome: Outcome) -> None:
        """Raises the step's recorded error, if that is its outcome."""
        self.saw(outcome.sequence)
        if outcome.failure is not None:
            raise traced(step_error(self.id, *parts(outcome.failure)), outcome.raised)

    def conclude(self, outcome: Outcome, *, foreign: bool = False) -> Any:
        self.judge(outcome)
        return self.decode(self.spec.codec, outcome.value, foreign=foreign)

    def decode(self, codec: Codec, value: Value, *, foreign: bool = False) -> Any:
        try:
            return codec.decode(value, foreign=foreign)
        except Unfit as why:
            raise self._unsettled(self.execution.mismatch(self.id, why)) from None

    async def settle(self) -> Outcome:
        """Returns the step's recorded outcome, or raises why it has none."""
        try:
            return await self._pursue()
        except LeftInTurn:
            if self.spec.waits and await self._withdraw():  # or it would take a later turn's signal
                return await self._pursue()
            raise
        except asyncio.CancelledError as cancelled:
            self.note(cancelled)
        except CutOff:
            pass
        if self.execution.halted:
            raise CutOff
        # Only this call has given up. Its step may have ended at that very moment, and
        # otherwise must not go on waiting. A race does the same for its losers when it
        # ends. Nor may the workflow go on past a dead owner's guarded attempt.
        ended = not self.lost() and self._waited and self.spec.waits and await self._withdraw()
        if ended or self.lost() or self.spec.guarded:
            self.peek = self.outlasting = True
            with contextlib.suppress(Unrecorded):
                return await self._pursue()
        raise CutOff

    async def look(self) -> Outcome | None:
        """Returns the outcome, or None if the work must be done. In a branch that has lost, that only replays."""
        self.peek = True
        try:
            return await self.settle()
        except Unrecorded:
            return None
        except CutOff:
            if self.lost():
                return None
            raise
        finally:
            self.peek = self.outlasting = False

    async def even_if_lost(self, rule: Callable[[], Rule[T]]) -> T:
        """Runs a rule, and if a lost race cuts it off, again to replay only."""
        try:
            return await rule()
        except CutOff:
            if not self.lost():
                raise
        self.peek = self.outlasting = True
        try:
            return await rule()
        except Unrecorded:
            raise CutOff from None

    async def call(self, request: Message) -> Any:
        self.check()
        return await self.promptly(self.execution.connection.call(request))

    async def _withdraw(self) -> bool:
        """Stops waiting, and reports whether the step turned out to have its outcome."""
        try:
            return await self._finish(Ending(0, withdraw=True))
        except StepkeepError:
            return False

    async def _pursue(self) -> Outcome:
        """Follows the sidecar's verdicts until the step has an outcome or is stopped."""
        execution, spec = self.execution, self.spec
        self.check()
        cached = await self.promptly(execution.replay.take(self.id))
        expected = (spec.kind, spec.bound_hash, self.frame.parent)
        if cached is not None and (cached.kind, cached.input_hash, cached.parent_step_id) == expected:
            return await self._recorded(cached.outcome)

        not_done = 0
        while True:
            self.check()
            verdict = await self.when_restored(functools.partial(self._begin, not_done))
            not_done, ending = 0, None
            match verdict.WhichOneof("verdict"):
                case "recorded":
                    if not self._waited:
                        execution.replay.fell_behind(verdict.recorded)
                    self._waited = self._waited or spec.waits  # it may have taken a signal that is yet to be fetched
                    return await self._recorded(verdict.recorded)
                case "execute":
                    execution.progress.go_live()
                    ending = await attempt(self, verdict.execute, self._sent)
                case "uncertain" if spec.reconcile is None:
                    raise Uncertain(verdict.uncertain.message)
                case "uncertain":
                    ending = await ask_destination(self, verdict.uncertain)
                    not_done = 0 if ending else verdict.uncertain.attempt
                case _ if self.peek and not verdict.waiting.uncertain:
                    raise Unrecorded
                case "waiting":
                    self._waited = True
                    execution.progress.go_live()
                    await self._wait()
                case _:
                    raise StepkeepError("the sidecar gave a verdict that this SDK does not know; upgrade the SDK")
            if ending is not None:
                if await self._finish(ending):
                    return ending.outcome
                self._waited = self._waited or spec.review is not None

    async def _recorded(self, outcome: pb.Outcome) -> Outcome:
        if outcome.HasField("error"):
            return Outcome(failure=outcome.error, sequence=outcome.sequence)
        value = await self.promptly(self.execution.connection.fetch(self.execution.id, outcome.result))
        return Outcome(value, sequence=outcome.sequence)

    async def when_restored(self, rule: Callable[[], Rule[T]]) -> T:
        """Runs a rule, again and again while a restore stands in its way."""
        since = None
        while True:
            with contextlib.suppress(Restoring):
                return await rule()
            if since is None or self.execution.restores:
                since = time.monotonic()
            elif time.monotonic() - since > _RESTORE_PATIENCE:
                raise self.execution.fault(f'the code went on to step "{self.id}" without reaching that checkpoint')
            await pause(RESEND_DELAY)
            self.check()

    async def _begin(self, not_done: int) -> pb.BeginStepResponse:
        connection, spec = self.execution.connection, self.spec
        if spec.payload is not None:
            value, place = spec.payload
            place.MergeFrom(await self.promptly(connection.send(self.execution.id, value)))
            spec.payload = None
        request = pb.BeginStepRequest(
            lease=self.execution.lease,
            step_id=self.id,
            input_hash=spec.input_hash,
            parent_step_id=self.frame.parent,
            guarded=spec.guarded,
            can_reconcile=spec.reconcile is not None,
            inspect=spec.kind == pb.STEP_KIND_INSPECT,
            not_done_attempt=not_done,
            peek=self.peek,
            timeout=spec.timeout if spec.guarded else None,
            request_id=secrets.token_hex(16) if spec.guarded else "",
            serial=next(self.execution.serials),
        )
        request.MergeFrom(spec.request)

        def sending() -> None:
            self._sent = time.monotonic()

        exchange: Callable[[], Rule[pb.BeginStepResponse]] = functools.partial(connection.call, request, sending)
        if spec.kind == pb.STEP_KIND_PLAIN and spec.action is None and self.frame.branch is None:
            return await self.promptly(exchange())
        # Once it is sent, only the reply tells whether an intent or a wait was recorded.
        await self.promptly(connection.connect())
        return await self.patiently(exchange())

    async def _wait(self) -> None:
        """Blocks until it is worth asking about the step again."""
        execution, turn_over = self.execution, Latch[None]()
        ends: list[Latch[Any]] = [execution.halted]
        if self.frame.step is None:  # a wait inside a body goes on, since that body is waited for
            ends += [execution.returned, execution.shelf.draining, turn_over]
        execution.waits[turn_over] = self.frame
        execution.shelf.wait(self.id, self.position.strand, +1)
        try:
            if self.frame.past_its_turn():
                turn_over.set(None)
            self.check()
            request = pb.AwaitStepRequest(lease=execution.lease, step_id=self.id)
            await self.promptly(execution.connection.call(request), *ends)
        except CutOff:
            self.check()
            left = LeftInTurn if turn_over else Invalid
            raise left(f'step "{self.id}" was still waiting when its function returned') from None
        finally:
            execution.shelf.wait(self.id, self.position.strand, -1)
            del execution.waits[turn_over]

    async def _report(self, ending: Ending) -> pb.FinishStepResponse:
        execution, outcome = self.execution, ending.outcome
        request = pb.FinishStepRequest(
            lease=execution.lease,
            step_id=self.id,
            attempt=ending.attempt,
            input_hash=self.spec.bound_hash,
            parent_step_id=self.frame.parent,
            not_done=ending.not_done,
            retry=ending.retry,
            race_winner=self.spec.race_winner,
            serial=next(execution.serials),
        )
        if ending.doubt:
            request.uncertain = limit.clip(ending.doubt, limit.ERROR_MESSAGE)
        elif ending.stopped is not None or ending.withdraw:
            request.interrupted = True
        elif outcome.failure is not None or outcome.audit is not None:
            request.MergeFrom(pb.FinishStepRequest(error=outcome.failure, audit=outcome.audit))
        else:
            result = await execution.connection.send(execution.id, outcome.value)
            request.MergeFrom(pb.FinishStepRequest(result=result, review=self.spec.review))
        reply: pb.FinishStepResponse = await execution.connection.call(request)
        return reply

    async def _finish(self, ending: Ending) -> bool:
        """Records an ending, and reports whether the step now has its final outcome."""
        try:
            reply = await self.patiently(self._report(ending), len(ending.outcome.value.data))
        except Invalid as error:
            if not ending.has_result():
                raise
            ending.outcome = unrecordable(str(error))
            return await self._finish(ending)
        if ending.doubt:
            raise Uncertain(f"{reply.message} ({limit.clip(ending.doubt, limit.NOTE)})")
        if ending.stopped is not None:
            raise ending.stopped
        self.execution.shelf.headway = True
        ending.outcome = ending.outcome._replace(sequence=reply.sequence)
        # After a review or an audit, the outcome is not the one that was sent.
        if (self.spec.review is not None and ending.has_result()) or ending.outcome.audit is not None:
            return False
        return reply.state in (pb.STEP_STATE_SUCCEEDED, pb.STEP_STATE_FAILED)

    @contextlib.contextmanager
    def bodiless(self) -> Iterator[None]:
        """Marks the time in which a loop, a map or a race has no body of its own to keep a workflow loaded."""
        self.execution.shelf.activity(-1)
        try:
            yield
        finally:
            self.execution.shelf.activity(+1)

    async def rejoin(self, frame: Frame) -> None:
        """Closes a frame that ran on this step's behalf."""
        with contextlib.suppress(CutOff):  # the execution is interrupted, and says so itself
            await patiently(frame.close(), self.execution.interrupted, self.note)
        if frame.halted and frame.outer is not None:
            frame.outer.halted = True
