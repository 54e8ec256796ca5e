"""The client's operations on whole workflows: execute, start, signal and wait for a result."""

import contextlib
import functools
import hashlib
import inspect
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict, TypeVar, Unpack

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._environment import check_enclosed
from stepkeep._errors import Busy, Canceled, Conflict, Invalid, LeaseLost, Mismatch, Rewound
from stepkeep._execution.runner import Runner
from stepkeep._failure import workflow_error
from stepkeep._limit import Seconds
from stepkeep._runtime.cutoff import GRACE, shielded, within
from stepkeep._runtime.drive import Latch, pause
from stepkeep._steps.futures import watch_futures
from stepkeep._transport.access import AccessOptions, Addresses
from stepkeep._transport.connection import Connection, log
from stepkeep._values.digest import exact_hash, may_have_lost
from stepkeep._values.value import ABSENT, Codec, Unfit, Value, canonical_json, codec, encode, result_codec

T = TypeVar("T")


class BaseClient:
    """What the blocking and the asyncio client share."""

    def __init__(
        self, address: Addresses = None, *, first_contact: Seconds = 3, **access: Unpack[AccessOptions]
    ) -> None:
        self._connection = Connection(address, first_contact, **access)
        watch_futures()

    @property
    def address(self) -> str:
        """The address of the sidecar, or several addresses separated by commas."""
        return self._connection.address


class CodeOptions(TypedDict, total=False):
    """The keyword arguments that `Client.execute` and `Worker.register` share."""

    version: str
    upgrade_from: Sequence[str]
    renamed: Mapping[str, str] | None
    removed: Sequence[str]
    lease_ttl: Seconds | None
    max_crashes: int
    budgets: Mapping[str, float] | None
    result_type: Any


class ExecuteOptions(CodeOptions, total=False):
    """The keyword arguments of `Client.execute`."""

    name: str
    labels: Mapping[str, str] | None
    wait: bool
    resume_failed: bool


def open_request(
    *,
    name: str = "",
    labels: Mapping[str, str] | None = None,
    resume_failed: bool = False,
    version: str = "",
    upgrade_from: Sequence[str] = (),
    renamed: Mapping[str, str] | None = None,
    removed: Sequence[str] = (),
    lease_ttl: Seconds | None = None,
    max_crashes: int = 3,
    budgets: Mapping[str, float] | None = None,
) -> pb.OpenWorkflowRequest:
    if lease_ttl is not None and not 0.1 <= limit.seconds("lease_ttl", lease_ttl) <= 24 * 3600:
        raise Invalid(f"lease_ttl is {lease_ttl}, and must be from 0.1 seconds to 24 hours")
    return pb.OpenWorkflowRequest(
        name=name,
        labels=labels,
        resume_failed=resume_failed,
        version=version,
        upgrade_from=[upgrade_from] if isinstance(upgrade_from, str) else upgrade_from,
        lease_ttl=limit.time_limit("lease_ttl", lease_ttl),
        max_crashes=max(max_crashes, 1),
        budgets=budgets,
        changes=_code_changes(renamed or {}, [removed] if isinstance(removed, str) else removed),
    )


def _code_changes(renamed: Mapping[str, str], removed: Sequence[str]) -> pb.CodeChanges | None:
    if not isinstance(renamed, Mapping):
        raise Invalid("renamed must map each step's old name to its new one")
    if len(renamed) + len(removed) > limit.CODE_CHANGES:
        raise Invalid(f"renamed and removed may name at most {limit.CODE_CHANGES} steps in all")
    for name in (*renamed, *renamed.values(), *removed):
        limit.check_id("the name of a renamed or removed step", name, limit.STEP_ID)
    renames = [pb.Rename(**{"from": old, "to": new}) for old, new in renamed.items()]
    return pb.CodeChanges(renamed=renames, removed=removed) if renamed or removed else None


async def _bind_input(
    connection: Connection, request: pb.OpenWorkflowRequest | pb.StartWorkflowRequest, workflow_id: str, input: Any
) -> bytes:
    """Puts the workflow's ID and input into a request.

    If the input has half a surrogate pair, this returns the hash that release 0.1.0 gave it, for the caller to try
    after a conflict. Otherwise it returns empty bytes.
    """
    request.workflow_id = limit.check_id("the workflow ID", workflow_id)
    if input is ABSENT:
        return b""
    what = f'the input of workflow "{workflow_id}"'
    document = canonical_json(what, input)
    json_hash = hashlib.sha256(document).digest()
    exact = exact_hash(json_hash, input) if may_have_lost(document) else b""
    request.input_hash = exact or json_hash
    request.input.MergeFrom(await connection.send(workflow_id, encode(what, input)))
    return json_hash if exact else b""


async def take_lease(connection: Connection, request: pb.OpenWorkflowRequest) -> pb.OpenWorkflowResponse:
    """Sends an open request. It keeps its ID across retries, so that a delayed duplicate opens nothing."""
    request.owner = connection.owner
    while True:
        request.request_id = request.request_id or secrets.token_hex(16)
        try:
            opened: pb.OpenWorkflowResponse = await connection.call(request)
        # An earlier copy of the request took a lease, which has since ended.
        except LeaseLost:
            request.request_id = ""
        else:
            return opened


