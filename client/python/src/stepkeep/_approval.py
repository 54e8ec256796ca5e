"""Steps that wait for a person."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._execution.spec import Spec
from stepkeep._limit import Seconds
from stepkeep._steps.step import perform
from stepkeep._values.value import Codec, Value, canonical_json, codec

T = TypeVar("T")


@dataclass(frozen=True)
class Decision:
    """A person's decision on an approval: who made it, why and when."""

    approval_id: str
    by: str
    reason: str
    time: datetime


@dataclass(frozen=True)
class Approval:
    """Pass this to `run` so that the step's body runs only after a person approves this exact action.

    The sidecar checks the approval before every attempt. It asks again if an attempt would begin more than
    `stale_after` after the person approved.
    """

    action: Any
    expires_in: Seconds | None = None
    stale_after: Seconds | None = None


@dataclass(frozen=True)
class Review:
    """Pass this to `run` to hold the step's result until a person accepts, edits or rejects it."""

    expires_in: Seconds | None = None


def terms(
    expires_in: Seconds | None, stale_after: Seconds | None = None, answer: Codec | None = None
) -> pb.ApprovalTerms:
    return pb.ApprovalTerms(
        expires_in=limit.time_limit("expires_in", expires_in),
        valid_for=limit.time_limit("stale_after", stale_after),
        schema_json=answer.schema() if answer else "",
    )


def asking(name: str, field: str, asked: pb.ApprovalTerms, action: Any) -> dict[str, Any]:
    """Returns the Spec fields that show `action` to a person. `field` names the BeginStep field that carries it."""
    shown = canonical_json(f"the action of step {name!r}", action)
    request = pb.BeginStepRequest()
    getattr(request, field).MergeFrom(asked)
    payload = (Value(shown, True), getattr(request, field).action)
    return {"request": request, "action": shown, "given_action": action, "payload": payload}


async def request_approval(name: str, action: Any, *, expires_in: Seconds | None = None) -> Decision:
    """Waits for a person to approve `action`, which is shown to them as JSON.

    Raises `Denied` if they refuse, and `Expired` if nobody decides within `expires_in`. A replay with a different
    action is a mismatch. To have the decision checked at the moment of the effect, pass an `Approval` to `run` instead.
    """
    fields = asking(name, "approval", terms(expires_in), action)
    spec = Spec(kind=pb.STEP_KIND_APPROVAL, codec=codec("a decision", Decision), **fields)
    decision: Decision = await perform(name, spec, foreign=True)
    return decision


async def ask(name: str, question: Any, answer_type: type[T], *, expires_in: Seconds | None = None) -> T:
    """Waits for a person to answer `question`, and returns the answer as `answer_type`.

    The sidecar refuses an answer that does not fit the type when the person gives it.
    """
    answers = codec(f"the answer to {name!r}", answer_type)
    fields = asking(name, "question", terms(expires_in, answer=answers), question)
    answer: T = await perform(name, Spec(kind=pb.STEP_KIND_QUESTION, codec=answers, **fields))
    return answer
