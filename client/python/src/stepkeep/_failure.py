"""Converts exceptions and results to recorded outcomes, and recorded errors back to exceptions."""

import asyncio
import concurrent.futures
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Conflict, Invalid, NotFound, StepError, TimedOut, WorkflowError
from stepkeep._limit import Seconds
from stepkeep._values.chain import Chain, OriginalTraceback, earlier, message_of
from stepkeep._values.rebuilt_error import parts as parts
from stepkeep._values.rebuilt_error import recorded_error as recorded_error
from stepkeep._values.rebuilt_error import step_error as step_error
from stepkeep._values.value import NULL, Codec, Unfit, Value, document

E = TypeVar("E", bound=BaseException)

_MINUTE = timedelta(minutes=1)


class Failure(Exception):
    """Raise this, or a subclass, to record an error code and details along with the message.

    `details` can be up to 64 KiB of JSON. A `permanent` failure is not retried. `retry_after` sets the delay before the
    next attempt.
    """

    def __init__(
        self,
        message: str = "",
        *,
        code: str = "",
        details: Any = None,
        permanent: bool = False,
        retry_after: Seconds | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.details = details
        self.permanent = permanent
        self.retry_after = retry_after


class NotDone(Failure):
    """Declares that a guarded step certainly had no effect, so it is safe to run again.

    Raise it in the step's body, or return it from a `reconcile` function.
    """


def _is_recorded(error: BaseException) -> bool:
    """Returns whether an error comes from a nested step.

    Its `NotDone` or `permanent` does not apply to the outer step.
    """
    return isinstance(error, StepError) and error._recorded is not None


def says_not_done(error: BaseException | None) -> bool:
    """Returns whether a body's error says that this body had no effect."""
    return isinstance(error, NotDone) and not _is_recorded(error)


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Pass this to `run` to retry the step after an error. The count and the next attempt's time survive restarts.

    `max_delay` defaults to a minute, or to `initial_delay` if that is longer.
    """

    max_attempts: int = 3
    initial_delay: Seconds = 0.5
    multiplier: float = 2
    max_delay: Seconds | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.max_attempts, int) and 1 <= self.max_attempts < 2**31 and 1 <= self.multiplier < 1e308):
            raise Invalid("a Retry needs a whole max_attempts and a finite multiplier, each at least 1")
        retry_policy(self, Exception())


def retry_policy(retry: Retry | None, error: BaseException) -> pb.RetryPolicy | None:
    """Returns the retry policy to send with this error, or None if the step must not be retried."""
    marks = error if isinstance(error, Failure) and not _is_recorded(error) else None
    if retry is None or getattr(marks, "permanent", False):  # a subclass may have skipped Failure.__init__
        return None
    after = getattr(marks, "retry_after", None)
    if after is not None:
        seconds = after.total_seconds() if isinstance(after, timedelta) else after
        delay = limit.duration("retry_after", min(limit.CENTURY.total_seconds() / 10, seconds))
        return pb.RetryPolicy(max_attempts=retry.max_attempts, initial_delay=delay, multiplier=1)
    first = limit.duration("initial_delay", retry.initial_delay)
    most = limit.time_limit("max_delay", retry.max_delay) or limit.duration(
        "max_delay", max(first.ToTimedelta(), _MINUTE)
    )
    return pb.RetryPolicy(
        max_attempts=retry.max_attempts, initial_delay=first, multiplier=retry.multiplier, max_delay=most
    )


class Outcome(NamedTuple):
    """A result or an error in its recorded form."""

    value: Value = NULL
    failure: pb.Error | None = None
    # An audit's finding. If it is set, the sidecar derives the outcome from it.
    audit: pb.Audit | None = None
    # The sequence number of the event that recorded the outcome, or 0 until it is recorded.
    sequence: int = 0
    # The original exception, if it was raised in this execution.
    raised: BaseException | None = None

    def recorded_at(self, sequence: int) -> "Outcome":
        return Outcome(self.value, self.failure, self.audit, sequence, self.raised)


def result_of(codec: Codec, result: Any, *, guarded: bool = False) -> Outcome:
    """Encodes a body's result. A result that cannot be encoded becomes a failure, since the body must not run again.

    For a `guarded` step, a failure would suggest that there was no effect. So as much of its result as possible is
    recorded instead.
    """
    try:
        return Outcome(codec.encode(result))
    except Unfit as error:
        if guarded:
            return Outcome(codec.salvage(result, error))
        return unrecordable(f"its result {error}", error.code)


def unrecordable(why: str, code: str = Unfit.code) -> Outcome:
    return Outcome(failure=pb.Error(code=code, message=limit.clip(why, limit.ERROR_MESSAGE)))


def describe(error: BaseException) -> str:
    """Returns an error's message, with credentials hidden."""
    return Chain(error, sys.exception()).hide(message_of(error))


def record(error: BaseException, *, timed_out: bool = False) -> pb.Error:
    """Returns the recorded form of an error, cut to fit the limits."""
    links = Chain(error, sys.exception())
    message = links.hide(message_of(error))
    code = ""
    details = b""
    if isinstance(error, StepError) and error._recorded is not None:
        code = error._recorded.code
        details = error._recorded.details_json.encode()
    elif isinstance(error, NotFound | Conflict):
        code = "not_found" if isinstance(error, NotFound) else "conflict"
    elif isinstance(error, Failure | StepError):
        code = str(getattr(error, "code", ""))
        given = getattr(error, "details", None)
        # Details are recorded whole or not at all, so they are not among the chain's fields.
        links.leave_out("details")
        try:
            encoded = b"" if given is None else document("they", given)
            limit.check_size("their JSON", len(encoded), limit.ERROR_DETAILS)
            details = encoded
        except Invalid as why:
            message += f" (its details were left out: {why})"
    return pb.Error(
        code=limit.printable(code or ("timeout" if timed_out else "")),
        message=limit.clip(message, limit.ERROR_MESSAGE),
        details_json=details.decode(),
        chain=links.links(),
    )


def chain(error: BaseException) -> Iterator[BaseException]:
    """Yields an error and everything that led to it, except an exception that the SDK's caller is handling.

    The causes that were rebuilt from a step's record are left out, because the step's error represents them.
    """
    pending = [error]
    seen = {id(sys.exception())} - {id(error)}
    while pending:
        link = pending.pop()
        if id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        before = [earlier(link), *(reversed(link.exceptions) if isinstance(link, BaseExceptionGroup) else ())]
        pending += [other for other in before if other is not None and not _share_a_record(link, other)]


def _share_a_record(one: BaseException, other: BaseException) -> bool:
    if not (isinstance(one, StepError) and isinstance(other, StepError)):
        return False
    return one._recorded is not None and one._recorded is other._recorded


def is_timeout(error: BaseException) -> bool:
    """Returns whether an error is a timeout.

    It goes by class names, because libraries' timeouts share no base class.
    """
    return any(
        isinstance(link, TimedOut) or any("Timeout" in kind.__name__ for kind in type(link).__mro__)
        for link in chain(error)
    )


def is_cancellation(error: BaseException) -> bool:
    """Returns whether an error is, or follows from, the cancellation of a task or a future."""
    return any(isinstance(link, asyncio.CancelledError | concurrent.futures.CancelledError) for link in chain(error))


def cause_of(error: StepError) -> pb.Error:
    """Returns the recorded form of a step's error, as the cause of a workflow's error."""
    if error._recorded is None:
        return record(Failure(error.message, code=error.code, details=error.details))
    cause = pb.Error()
    cause.CopyFrom(error._recorded)
    cause.ClearField("cause")
    cause.ClearField("cut_off")  # only the sidecar sets it
    return cause


def workflow_error(workflow_id: str, error: pb.Error) -> WorkflowError:
    cause = recorded_error(error.cause.step_id, error.cause.error) if error.HasField("cause") else None
    return WorkflowError(workflow_id, *parts(error), cause)


def traced(error: E, raised: BaseException | None) -> E:
    """Makes an error's traceback start with the place where it was first raised, before any recorded causes."""
    if raised is not None:
        first: BaseException = error
        while first.__cause__ is not None:
            first = first.__cause__
        first.__cause__ = OriginalTraceback("\n" + "".join(traceback.format_exception(raised)).rstrip())
    return error
