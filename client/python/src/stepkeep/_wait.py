"""Steps that have no body, and that the sidecar completes: sleeps, signals and children."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._execution.spec import Spec
from stepkeep._limit import Seconds
from stepkeep._steps.step import perform
from stepkeep._values.value import canonical_json, codec, encode

T = TypeVar("T")


async def sleep(name: str, seconds: Seconds) -> None:
    """Sleeps durably. The time counts from when this step was first reached, so a restart does not change it."""
    request = pb.BeginStepRequest(sleep=limit.duration("a sleep", seconds))
    spec = Spec(kind=pb.STEP_KIND_SLEEP, request=request, codec=codec("a sleep", None), follows_order=True)
    await perform(name, spec)


async def receive(name: str, value_type: type[T], *, timeout: Seconds | None = None) -> T:
    """Waits for the next signal with this name, and returns its value. The signal may have been sent earlier.

    This is a step with the signal's name. After `timeout` it raises `TimedOut`, and so does every replay. Fields that
    `value_type` lacks are ignored, because other programs write the signal. Pass `object` to accept any value.
    """
    wait = pb.Receive(signal=limit.check_id("a signal's name", name), timeout=limit.time_limit("timeout", timeout))
    values = codec(f"signal {name!r}", value_type)
    spec = Spec(kind=pb.STEP_KIND_RECEIVE, request=pb.BeginStepRequest(receive=wait), codec=values)
    value: T = await perform(name, spec, foreign=True)
    return value


@dataclass(frozen=True)
class Child:
    """A child workflow. Pass it to `child_result` to wait for its result."""

    workflow_id: str
    _step: str = field(repr=False)


async def start_child(
    step: str,
    name: str,
    input: Any = None,
    *,
    workflow_id: str = "",
    detached: bool = False,
    labels: Mapping[str, str] | None = None,
    version: str = "",
    budgets: Mapping[str, float] | None = None,
) -> Child:
    """Starts a child workflow for a worker to run. It starts exactly once, however often the parent is replayed.

    `step` names this step, and `name` is the child's registered name. Canceling the parent cancels the child, unless it
    is `detached`. The child keeps running if the parent completes or fails.
    """
    what = f"the input of child {step!r}"
    child = pb.StartChild(
        name=name, workflow_id=workflow_id, detached=detached, labels=labels, version=version, budgets=budgets
    )
    request = pb.BeginStepRequest(start_child=child)
    spec = Spec(
        kind=pb.STEP_KIND_START_CHILD,
        request=request,
        payload=None if input is None else (encode(what, input), request.start_child.input),
        input=canonical_json(what, [name, workflow_id, input]),
        given_input=input,
    )
    return Child(await perform(step, spec), step)


async def child_result(child: Child, result_type: type[T]) -> T:
    """Waits for a child to end, and returns its result.

    If the child failed, this raises a `StepError` with the child's code. If it was canceled, the code is "canceled".
    This is a step, named after the step that started the child, plus ".result".
    """
    spec = Spec(
        kind=pb.STEP_KIND_AWAIT_CHILD,
        request=pb.BeginStepRequest(await_child=pb.AwaitChild(workflow_id=child.workflow_id)),
        codec=codec(f"the result of child {child._step!r}", result_type),
        input=canonical_json("a child's ID", child.workflow_id),
    )
    result: T = await perform(f"{child._step}.result", spec)
    return result
