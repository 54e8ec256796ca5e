"""Checkpoints that a workflow can go back to, and the loop that resumes at its newest checkpoint."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import pydantic

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._environment import Environment, Environments, OneWorkspace, check_skipped
from stepkeep._errors import Invalid
from stepkeep._execution.position import Frame, context_at, required
from stepkeep._execution.spec import Spec
from stepkeep._failure import Outcome, record
from stepkeep._limit import Seconds
from stepkeep._plan import Audit, Finding, evidence_text, finding_message
from stepkeep._runtime.drive import Call, Wait
from stepkeep._save import report_skipped
from stepkeep._steps.attempt import Done
from stepkeep._steps.handover import postpone_cancel, record_firings
from stepkeep._steps.step import Step, named
from stepkeep._steps.verdict import Unrecorded
from stepkeep._transport.connection import log
from stepkeep._values.value import ABSENT, Codec, Value, annotation, codec, encode


@dataclass(frozen=True)
class Mark:
    """A checkpoint that the workflow has passed. `notes` has the note of each rewind to it, oldest first."""

    number: int
    name: str
    notes: list[str]


class CheckpointOptions(TypedDict, total=False):
    """The keyword arguments of `checkpoint` and `loop`."""

    workspace: OneWorkspace | Sequence[OneWorkspace] | None
    environments: Mapping[str, Environment] | None
    evidence: Mapping[str, Any] | None
    valid_for: Seconds | None
    audit: Audit | None


def _state_codec(name: str, reader: Callable[..., Any], example: Any, kind: Any = ABSENT) -> Codec:
    """Returns the codec of a state. Its type is that of `reader`'s parameter, or else the class of `example`."""
    what = f"the state of {name!r}"
    if kind is ABSENT:
        kind = annotation(what, reader, 0)
    if kind is Any and (dataclasses.is_dataclass(example) or isinstance(example, pydantic.BaseModel)):
        kind = type(example)
    return codec(what, kind)


def _go_on_despite_cancel(step: Step) -> None:
    """Defers a timeout that arrived while a checkpoint was being saved, so that it cancels the next wait instead."""
    if step.is_own_cancel() and step.may_have_timed_out:
        postpone_cancel(step)


class _Saver:
    """Saves or replays one checkpoint, or every checkpoint of one loop."""

    def __init__(
        self,
        name: str,
        example: Any,
        *,
        workspace: OneWorkspace | Sequence[OneWorkspace] | None = None,
        environments: Mapping[str, Environment] | None = None,
        evidence: Mapping[str, Any] | None = None,
        valid_for: Seconds | None = None,
        audit: Audit | None = None,
    ) -> None:
        body = required(f"checkpoint {name!r}").frame.step
        if body:
            raise Invalid(
                f'checkpoint {name!r} is inside step "{body.id}", which a rewind could not enter halfway; '
                "save it between steps"
            )
        if not isinstance(audit, Audit | None):
            raise Invalid(f"checkpoint {name!r} needs a stepkeep.Audit for audit")
        self._name = limit.check_id("a checkpoint's name", name)
        self._environments = Environments(() if workspace is None else workspace, environments or {})
        self._terms = pb.SaveCheckpointRequest(
            evidence=evidence_text(evidence), valid_for=limit.time_limit("valid_for", valid_for)
        )
        self._audit = (audit, _state_codec(name, audit.check, example)) if audit else None
        self._audit_timeout = limit.time_limit("timeout", audit.timeout) if audit else None

    async def save(self, step: Step, state: Value, turn: pb.Turn | None = None) -> Mark:
        execution = step.execution
        audit = self._audit if turn is None or turn.number > 0 else None
        request = pb.SaveCheckpointRequest(
            lease=execution.lease,
            step_id=step.id,
            parent_step_id=step.parent,
            name=self._name,
            turn=turn,
            audited=audit is not None,
        )

        async def reach() -> tuple[pb.SaveCheckpointResponse, bool]:
            await step.cancellable(record_firings(step))
            saved, replayed = await step.when_restored(lambda: self._send(step, request, state))
            await self._environments.restore_or_check(step, saved)
            return saved, replayed

        with step.reporting():
            saved, replayed = await step.even_if_lost(reach)
            _go_on_despite_cancel(step)
        found = saved.checkpoint
        step.saw(found.sequence)
        if found.damage:
            log.warning(
                "checkpoint %d of %r is damaged, and may lack notes: %s", found.number, execution.id, found.damage
            )
        if audit is not None:
            # A loop continues from the recorded state, so its state needs no loading.
            await self._run_audit(step, *audit, found.number, None if replayed and turn is None else state)
        return Mark(found.number, self._name, list(saved.notes))

    async def _send(
        self, step: Step, common: pb.SaveCheckpointRequest, state: Value
    ) -> tuple[pb.SaveCheckpointResponse, bool]:
        """Saves the checkpoint. The flag is true if it was already recorded, perhaps with a different state."""
        execution = step.execution
        request = pb.SaveCheckpointRequest()
        request.CopyFrom(common)
        if step.peek or self._environments or (self._audit and not common.turn.loop_id) or not execution.progress.live:
            request.peek = True
            found: pb.SaveCheckpointResponse = await step.call(request)
            if found.HasField("checkpoint"):
                return found, True
            if step.peek:
                raise Unrecorded
            execution.progress.go_live()
            await execution.recheck.after_waits(step)
            request.peek = False
            request.since_sequence = found.sequence
            request.snapshots.extend(await self._environments.snapshot(step, found.bases))
        request.MergeFrom(self._terms)

        async def save_with(carried: pb.Value) -> pb.SaveCheckpointResponse:
            step.check()
            request.state.CopyFrom(carried)
            reply: pb.SaveCheckpointResponse = await execution.permits.call(request)
            return reply

        saved = await step.cancellable(execution.connection.record(execution.id, state, save_with))
        execution.idle_tracker.made_progress = True
        if request.snapshots:
            execution.recheck.check = self._environments.check_of(saved.checkpoint)
        return saved, False

    async def _run_audit(self, owner: Step, audit: Audit, states: Codec, number: int, state: Value | None) -> None:
        """Runs the audit. With no `state` it loads the recorded one, because that is the state a pass would verify."""

        def outcome_of(finding: Finding) -> Outcome:
            try:
                return Outcome(audit=pb.Audit(checkpoint=number, finding=finding_message(finding)))
            except Invalid as error:
                return Outcome(failure=record(error))

        execution = owner.execution
        spec = Spec(kind=pb.STEP_KIND_INSPECT, convert=outcome_of, retry=audit.retry, timeout=self._audit_timeout)
        with owner.part("#audit", spec) as step, step.reporting():
            outcome = await step.look() if state is None else None
            if outcome is None:
                if state is None:
                    loaded = await step.call(pb.LoadCheckpointRequest(workflow_id=execution.id, checkpoint=str(number)))
                    state = await step.cancellable(execution.connection.fetch(execution.id, loaded.state))
                spec.body = functools.partial(audit.check, owner.decode(states, state))
                outcome = await step.resolve()
        step.raise_if_failed(outcome)