async def open_workflow(connection: Connection, request: pb.OpenWorkflowRequest) -> pb.OpenWorkflowResponse:
    """Opens a workflow. If the caller is interrupted, this still waits for the reply, to release any lease it took."""
    await connection.connect()
    interrupted: Latch[BaseException] = Latch()
    try:
        opened = await shielded(take_lease(connection, request), interrupted, interrupted.set)
        if interrupted and opened.lease:
            await within(pause(GRACE), connection.call(pb.CloseWorkflowRequest(lease=opened.lease)))
    finally:
        if interrupted:
            raise interrupted.value from None
    return opened


async def _ended(
    connection: Connection, workflow_id: str, end: pb.OpenWorkflowResponse | pb.AwaitWorkflowResponse
) -> Value:
    if end.state == pb.WORKFLOW_STATE_CANCELED:
        raise Canceled(f'workflow "{workflow_id}" was canceled: {end.error.message}')
    if end.HasField("error"):
        raise workflow_error(workflow_id, end.error)
    return await connection.fetch(workflow_id, end.result)


def _decode(workflow_id: str, results: Codec, value: Value) -> Any:
    try:
        return results.decode(value, lenient=True)
    except Unfit as why:
        raise Mismatch(f'workflow "{workflow_id}" has completed with a result, but {why}') from None


async def execute(
    connection: Connection,
    workflow_id: str,
    fn: Callable[..., Any],
    input: Any,
    *,
    wait: bool = True,
    result_type: Any = ABSENT,
    **options: Any,
) -> Any:
    results = result_codec(f"workflow {workflow_id!r}", fn, result_type)
    check_arity(f"workflow {workflow_id!r}", fn, 0 if input is ABSENT else 1)
    request = open_request(**options)
    request.wants_permit = True
    lossy_hash = await _bind_input(connection, request, workflow_id, input)

    async def bind() -> Callable[[], Any]:
        return fn if input is ABSENT else functools.partial(fn, input)

    told = False
    while True:
        await connection.connect()
        asked = time.monotonic()
        try:
            opened = await open_workflow(connection, request)
        except Conflict:
            if not lossy_hash:
                raise
            request.input_hash = lossy_hash
            lossy_hash = b""
            continue
        except Busy as busy:
            if not wait:
                raise
            if not told:
                told = True
                log.warning("waiting for another owner: %s", busy)
        else:
            if not opened.lease:
                return _decode(workflow_id, results, await _ended(connection, workflow_id, opened))
            execution = Runner(connection, workflow_id, opened, asked)
            check_enclosed(execution, opened)
            with contextlib.suppress(Rewound):
                return _decode(workflow_id, results, await execution.run(bind, results))
            request.resume_failed = False
            request.request_id = ""
            continue
        await connection.call(pb.AwaitWorkflowRequest(workflow_id=workflow_id))


def takes(fn: Callable[..., Any], count: int) -> bool:
    """Returns whether `fn` can be called with `count` positional arguments."""
    try:
        inspect.signature(fn).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # some builtins have no signature
        pass
    return True


def check_arity(what: str, fn: Callable[..., Any], count: int) -> None:
    """Raises if `fn` takes the wrong arguments. That mistake would otherwise be recorded as the workflow's failure."""
    if not takes(fn, count):
        wanted = "its input" if count else "no argument, or be given an input"
        raise Invalid(f"the function of {what} must take {wanted}")


async def start(
    self: BaseClient,
    name: str,
    workflow_id: str,
    input: Any = ABSENT,
    *,
    start_at: datetime | None = None,
    labels: Mapping[str, str] | None = None,
    version: str = "",
    budgets: Mapping[str, float] | None = None,
) -> None:
    """Creates a workflow for a worker to run, and returns once it is on disk.

    If the workflow already exists with the same name and input, nothing changes. With a different name or input, this
    raises `Conflict`.
    """
    request = pb.StartWorkflowRequest(name=name, labels=labels, version=version, budgets=budgets)
    request.request_id = secrets.token_hex(16)
    if start_at is not None:
        request.start_time.FromDatetime(start_at.astimezone())  # a naive time is local, as elsewhere in Python
    lossy_hash = await _bind_input(self._connection, request, workflow_id, ABSENT if input is None else input)
    try:
        await self._connection.call(request)
    except Conflict:
        if not lossy_hash:
            raise
        request.input_hash = lossy_hash
        await self._connection.call(request)


async def await_result(connection: Connection, workflow_id: str, result_type: Any) -> Any:
    results = codec(f"the result of workflow {workflow_id!r}", result_type)
    request = pb.AwaitWorkflowRequest(workflow_id=limit.check_id("the workflow ID", workflow_id), until_ended=True)
    return _decode(workflow_id, results, await _ended(connection, workflow_id, await connection.call(request)))


async def result(self: BaseClient, workflow_id: str, result_type: type[T]) -> T:
    """Waits for a workflow to end and returns its outcome as `execute` would, but never runs it."""
    value: T = await await_result(self._connection, workflow_id, result_type)
    return value


async def signal(self: BaseClient, workflow_id: str, name: str, value: Any = None, *, dedup_id: str = "") -> None:
    """Sends a signal to a workflow, and returns once it is on disk. Signals queue in order until `receive` takes them.

    The signal is dropped if the workflow has already had one with the same name and `dedup_id`. Inside a step, pass the
    step's idempotency key as `dedup_id`.
    """
    limit.check_id("the workflow ID", workflow_id)
    sent = await self._connection.send(workflow_id, encode(f"signal {name!r}", value))
    # Without an ID, a resent request would be a second signal.
    dedup_id = dedup_id or secrets.token_hex(16)
    await self._connection.call(
        pb.SignalWorkflowRequest(workflow_id=workflow_id, signal=name, value=sent, dedup_id=dedup_id)
    )
