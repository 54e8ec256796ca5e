"""Saves and loads checkpoints from outside a workflow, for an agent that does not use replay."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

import pydantic

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Invalid, Mismatch, NotFound, StepkeepError
from stepkeep._execution.position import current
from stepkeep._limit import Seconds
from stepkeep._plan import Finding, evidence_text, finding_message
from stepkeep._transport.binary import ask_binary, blob_name
from stepkeep._transport.connection import Connection, log
from stepkeep._values.value import Unfit, codec, encode
from stepkeep._workflow import BaseClient

T = TypeVar("T")


@dataclass(frozen=True)
class CheckpointInfo:
    """Describes a checkpoint. `trust` is "captured", "verified", "rejected" or "stale"."""

    number: int
    name: str
    type: str
    trust: str
    last_completed_step: str
    version: str
    time: datetime
    evidence: Annotated[dict[str, str], pydantic.BeforeValidator(lambda recorded: recorded or {})]
    rewinds: int
    damage: str


@dataclass(frozen=True)
class Loaded(Generic[T]):
    """A loaded checkpoint and its state. Resolve any `uncertain_steps` before you continue from it."""

    state: T
    checkpoint: CheckpointInfo
    # Newer checkpoints that were skipped because they are damaged, rejected or stale.
    skipped: list[CheckpointInfo]
    uncertain_steps: list[str]
    notes: list[str]
    # The checkpoint's workspaces whose local files differ from the saved ones, or could not be compared.
    changed_directories: list[str] = field(default_factory=list)


def info(checkpoint: pb.Checkpoint) -> CheckpointInfo:
    def word(name: str) -> str:
        number = getattr(checkpoint, name)
        kind = pb.Checkpoint.DESCRIPTOR.fields_by_name[name].enum_type
        known = kind.values_by_number.get(number) if number and kind else None
        return known.name.removeprefix(f"CHECKPOINT_{name.upper()}_").lower() if known else ""

    return CheckpointInfo(
        number=checkpoint.number,
        name=checkpoint.name,
        type=word("type"),
        trust=word("state"),
        last_completed_step=checkpoint.last_completed_step,
        version=checkpoint.version,
        time=checkpoint.create_time.ToDatetime(UTC),
        evidence=dict(checkpoint.evidence),
        rewinds=checkpoint.rewinds,
        damage=checkpoint.damage,
    )


def report_skipped(workflow_id: str, loaded: pb.LoadCheckpointResponse) -> list[CheckpointInfo]:
    skipped = [info(checkpoint) for checkpoint in loaded.skipped]
    for one in skipped:
        log.warning("passing over checkpoint %d of workflow %r: %s", one.number, workflow_id, one.damage or one.trust)
    return skipped


async def save_checkpoint(
    self: BaseClient,
    workflow_id: str,
    state: Any,
    *,
    last_completed_step: str = "",
    name: str = "",
    version: str = "",
    evidence: Mapping[str, Any] | None = None,
    valid_for: Seconds | None = None,
    if_newest: int | None = None,
    complete: bool = False,
) -> CheckpointInfo:
    """Saves a state to resume from, and creates the workflow if needed. Inside a workflow, use `checkpoint`.

    With `if_newest`, raises `Conflict` unless the newest checkpoint has that number. Use 0 to require that there is
    none. `complete` also ends the workflow, with the state as its result.
    """
    request = pb.SaveCheckpointRequest(
        workflow_id=limit.check_id("the workflow ID", workflow_id),
        name=name,
        last_completed_step=last_completed_step,
        version=version,
        evidence=evidence_text(evidence),
        valid_for=limit.time_limit("valid_for", valid_for),
        if_newest=if_newest,
        complete=complete,
        request_id=secrets.token_hex(16),
        state=await self._connection.send(workflow_id, encode("the state", state)),
    )
    return info((await self._connection.call(request)).checkpoint)


async def load_checkpoint(self: BaseClient, workflow_id: str, state_type: type[T]) -> Loaded[T] | None:
    """Returns the newest checkpoint that is not damaged, rejected or stale.

    Returns None only if there is no checkpoint at all. That is the only case in which an agent should start over.
    """
    states = codec("the state", state_type)
    request = pb.LoadCheckpointRequest(workflow_id=limit.check_id("the workflow ID", workflow_id))
    try:
        loaded: pb.LoadCheckpointResponse = await self._connection.call(request)
    except NotFound:
        return None
    skipped = report_skipped(workflow_id, loaded)
    try:
        state = states.decode(await self._connection.fetch(workflow_id, loaded.state))
    except Unfit as why:
        raise Mismatch(f'checkpoint {loaded.checkpoint.number} of workflow "{workflow_id}": {why}') from None
    uncertain = [step.step_id for step in loaded.uncertain_steps]
    changed = await _changed_directories(self._connection, workflow_id, loaded.checkpoint)
    return Loaded(state, info(loaded.checkpoint), skipped, uncertain, list(loaded.notes), changed)


async def _changed_directories(connection: Connection, workflow_id: str, loaded: pb.Checkpoint) -> list[str]:
    changed = []
    for snapshot in loaded.snapshots:
        directory = os.fsdecode(snapshot.directory)
        if not directory:
            continue
        request = {"operation": "compare", "workflow_id": workflow_id, "directory": directory}
        try:
            reply = await ask_binary(connection, request | {"snapshot": blob_name(snapshot.blob)})
            difference = reply["difference"]
        except (OSError, StepkeepError) as error:
            difference = f"cannot be compared: {error}"
        if difference:
            changed.append(directory)
            message = "the files are not those of checkpoint %d of workflow %r: %r %s"
            log.warning(message, loaded.number, workflow_id, directory, difference)
    return changed


async def audit_checkpoint(
    self: BaseClient, workflow_id: str, checkpoint: str | int, finding: Finding, *, by: str = ""
) -> CheckpointInfo:
    """Verifies or rejects a checkpoint, given by name or number, from outside its workflow. `by` says who checked."""
    position = current()
    if position and position.frame.execution.id == workflow_id:
        raise Invalid(f'workflow "{workflow_id}" cannot audit itself from outside; give its checkpoint an Audit')
    request = pb.AuditCheckpointRequest(
        workflow_id=limit.check_id("the workflow ID", workflow_id),
        checkpoint=str(checkpoint),
        finding=finding_message(finding),
        audited_by=limit.printable(by),
        request_id=secrets.token_hex(16),
    )
    return info((await self._connection.call(request)).checkpoint)
