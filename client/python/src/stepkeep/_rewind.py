"""Takes a workflow back to a checkpoint."""

import secrets
from collections.abc import Sequence
from typing import Literal, NoReturn

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._checkpoint import Mark
from stepkeep._errors import Halt, Invalid, Rewound
from stepkeep._execution.position import Frame, required
from stepkeep._execution.spec import Spec
from stepkeep._failure import Failure
from stepkeep._runtime.drive import pause
from stepkeep._save import CheckpointInfo, info
from stepkeep._steps.step import perform
from stepkeep._transport.connection import RESEND_DELAY, log
from stepkeep._values.value import codec

# How long a rewind waits for effects that are under way.
_EFFECT_TIMEOUT = 60.0
_MOST_LISTED = 100

_CHOICES = {None: pb.EFFECT_CHOICE_UNSPECIFIED, "keep": pb.EFFECT_CHOICE_KEEP, "redo": pb.EFFECT_CHOICE_REDO}
_OBSTACLES = {pb.OBSTACLE_EFFECTS: "effects", pb.OBSTACLE_UNSETTLED: "unsettled", pb.OBSTACLE_LIMIT: "rewind_limit"}


async def rewind(
    checkpoint: Mark | CheckpointInfo | str | int,
    note: str = "",
    *,
    keep: Sequence[str] = (),
    redo: Sequence[str] = (),
    effects: Literal["keep", "redo"] | None = None,
    max_rewinds: int = 3,
) -> NoReturn:
    """Takes the workflow back to a checkpoint and calls its function again. This call never returns.

    `checkpoint` may be a `Mark`, a `CheckpointInfo`, a name, a number or "@trusted". `note` is added to its notes.

    A rewind cannot undo a guarded step, a child or a write to memory. List their step IDs in `keep` or `redo`, or use
    `effects` to decide for all those that you do not list.

    A refused rewind raises the `StepError` of a step named "rewind". Its code is "effects" (with the undecided IDs as
    its details), "unsettled" or "rewind_limit".
    """
    frame = required("rewind").frame
    execution = frame.execution
    if effects not in _CHOICES or isinstance(keep, str) or isinstance(redo, str):
        raise Invalid('a rewind takes lists of step IDs for keep and redo, and "keep" or "redo" for effects')
    target = str(checkpoint.number if isinstance(checkpoint, Mark | CheckpointInfo) else checkpoint)
    terms = pb.RewindTerms(
        checkpoint=limit.check_id("the checkpoint of a rewind", target, limit.STEP_ID),
        effects=pb.EffectChoices(keep=keep, redo=redo, others=_CHOICES[effects]),
        dry_run=True,
    )
    request = pb.RewindRequest(lease=execution.lease, terms=terms, max_rewinds=max(max_rewinds, 1))
    spec = Spec(kind=pb.STEP_KIND_INSPECT, question=lambda: _dry_run(frame, request), codec=codec("a number", int))
    number = await perform("rewind", spec)

    request.terms.checkpoint = str(number)
    request.terms.note = limit.clip(note, limit.ERROR_MESSAGE)
    request.terms.dry_run = False
    request.terms.request_id = secrets.token_hex(16)
    rewound = Rewound(f"the workflow is being rewound to checkpoint {number}")
    frame.halted = True
    execution.rewinds[rewound] = request
    raise Halt(execution.halt(rewound))


async def _dry_run(frame: Frame, request: pb.RewindRequest) -> int:
    """Returns the number of the checkpoint that the rewind would go to, or raises why it is refused.

    It waits for effects that are in progress, because cancelling them would leave them uncertain.
    """
    execution = frame.execution
    timeout = pause(_EFFECT_TIMEOUT)
    inside = f"{frame.step.id}/" if frame.step else ""
    while True:
        cut: pb.Cut = (await execution.permits.call(request)).cut
        may_end = all(
            effect.step.state in (pb.STEP_STATE_RUNNING, pb.STEP_STATE_WAITING)
            and not inside.startswith(f"{effect.step.step_id}/")
            for effect in cut.effects
            if effect.unsettled
        )
        if cut.obstacle != pb.OBSTACLE_UNSETTLED or not may_end or timeout.over():
            break
        await pause(RESEND_DELAY)
        if execution.halted:
            raise execution.halted.value
    if cut.obstacle:
        undecided = [effect.step.step_id for effect in cut.effects if effect.unsettled or not effect.choice]
        while len("".join(undecided).encode()) >= limit.ERROR_DETAILS // 4:
            undecided.pop()
        raise Failure(cut.message, code=_OBSTACLES.get(cut.obstacle, ""), details=undecided or None)
    if cut.environments_left:
        log.warning("the rewind of %r leaves environments as they are: %s", execution.id, cut.environments_left)
    return cut.checkpoint.number


async def checkpoints() -> list[CheckpointInfo]:
    """Returns up to 100 checkpoints that a rewind could go to, newest first. This is a step named "checkpoints"."""
    execution = required("checkpoints").frame.execution

    async def newest() -> list[CheckpointInfo]:
        found: list[CheckpointInfo] = []
        request = pb.ListCheckpointsRequest(workflow_id=execution.id)
        while True:
            request.page_size = _MOST_LISTED - len(found)
            page = await execution.connection.call(request)
            found += map(info, page.checkpoints)
            request.page_token = page.next_page_token
            if not request.page_token or len(found) == _MOST_LISTED:
                return found

    lists = codec("checkpoints", list[CheckpointInfo] | None)
    spec = Spec(kind=pb.STEP_KIND_INSPECT, question=newest, codec=lists, follows_order=True)
    return await perform("checkpoints", spec) or []
