"""Plans, which say what a workflow must achieve, and audits, which verify that it did."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Halt, Invalid
from stepkeep._execution.position import required
from stepkeep._failure import Retry
from stepkeep._limit import Seconds
from stepkeep._run import send_or_halt
from stepkeep._values.value import document

CheckpointType = Literal["", "baseline", "state_commit", "approval", "post_side_effect", "completion"]


@dataclass(frozen=True)
class Planned:
    """A checkpoint in a plan. Its terms apply to every checkpoint with this name.

    `evidence` lists the keys that an audit must supply to verify the checkpoint. `fingerprint` identifies what the
    checkpoint depends on: if a later plan has a different fingerprint, the checkpoint becomes stale.
    """

    name: str
    _: KW_ONLY
    type: CheckpointType = ""
    evidence: Sequence[str] = ()
    valid_for: Seconds | None = None
    fingerprint: str = ""
    optional: bool = False


@dataclass(frozen=True)
class Finding:
    """The result of an audit's check of the outside world."""

    passed: bool
    reason: str = ""
    evidence: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Audit:
    """Pass this to `checkpoint` or `loop` to check the outside world right after a checkpoint is saved.

    `check` runs as a step, and receives the checkpoint's state. A passing `Finding` with the evidence that the plan
    requires verifies the checkpoint. Any other finding raises `Rejected`. After that, the next step parks the workflow
    unless it is rewound. An exception from `check` is not a finding.
    """

    check: Callable[[Any], Finding | Awaitable[Finding]]
    _: KW_ONLY
    retry: Retry | None = None
    timeout: Seconds | None = None


def evidence_text(evidence: Mapping[str, Any] | None) -> dict[str, str]:
    """Encodes evidence as text. A string is kept as it is, and any other value becomes JSON."""
    encoded = {
        limit.check_id("a key of evidence", key): (
            limit.utf8(value) if isinstance(value, str) else document(f"the evidence {key!r}", value)
        )
        for key, value in (evidence or {}).items()
    }
    if len(encoded) > limit.EVIDENCE_KEYS:
        raise Invalid(f"{len(encoded)} keys of evidence are over the limit of {limit.EVIDENCE_KEYS}")
    limit.check_size("the evidence", sum(len(k.encode()) + len(v) for k, v in encoded.items()), limit.EVIDENCE)
    return {key: value.decode() for key, value in encoded.items()}


def finding_message(finding: Finding) -> pb.Finding:
    if not isinstance(finding, Finding):
        raise Invalid(f"an audit must give a stepkeep.Finding, not {type(finding).__name__}")
    reason = limit.clip(str(finding.reason), limit.ERROR_MESSAGE)
    return pb.Finding(passed=bool(finding.passed), reason=reason, evidence=evidence_text(finding.evidence))


async def declare_plan(objective: str, *checkpoints: Planned) -> None:
    """Declares the workflow's objective, and the checkpoints that must be verified before it can complete.

    This is not a step. Call it once, before any step. A later plan cannot remove a requirement.
    """
    execution = required("declare_plan").frame.execution
    plan = pb.Plan(objective=limit.clip(objective, limit.NOTE))
    for planned in checkpoints:
        if planned.type not in get_args(CheckpointType):
            raise Invalid(f"planned checkpoint {planned.name!r} has the unknown type {planned.type!r}")
        plan.checkpoints.add(
            name=planned.name,
            type="CHECKPOINT_TYPE_" + (planned.type or "unspecified").upper(),
            required_evidence=[planned.evidence] if isinstance(planned.evidence, str) else planned.evidence,
            valid_for=limit.time_limit("valid_for", planned.valid_for),
            fingerprint=planned.fingerprint,
            optional=planned.optional,
        )
    if execution.halted:
        raise Halt(execution.halted.value)
    await send_or_halt(
        execution, pb.DeclarePlanRequest(lease=execution.lease, plan=plan, serial=next(execution.serials))
    )
