"""Versioned JSON that outlives workflows."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import Conflict, Invalid, NotFound, StepError, WorkflowError
from stepkeep._execution.position import current
from stepkeep._execution.spec import Spec
from stepkeep._failure import Outcome, step_error
from stepkeep._limit import Seconds
from stepkeep._runtime.drive import Operation
from stepkeep._steps.step import perform
from stepkeep._transport.connection import Connection, log
from stepkeep._values.value import ANY, Codec, Unfit, Value, canonical_json, codec, document
from stepkeep._workflow import await_result

T = TypeVar("T")


@dataclass(frozen=True)
class MemoryEntry(Generic[T]):
    """A key's value, with the version to pass as `if_version`."""

    value: T
    version: int


@dataclass(frozen=True)
class MemoryVersion:
    """One version of one key.

    `sequence` is its position among all the changes in the namespace. Only `watch` sets `value`.
    """

    key: str
    version: int
    deleted: bool
    sequence: int
    time: datetime
    workflow: str
    value: Any = None


class WriteOptions(TypedDict, total=False):
    """The keyword arguments of `put`, `delete` and `revert`."""

    if_version: int | None
    approve_within: Seconds | None


class BaseMemory:
    """What the blocking and the asyncio `Memory` share."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = limit.check_id("the namespace", namespace)


def _fields(memory: pb.Memory) -> dict[str, Any]:
    return {
        "key": memory.key,
        "version": memory.version,
        "deleted": memory.deleted,
        "sequence": memory.sequence,
        "time": memory.time.ToDatetime(UTC),
        "workflow": memory.workflow_id,
    }


def _step_name(self: BaseMemory, verb: str, key: str) -> str:
    # `list` takes a prefix, which may be empty.
    if key != "" or verb != "list":
        limit.check_id("the key", key, limit.MEMORY_KEY)
    return f"memory.{verb}:{self._namespace}:{key}"


async def _read(
    self: BaseMemory, verb: str, key: str, ask: Callable[[Connection], Operation[bytes]], answers: Codec
) -> Any:
    """Asks the sidecar for a JSON document. Inside a workflow, the read is a step."""
    name = _step_name(self, verb, key)
    position = current()
    if position is None or position.frame.reconciling:
        return answers.decode(Value(await ask(self._connection), True))
    spec = Spec(
        question=lambda: ask(position.frame.execution.connection),
        convert=lambda answer: Outcome(Value(answer, True)),
        codec=answers,
        input=canonical_json("a key", [self._namespace, key]),
    )
    return await perform(name, spec)


async def get(self: BaseMemory, key: str, value_type: type[T]) -> MemoryEntry[T] | None:
    """Returns a key's value and version, or None if it has no value. Pass `object` as the type to accept any value."""
    values = codec(f"key {key!r}", value_type)

    async def ask(connection: Connection) -> bytes:
        try:
            found = (await connection.call(pb.GetMemoryRequest(namespace=self._namespace, key=key))).memory
        except NotFound:
            found = pb.Memory()
        return f'{{"version":{found.version},"value":{found.json or "null"}}}'.encode()

    got = await _read(self, "get", key, ask, ANY)
    if not got["version"]:
        return None
    try:
        return MemoryEntry(values.decode(Value(json.dumps(got["value"]).encode(), True), foreign=True), got["version"])
    except Unfit as why:
        raise Invalid(f"key {key!r} of namespace {self._namespace!r} has a value, but {why}") from None


async def _versions(
    self: BaseMemory, verb: str, key: str, request: pb.ListMemoryRequest | pb.ListMemoryVersionsRequest
) -> list[MemoryVersion]:
    async def ask(connection: Connection) -> bytes:
        found: list[dict[str, Any]] = []
        request.namespace = self._namespace
        request.page_size = 1000
        request.page_token = ""
        while True:
            page = await connection.call(request)
            found += map(_fields, page.memories)
            request.page_token = page.next_page_token
            if not request.page_token:
                return document("a list of versions", found)

    return await _read(self, verb, key, ask, codec("versions", list[MemoryVersion] | None)) or []


async def list_keys(self: BaseMemory, prefix: str = "") -> list[MemoryVersion]:
    """Returns the keys that start with `prefix` and have a value, in order."""
    return await _versions(self, "list", prefix, pb.ListMemoryRequest(prefix=prefix))


async def history(self: BaseMemory, key: str) -> list[MemoryVersion]:
    """Returns a key's versions, newest first."""
    return await _versions(self, "history", key, pb.ListMemoryVersionsRequest(key=key))


async def put(self: BaseMemory, key: str, value: Any, **options: Unpack[WriteOptions]) -> int:
    """Sets a key to a value of up to 1 MiB of JSON, and returns the key's new version.

    With `if_version`, raises `Conflict` unless the key is at that version. Version 0 means that it has no value.
    """
    encoded = document(f"the value of key {key!r}", value, ordered=True)
    limit.check_size(f"the value of key {key!r}", len(encoded), limit.MEMORY_VALUE)
    return await _write(self, "put", key, json.loads(encoded), pb.MemoryWrite(json=encoded.decode()), **options)


async def delete(self: BaseMemory, key: str, **options: Unpack[WriteOptions]) -> int:
    """Deletes a key's value, if it has one, and returns the key's version. The history is kept."""
    return await _write(self, "delete", key, None, pb.MemoryWrite(delete=True), **options)


async def revert(self: BaseMemory, key: str, version: int, **options: Unpack[WriteOptions]) -> int:
    """Sets a key back to its value at an earlier version, and returns the key's new version."""
    if version < 1:
        raise Invalid(f"key {key!r} cannot be reverted to version {version}, since versions count from 1")
    return await _write(self, "revert", key, version, pb.MemoryWrite(revert_to=version), **options)


async def _write(
    self: BaseMemory,
    verb: str,
    key: str,
    change: Any,
    write: pb.MemoryWrite,
    *,
    if_version: int | None = None,
    approve_within: Seconds | None = None,
) -> int:
    name = _step_name(self, verb, key)
    expires_in = limit.time_limit("approve_within", approve_within)
    write.MergeFrom(pb.MemoryWrite(namespace=self._namespace, key=key, if_version=if_version, expires_in=expires_in))
    try:
        if current() is not None:
            bound = canonical_json("a write", [self._namespace, key, change])
            request = pb.BeginStepRequest(write_memory=write)
            written = await perform(name, Spec(kind=pb.STEP_KIND_WRITE_MEMORY, request=request, input=bound))
            return int(written["version"])
        reply = await self._connection.call(pb.WriteMemoryRequest(write=write, request_id=secrets.token_hex(16)))
        if not reply.approval_id:
            return int(reply.version)
        log.warning("a write to namespace %r waits for: stepkeep approve %s", self._namespace, reply.approval_id)
        return int((await await_result(self._connection, reply.workflow_id, Any))["version"])
    # A write raises the same errors inside a workflow and outside one.
    except (StepError, WorkflowError) as error:
        if error.code == "conflict":
            raise Conflict(error.message) from error
        if isinstance(error, WorkflowError):
            raise step_error("", error.code, error.message, error.details) from None
        raise


async def changes(self: BaseMemory, after: int) -> list[MemoryVersion]:
    """Waits for at least one change whose sequence is above `after`."""
    request = pb.WatchMemoryRequest(namespace=self._namespace, after_sequence=max(after, 0), follow=True)
    news = await self._connection.first_reply(request)
    return [MemoryVersion(**_fields(change), value=json.loads(change.json or "null")) for change in news.changes]
