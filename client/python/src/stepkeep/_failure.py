"""Errors on their way into the record and out of it."""

import json
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._credential import hide_in_urls
from stepkeep._errors import Conflict, Denied, Expired, Invalid, NotFound, Rejected, StepError, TimedOut, WorkflowError
from stepkeep._limit import Seconds
from stepkeep._value import NULL, Codec, Unfit, Value, document

E = TypeVar("E", bound=BaseException)

_MINUTE = timedelta(minutes=1)


class Failure(Exception):
    """Raise it, or a subclass, to have a code and details recorded with the message.

    `details` is at most 64 KiB of JSON. A `permanent` failure is not retried, and
    `retry_after` sets the delay before the next attempt.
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
    """Says that a guarded step surely had no effect, so that it may run again.

    Raise it in the body, or return it from a reconcile function.
    """


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Runs a step again after an error. The count and the next attempt's time survive restarts.

    `max_delay` is by default a minute, or `initial_delay` if that is more.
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
    """Returns the policy that holds after this error."""
    marks = error if isinstance(error, Failure) else Failure()
    if retry is None or marks.permanent:
        return None
    if (after := marks.retry_after) is not None:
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
    # Set if the sidecar is to work the outcome out from a finding.
    audit: pb.Audit | None = None
    # The event that holds it, once there is one.
    sequence: int = 0
    # What the code raised, if that was in this execution.
    raised: BaseException | None = None


def result_of(codec: Codec, result: Any) -> Outcome:
    """Is a failure if the result cannot be recorded: the body has run, and must not run again."""
    try:
        return Outcome(codec.encode(result))
    except Unfit as error:
        return unrecordable(f"its result {error}", error.code)


def unrecordable(why: str, code: str = Unfit.code) -> Outcome:
    return Outcome(failure=pb.Error(code=code, message=limit.clip(why, limit.ERROR_MESSAGE)))


def describe(error: BaseException) -> str:
    try:
        return hide_in_urls(str(error)) or type(error).__name__
    except Exception:  # a broken __str__ must not cost the step its outcome
        return type(error).__name__


def record(error: BaseException, *, timed_out: bool = False) -> pb.Error:
    """Returns the recorded form of an error, cut to fit the limits."""
    message, code, details = describe(error), "", b""
    if isinstance(error, NotFound | Conflict):
        code = "not_found" if isinstance(error, NotFound) else "conflict"
    elif isinstance(error, Failure | StepError):
        code = str(error.code)
        try:
            encoded = b"" if error.details is None else document("they", error.details)
            limit.check_size("their JSON", len(encoded), limit.ERROR_DETAILS)
            details = encoded
        except Invalid as why:
            message += f" (its details were left out: {why})"
    return pb.Error(
        code=limit.printable(code or ("timeout" if timed_out else "")),
        message=limit.clip(message, limit.ERROR_MESSAGE),
        details_json=details.decode(),
    )


def chain(error: BaseException) -> Iterator[BaseException]:
    """Yields an error and all that led to it, short of any that the caller of the SDK is handling."""
    pending, seen = [error], {id(sys.exception())} - {id(error)}
    while pending:
        link = pending.pop()
        if id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        if earlier := link.__cause__ or (None if link.__suppress_context__ else link.__context__):
            pending.append(earlier)
        if isinstance(link, BaseExceptionGroup):
            pending.extend(reversed(link.exceptions))


def is_timeout(error: BaseException) -> bool:
    """HTTP and database libraries have timeouts of their own, which share only the word."""
    return any(
        isinstance(link, TimedOut) or any("Timeout" in kind.__name__ for kind in type(link).__mro__)
        for link in chain(error)
    )


_BY_CODE = {"timeout": TimedOut, "denied": Denied, "expired": Expired, "rejected": Rejected}


def step_error(step_id: str, code: str, message: str, details: Any) -> StepError:
    return _BY_CODE.get(code, StepError)(step_id, code, message, details)


def parts(error: pb.Error) -> tuple[str, str, Any]:
    return error.code, error.message, json.loads(error.details_json or "null")


def recorded_error(step_id: str, error: pb.Error) -> StepError:
    """Returns the exception that a step's recorded error is raised as."""
    raised = step_error(step_id, *parts(error))
    raised._recorded = error
    return raised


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


class OriginalTraceback(Exception):
    """Shows where an error was first raised. It is only text, since a replay would not have the exception."""


def traced(error: E, raised: BaseException | None) -> E:
    if raised is not None:
        error.__cause__ = OriginalTraceback("\n" + "".join(traceback.format_exception(raised)).rstrip())
    return error
