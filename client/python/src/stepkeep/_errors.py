"""The exceptions that the SDK raises."""

from typing import Any

from stepkeep import _pb as pb


class StepkeepError(Exception):
    """The base of every error that the SDK raises."""


class Invalid(StepkeepError):
    """The SDK was used incorrectly, or a value is over a limit."""


class NoSidecar(StepkeepError):
    """The client has never reached a sidecar."""


class NotFound(StepkeepError):
    """There is no such workflow, checkpoint or key."""


class Conflict(StepkeepError):
    """The workflow ID exists with a different name or input, or a conditional write found a different version."""


class Busy(StepkeepError):
    """Another execution owns the workflow."""


class Parked(StepkeepError):
    """The workflow is stopped until a person acts. The message says why, and what to do."""


class Uncertain(Parked):
    """A guarded step may or may not have had its effect."""


class Mismatch(StepkeepError):
    """The code asked for something other than what is recorded.

    If the mismatch parked the workflow, the exception is also a `Parked`.
    """


class ParkedMismatch(Mismatch, Parked):
    """A mismatch that parked the workflow."""


class LeaseLost(StepkeepError):
    """Another execution has taken the workflow over."""


class Canceled(StepkeepError):
    """The workflow was canceled. It cannot be resumed."""


class NoSpace(StepkeepError):
    """The sidecar's disk is too full to begin a step."""


class Damaged(StepkeepError):
    """A record that the call needs is damaged."""


class Forbidden(StepkeepError):
    """The sidecar rejected the token or the user, serves a different store, or does not allow the call."""


class Closed(StepkeepError):
    """The client was closed."""


class Interrupted(StepkeepError):
    """The execution is stopping, as after KeyboardInterrupt."""


class Suspended(StepkeepError):
    """A worker is unloading the workflow."""


class Draining(Suspended):
    """The worker is stopping. Unlike a halt this affects one call, because a running body's nested steps continue."""


class Rewound(StepkeepError):
    """The workflow went back to a checkpoint, so its function must be called again."""


class Restoring(StepkeepError):
    """A rewind's environments must be restored before a step can begin."""


class WrongState(StepkeepError):
    """The workflow or step is not in a state that allows the call."""


class Unavailable(StepkeepError):
    """The sidecar could not take the call just now. The connection sends it again."""


class Halt(BaseException):
    """Unwinds a workflow's code when its execution must stop. Do not catch it.

    Like KeyboardInterrupt, it is not an `Exception`. Catching it changes nothing: every later step raises it again, and
    `execute` acts on `reason` whatever the function returns.
    """

    def __init__(self, reason: StepkeepError) -> None:
        super().__init__(reason)
        self.reason = reason


class StepError(StepkeepError):
    """The recorded error of a step, which is the same on the first run and on a replay.

    `code` and `details` come from the `Failure` that the body raised, if it raised one. The error is also an instance
    of the class that the body raised, and has that exception's scalar attributes.
    """

    # The record that this error was rebuilt from, if any, and the link of that record's chain that it represents.
    _recorded: pb.Error | None = None
    _link: pb.ErrorLink | None = None

    def __init__(self, step_id: str, code: str, message: str, details: Any = None) -> None:
        super().__init__(step_id, code, message, details)
        self.step_id = step_id
        self.code = code
        self.message = message
        self.details = details

    def __str__(self) -> str:
        return f'step "{self.step_id}" failed: {self.message}'


class TimedOut(StepError):
    """A step or a wait ran out of time."""


class Denied(StepError):
    """A person refused the request. `details` says who and why."""


class Expired(StepError):
    """Nobody decided on the approval or question in time."""


class Rejected(StepError):
    """An audit rejected its checkpoint."""


class WorkflowError(StepkeepError):
    """The recorded error of a workflow. `cause` is the step's error that led to it, if any."""

    cause: StepError | None = None

    def __init__(
        self, workflow_id: str, code: str, message: str, details: Any = None, cause: StepError | None = None
    ) -> None:
        super().__init__(workflow_id, code, message, details, cause)
        self.workflow_id = workflow_id
        self.code = code
        self.message = message
        self.details = details
        self.cause = cause

    def __str__(self) -> str:
        return f'workflow "{self.workflow_id}" failed: {self.message}'


_BY_REASON: dict[str, type[StepkeepError]] = {
    "INVALID": Invalid,
    "LIMIT": Invalid,
    "NOT_FOUND": NotFound,
    "CONFLICT": Conflict,
    "BUSY": Busy,
    "LEASE_LOST": LeaseLost,
    "PARKED": Parked,
    "UNCERTAIN": Uncertain,
    "MISMATCH": Mismatch,
    "CANCELED": Canceled,
    "WRONG_STATE": WrongState,
    "NO_SPACE": NoSpace,
    "DAMAGED": Damaged,
    "UNAVAILABLE": Unavailable,
    "REWOUND": Rewound,
    "RESTORING": Restoring,
    "UNAUTHENTICATED": Forbidden,
    "DENIED": Forbidden,
    "WRONG_STORE": Forbidden,
}
_BY_PARK_REASON: dict[str, type[StepkeepError]] = {"UNCERTAIN": Uncertain, "MISMATCH": ParkedMismatch}


def refused(reason: str, message: str, park_reason: str = "") -> StepkeepError:
    """Returns the error for a refusal, given the names of its reasons."""
    park_reason = park_reason.removeprefix("PARK_REASON_")
    kind = _BY_PARK_REASON.get(park_reason) or _BY_REASON.get(reason.removeprefix("REASON_"), StepkeepError)
    return kind(message)


def from_refusal(refusal: pb.Refusal) -> StepkeepError:
    # A newer sidecar may have reasons that have no name here.
    reason = pb.Reason.DESCRIPTOR.values_by_number.get(refusal.reason)
    park = pb.ParkReason.DESCRIPTOR.values_by_number.get(refusal.park_reason)
    return refused(reason.name if reason else "", refusal.message, park.name if park else "")
