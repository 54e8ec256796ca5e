"""The exceptions that the SDK raises."""

from typing import Any

from stepkeep import _pb as pb


class StepkeepError(Exception):
    """The base of every error that the SDK raises."""


class Invalid(StepkeepError):
    """The SDK was misused, or something is past a limit."""


class NoSidecar(StepkeepError):
    """The client has never reached a sidecar."""


class NotFound(StepkeepError):
    """There is no such workflow, checkpoint or key."""


class Conflict(StepkeepError):
    """The ID is bound to another name or input, or a write counted on a version that is gone."""


class Busy(StepkeepError):
    """Another execution owns the workflow."""


class Parked(StepkeepError):
    """The workflow needs a person. The message says why, and what to do."""


class Uncertain(Parked):
    """A guarded step may or may not have had its effect."""


class Mismatch(StepkeepError):
    """The code asked for something other than what is recorded. If that parked the workflow, it is Parked too."""


class ParkedMismatch(Mismatch, Parked):
    pass


class LeaseLost(StepkeepError):
    """Another execution has taken the workflow over."""


class Canceled(StepkeepError):
    """The workflow was canceled, which is final."""


class NoSpace(StepkeepError):
    """The sidecar's disk is too full to begin a step."""


class Damaged(StepkeepError):
    """A record that the call needs is damaged."""


class Forbidden(StepkeepError):
    """The sidecar does not admit the token or the user, serves another store, or does not allow the call."""


class Closed(StepkeepError):
    """The client was closed."""


class Interrupted(StepkeepError):
    """The execution is stopping, as after KeyboardInterrupt."""


class Suspended(StepkeepError):
    """A worker is unloading the workflow."""


class Draining(Suspended):
    """Its worker is stopping. This does not stick, since a running body's nested steps go on."""


class Rewound(StepkeepError):
    pass


class Restoring(StepkeepError):
    pass


class WrongState(StepkeepError):
    pass


class Unavailable(StepkeepError):
    pass


class Halt(BaseException):
    """Unwinds a workflow's code when its execution may not go on. Let it pass.

    Like KeyboardInterrupt it is no Exception. Catching it gains nothing: every later
    step raises it again, and `execute` acts on `reason` whatever the function returns.
    """

    def __init__(self, reason: StepkeepError) -> None:
        super().__init__(reason)
        self.reason = reason


class StepError(StepkeepError):
    """The recorded error of a step, which is the same on the first run and on a replay.

    `code` and `details` are those of a Failure. It is also an instance of the class that
    the body raised, with that exception's scalar fields.
    """

    # The record that it was made from, if any, and the link of that record's chain that it stands for.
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
    """A person said no. `details` has who and why."""


class Expired(StepError):
    """Nobody decided in time."""


class Rejected(StepError):
    """An audit failed its checkpoint."""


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
