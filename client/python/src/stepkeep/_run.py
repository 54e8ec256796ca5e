"""Steps that have a body, and the progress and spending that code can report."""

import functools
import secrets
import uuid
import weakref
from collections.abc import Callable
from datetime import UTC, datetime
from types import FunctionType, MethodType
from typing import Any, TypedDict, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._approval import Approval, Review, asking, terms
from stepkeep._errors import Halt, Invalid, StepkeepError
from stepkeep._execution.execution import Execution
from stepkeep._execution.position import required
from stepkeep._execution.spec import Spec
from stepkeep._failure import Retry
from stepkeep._limit import Seconds
from stepkeep._runtime.cutoff import CutOff, shielded
from stepkeep._runtime.drive import Operation
from stepkeep._steps.step import perform
from stepkeep._values.value import ABSENT, Codec, canonical_json, result_codec

T = TypeVar("T")


class StepOptions(TypedDict, total=False):
    """The keyword arguments of `run`."""

    input: Any
    at_most_once: bool
    retry: Retry | None
    timeout: Seconds | None
    approval: Approval | None
    review: Review | None
    result_type: Any


_codecs: weakref.WeakKeyDictionary[FunctionType, Codec] = weakref.WeakKeyDictionary()


def _result_codec(name: str, fn: Callable[..., Any], result_type: Any) -> Codec:
    """Returns the codec of a step's result.

    It is cached, because reading an annotation is slower than a replayed step.
    """
    function = fn.__func__ if isinstance(fn, MethodType) else fn
    if result_type is not ABSENT or not isinstance(function, FunctionType):
        return result_codec(f"step {name!r}", fn, result_type)
    if not function.__annotations__ and not function.__dict__:  # such as a lambda, which is new at each call
        return result_codec(f"step {name!r}", fn, Any)
    results = _codecs.get(function)
    if results is None:
        results = result_codec(f"step {name!r}", fn, ABSENT)
        _codecs[function] = results
    return results


def step_spec(
    name: str,
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    *,
    input: Any = ABSENT,
    at_most_once: bool = False,
    reconcile: Callable[[], Any] | None = None,
    retry: Retry | None = None,
    timeout: Seconds | None = None,
    approval: Approval | None = None,
    review: Review | None = None,
    result_type: Any = ABSENT,
) -> Spec:
    # A mistake here would otherwise show only after the body had had its effect.
    if not (retry is None or isinstance(retry, Retry)) or not (reconcile is None or callable(reconcile)):
        raise Invalid(f"step {name!r} needs a stepkeep.Retry for retry, and a function for reconcile")
    results = _result_codec(name, fn, result_type)
    gate = asking(name, "gate", terms(approval.expires_in, approval.stale_after), approval.action) if approval else {}
    return Spec(
        kind=pb.STEP_KIND_GUARDED if at_most_once or reconcile is not None else pb.STEP_KIND_PLAIN,
        body=functools.partial(fn, *args),
        codec=results,
        input=None if input is ABSENT else canonical_json(f"the input of step {name!r}", input),
        given_input=input,
        reconcile=reconcile,
        retry=retry,
        timeout=limit.time_limit("timeout", timeout),
        review=terms(review.expires_in, answer=results) if review else None,
        **gate,
    )


def run(name: str, fn: Callable[..., Any], args: tuple[Any, ...] = (), **options: Any) -> Operation[Any]:
    return perform(name, step_spec(name, fn, args, **options))


async def _run_interchangeable(name: str, fn: Callable[[], Any], result_type: type) -> Any:
    """Runs a step whose result would suit any other call of the same name equally well."""
    spec = step_spec(name, fn, result_type=result_type)
    spec.follows_order = True
    spec.has_own_body = True
    return await perform(name, spec)


async def now() -> datetime:
    """Returns the current time in UTC. A replay gets the same time. This is a step named "now"."""
    recorded: datetime = await _run_interchangeable("now", lambda: datetime.now(UTC), datetime)
    return recorded


async def new_id() -> str:
    """Returns a random UUID. A replay gets the same one. This is a step named "new-id"."""
    recorded: str = await _run_interchangeable("new-id", lambda: str(uuid.uuid4()), str)
    return recorded


def progress(done: int, total: int = 0, note: str = "") -> None:
    """Reports that `done` of `total` units of work are done, for `stepkeep status` and `stepkeep watch` to show.

    This does not block. If reports come in quick succession or during a replay, only the last is recorded.
    """
    report = pb.Progress(done=max(done, 0), total=max(total, 0), note=limit.clip(note, limit.NAME))
    required("progress").frame.execution.progress.report(report)


async def send_or_halt(execution: Execution, request: pb.RecordSpendRequest | pb.DeclarePlanRequest) -> None:
    """Sends a request that is not a step. If it fails, the execution halts."""
    await call_or_halt(execution, execution.permits.call(request))


async def call_or_halt(execution: Execution, calls: Operation[Any]) -> None:
    """Runs calls to the sidecar to their end. If they fail, the execution halts, and the calling step does not fail."""
    interruptions: list[BaseException] = []

    def noted(interruption: BaseException) -> None:
        interruptions.append(interruption)
        execution.note(interruption)

    try:
        await shielded(calls, execution.fenced, noted)
    except Invalid:
        raise
    except (StepkeepError, CutOff) as error:
        reason = execution.halt(error) if isinstance(error, StepkeepError) else execution.halted.value
        raise Halt(reason) from None
    finally:
        if interruptions:
            raise interruptions[0]


async def spend_in(execution: Execution, step_id: str, unit: str, amount: float, request_id: str = "") -> None:
    """Records spending for a step. A workflow counts each `request_id` only once."""
    limit.check_id("a unit", unit)
    request_id = request_id or secrets.token_hex(16)
    await send_or_halt(
        execution,
        pb.RecordSpendRequest(lease=execution.lease, step_id=step_id, unit=unit, amount=amount, request_id=request_id),
    )


async def spend(unit: str, amount: float) -> None:
    """Adds to the workflow's total for a unit, such as "tokens" or "usd". Returns once the amount is on disk.

    Call it in a step's body as soon as you know the cost. The amount then counts even if the attempt fails, and a
    replay does not count it again.
    """
    frame = required("spend").frame
    if frame.step is None:
        raise Invalid("spend is outside any step, where every replay would count it again; call it in a step's body")
    await spend_in(frame.execution, frame.step.id, unit, amount)