async def checkpoint(name: str, state: Any = None, **options: Unpack[CheckpointOptions]) -> Mark:
    """Saves a state, and any workspace and environments, as a point that the workflow can be rewound to.

    A checkpoint is a step, so a replay saves nothing. After a rewind, the environments are restored when the code
    reaches the checkpoint again.
    """
    saver = _Saver(name, state, **options)
    encoded = encode(f"the state of checkpoint {name!r}", state)
    async with named(name, Spec(outlasts_cancel=True)) as step:
        return await saver.save(step, encoded)


async def loop(name: str, initial: Any, turn: Callable[[Any], Any], state_type: Any, options: CheckpointOptions) -> Any:
    saver = _Saver(name, initial, **options)
    states = _state_codec(name, turn, initial, state_type)
    async with named(name, Spec(outlasts_cancel=True)) as step:
        with step.reporting():
            at, encoded = await step.even_if_lost(lambda: _newest_turn(step))
            _go_on_despite_cancel(step)
        state = initial
        while True:
            encoded = encoded or encode(f'the state after turn {at.number} of loop "{step.id}"', state, states)
            with step.part(str(at.number), Spec(outlasts_cancel=True)) as part:
                state = part.decode(states, encoded)
                mark = await saver.save(part, encoded, at)
            if at.last:
                return state
            state = await _run_turn(step, at.number + 1, mark, functools.partial(turn, state))
            at = pb.Turn(loop_id=step.id, number=at.number + 1, last=isinstance(state, Done))
            encoded = None
            if at.last:
                state = state.result


async def _newest_turn(step: Step) -> tuple[pb.Turn, Value | None]:
    """Returns the turn that a loop resumes after, and its state. For a new loop, returns turn 0 and None."""
    execution = step.execution
    step.check()
    if execution.resumed:
        loaded = await step.call(pb.LoadCheckpointRequest(workflow_id=execution.id, loop_id=step.id))
        report_skipped(execution.id, loaded)
        await check_skipped(step, loaded.resumed_from)
        if loaded.HasField("checkpoint"):
            return loaded.checkpoint.turn, await step.cancellable(
                execution.connection.fetch(execution.id, loaded.state)
            )
    return pb.Turn(loop_id=step.id), None


async def _run_turn(step: Step, number: int, mark: Mark, turn: Callable[[], Any]) -> Any:
    """Runs one turn in its own frame, so that a long loop does not accumulate memory."""
    outer = step.frame
    frame = Frame(step.execution, outer.body, parent=outer.parent, ticket=step.ticket, outer=outer, branch=outer.branch)
    position = step.position._replace(frame=frame, path=f"{step.id}/{number}/", notes=tuple(mark.notes))

    def interrupted(interruption: BaseException) -> bool:
        step.note(interruption)
        return True

    with step.inactive(), step.reporting():
        ended = await Call(turn, context_at(position), Wait(), interrupted)
        frame.returned = True
        for turn_over, past_its_turn in step.execution.waits.copy().items():
            if past_its_turn():
                turn_over.set(None)
        await step.rejoin(frame)
    return ended.unwrap()


def notes() -> list[str]:
    """Inside a turn of a loop, returns the note of each rewind to the checkpoint that the turn began from."""
    return list(required("notes").notes)
