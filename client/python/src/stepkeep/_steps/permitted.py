"""Decides whether a step may start under a permit, without asking the sidecar."""

from collections.abc import Iterator

from stepkeep import _pb as pb
from stepkeep._execution.position import Frame
from stepkeep._execution.replay import split_number
from stepkeep._steps.context import StepContext


def may_use_permit(step: StepContext, request: pb.BeginStepRequest) -> bool:
    """Returns whether a permit can stand for the reply to a step's first request."""
    spec = step.spec
    if spec.kind != pb.STEP_KIND_PLAIN or step.parent or step.peek or step.cut_off_error is not None:
        return False
    if spec.action is not None or step.claims_first or spec.is_model_call:
        return False
    # The sidecar must know which input has a key before a destination does, or a crash could give the key to another
    # call of the same name.
    if request.input_hash or request.match_hash:
        return False
    # The step builds on a timer's firing, which only its BeginStep would tell the sidecar.
    if request.seen_sequence != step.seen_before:
        return False
    return _is_surely_new(step) and not _may_be_about_to_be_cancelled(step)


def _may_be_about_to_be_cancelled(step: StepContext) -> bool:
    """Returns whether a cancellation may be on its way. A round trip lets it arrive before the body starts."""
    task = step.asyncio_task
    if task is None:
        return False
    if task.cancelling() or not step.order.is_idle(step.ticket.loop):
        return True
    return any(timer.time_left() == 0 for timer in step.timers)


def _is_surely_new(step: StepContext) -> bool:
    """Returns whether the sidecar can have no record under the step's ID."""
    if not step.is_past_replay or step.entry is not None:
        return False
    if "/" not in step.id:
        return True
    # The replay table leaves out nested steps and the earlier turns of a loop.
    return step.execution.replay.is_first_run and not _may_have_been_used(step.id, step.frame)


def _may_have_been_used(step_id: str, frame: Frame) -> bool:
    """Returns whether this execution may have given a scoped ID to another step.

    Each frame numbers only its own steps. A step that is nested in the step "a" has the same ID as one in the scope
    "a", and a step in a turn of the loop "a" has the same ID as one in the scope "a/1".
    """
    scopes = list(_scopes(step_id))
    if any(frame.names.has(scope) for scope in scopes):
        return True
    own_key, _ = split_number(step_id)
    keys = [*scopes, own_key]
    turn = frame
    while turn.outer is not None:
        own_loop = turn.ticket.step_id if turn.ticket else ""
        if any(turn.outer.names.has(key) for key in keys if key != own_loop):
            return True
        turn = turn.outer
    return False


def _scopes(step_id: str) -> Iterator[str]:
    """Yields "a" and "a/b" for "a/b/c"."""
    end = step_id.find("/")
    while end >= 0:
        yield step_id[:end]
        end = step_id.find("/", end + 1)
