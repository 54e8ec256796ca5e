"""The workflow that holds a thread's records, and the calls that read and append them.

Every coroutine here is an operation.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Iterable, Mapping

from google.protobuf.duration_pb2 import Duration

from stepkeep import _pb as pb
from stepkeep._errors import Busy, Conflict, Damaged, LeaseLost, NotFound, WrongState
from stepkeep._runtime.drive import NEVER, Operation, pause
from stepkeep._transport.connection import RESEND_DELAY, Connection
from stepkeep._values.value import Value
from stepkeep._workflow import take_lease
from stepkeep.langgraph import _record
from stepkeep.langgraph._cache import Cache, Seen
from stepkeep.langgraph._record import FORMAT, Record

_LABELS = {"langgraph": "thread"}
_PAGE = 1000
# The if_newest of a save that has if_request_ids. A sidecar that does not know that field then refuses the save.
_NO_NUMBER = 2**32 - 1

# A lease is held only while a thread is being created, so Busy is temporary unless another program owns the workflow.
_LEASE_SECONDS = 2
_BUSY_SECONDS = 15

ANCHOR = "any checkpoint"
"""What to ask `seen` for to get some checkpoint of the thread. While that stands, the thread has not been deleted."""

_Reply = pb.SaveCheckpointResponse | pb.LoadCheckpointResponse

Expected = Mapping[str, str]
"""The request ID that the newest record of each name must have, or "" if the name must have no record."""


class Log:
    """A thread's records, which any number of processes may read and append at once.

    Every save has a condition. That of `append` is that nothing was saved while the caller read. That of `save_if` and
    `load_if` is that what `seen` returned still holds, so they need no read first. They name records by their random
    request IDs, because numbers repeat in a thread that is deleted and made anew.
    """

    def __init__(self, connection: Connection, cache: Cache, thread_id: str) -> None:
        self._connection = connection
        self._cache = cache
        self._thread_id = thread_id
        self._workflow_id = _record.workflow_id(thread_id)

    async def exists(self) -> bool:
        """Call this before reading: it refuses a workflow that has the thread's ID and is not the thread."""
        return await self._workflow() is not None

    def seen(self, name: str) -> Seen | None:
        """Returns what this saver last saw of the newest record of a name. It may be out of date."""
        return self._cache.get(self._workflow_id, name)

    async def numbers(self, prefix: str) -> dict[str, list[int]]:
        """Returns the numbers of the records of each name that has a prefix."""
        numbers: dict[str, list[int]] = {}
        request = pb.ListCheckpointsRequest(workflow_id=self._workflow_id, name_prefix=prefix, page_size=_PAGE)
        while True:
            page: pb.ListCheckpointsResponse = await self._connection.call(request)
            for listed in page.checkpoints:
                if listed.damage:
                    raise self.damaged(f"its record {listed.number} is damaged: {listed.damage}")
                numbers.setdefault(listed.name, []).append(listed.number)
            if not page.next_page_token:
                return numbers
            request.page_token = page.next_page_token

    async def load(self, name: str, number: int = 0) -> tuple[int, Record] | None:
        """Returns the newest record of a name, or the one with that number, and its number.

        The request always names one, so the sidecar reports damage and never passes over it.
        """
        request = pb.LoadCheckpointRequest(workflow_id=self._workflow_id, checkpoint=str(number or name))
        try:
            loaded: pb.LoadCheckpointResponse = await self._connection.call(request)
        except NotFound:
            return None
        state = await self._connection.fetch(self._workflow_id, loaded.state)
        record = self._decode(name, loaded.checkpoint, state.data)
        if not number:
            self._note(name, loaded, record)
        return loaded.checkpoint.number, record

    async def load_if(self, expected: Expected, name: str, sha256: bytes) -> Record | None:
        """Returns the newest record of a name, or None if the thread is not as expected.

        `sha256` is the record's likely digest. If the saver still has those bytes, they are not sent again. The sidecar
        checks its own copy all the same, so that damage is reported.
        """
        known = self._connection.bases.find(self._workflow_id, sha256)
        request = pb.LoadCheckpointRequest(
            workflow_id=self._workflow_id, checkpoint=name, if_request_ids=expected, state_as_blob=known is not None
        )
        loaded = pb.LoadCheckpointResponse()
        with contextlib.suppress(Conflict, NotFound):
            loaded = await self._connection.call(request)
        if not loaded.request_id:  # the sidecar has refused the condition, or is too old to check it
            self._forget(expected)
            return None
        if known is not None and loaded.state.blob.sha256 == sha256:
            return self._decode(name, loaded.checkpoint, known)
        state = await self._connection.fetch(self._workflow_id, loaded.state)
        return self._decode(name, loaded.checkpoint, state.data)

    def _decode(self, name: str, loaded: pb.Checkpoint, data: bytes) -> Record:
        if loaded.name != name:
            raise self.damaged(f"its record {loaded.number} is not {name!r}")
        try:
            return Record.decode(data)
        except ValueError as error:
            raise self.damaged(f"its record {loaded.number} is not the saver's: {error}") from error

    async def append(self, name: str, make: Callable[[int], Operation[Record | None]], note: str, last: int = 0) -> int:
        """Saves the record that make gives, if any, on condition that nothing was saved while it looked.

        `last` is the number of the thread's last record, or 0 to look it up. It returns the new last.
        """
        busy_until = NEVER
        while True:
            try:
                last = last or await self._last_number()
                record = await make(last)
                return await self._save_after(last, name, record, note) if record else last
            except (Busy, LeaseLost):
                busy_until = min(busy_until, time.monotonic() + _BUSY_SECONDS)
                if time.monotonic() > busy_until:
                    raise
                await pause(RESEND_DELAY)
            except Conflict:
                workflow = await self._workflow()
                if workflow and workflow.checkpoint == last:  # no race was lost, so another try would fare the same
                    raise
                last = workflow.checkpoint if workflow else 0

    async def _save_after(self, last: int, name: str, record: Record, note: str) -> int:
        request = pb.SaveCheckpointRequest(name=name, last_completed_step=note, if_newest=last)
        saved = await self._save(request, record)
        self._note(name, saved, record)
        return saved.checkpoint.number

    async def save_if(
        self, expected: Expected, name: str, record: Record, note: str, follower: tuple[str, Record] | None = None
    ) -> bool:
        """Saves a record if the thread is as expected, and says whether it was.

        A checkpoint's `follower` is the name and the record that point to it, which are saved in the same commit.
        `expected` must have at least one request ID. Otherwise the save could create a workflow that was deleted.
        """
        request = pb.SaveCheckpointRequest(
            name=name, last_completed_step=note, if_newest=_NO_NUMBER, if_request_ids=expected
        )
        if follower:
            request.follower.name = follower[0]
            request.follower.state.data = follower[1].encode()
        try:
            saved = await self._save(request, record)
        except (Conflict, Busy):
            self._forget(expected)
            return False
        self._note(name, saved, record)
        if follower:
            self._note(follower[0], saved, follower[1], request.state.blob.sha256)
        return True

    async def _save(self, request: pb.SaveCheckpointRequest, record: Record) -> pb.SaveCheckpointResponse:
        """Completes a request and sends it."""
        request.workflow_id = self._workflow_id
        request.request_id = secrets.token_urlsafe(12)

        async def send(state: pb.Value) -> pb.SaveCheckpointResponse:
            request.state.CopyFrom(state)
            saved: pb.SaveCheckpointResponse = await self._connection.call(request)
            return saved

        return await self._connection.record(self._workflow_id, Value(record.encode(), json=False), send)

    def _note(self, name: str, reply: _Reply, record: Record, sha256: bytes = b"") -> None:
        """Notes the newest record of a name. A sidecar too old to check request IDs gives none to note."""
        if not reply.request_id:
            return
        if name.startswith(_record.checkpoint_prefix(None)):
            self._cache.put(self._workflow_id, ANCHOR, Seen(name, reply.request_id))
        else:
            seen = Seen(name, reply.request_id, reply.checkpoint.number, record.header.get("id", ""), sha256)
            self._cache.put(self._workflow_id, name, seen)

    def _forget(self, names: Iterable[str]) -> None:
        for name in (*names, ANCHOR):
            self._cache.drop(self._workflow_id, name)

    async def delete(self) -> None:
        self._connection.bases.forget(self._workflow_id)
        workflow = await self._workflow()
        if workflow is None:
            return
        with contextlib.suppress(NotFound):
            if workflow.state not in (pb.WORKFLOW_STATE_COMPLETED, pb.WORKFLOW_STATE_FAILED):
                reason = "its thread is being deleted"
                await self._connection.call(pb.CancelWorkflowRequest(workflow_id=self._workflow_id, reason=reason))
            await self._connection.call(pb.DeleteWorkflowRequest(workflow_id=self._workflow_id))

    async def _last_number(self) -> int:
        """Returns the number of the thread's last record. Creates the thread if needed."""
        while (workflow := await self._workflow()) is None or workflow.checkpoint == 0:
            await self._create()
        return workflow.checkpoint

    async def _create(self) -> None:
        """Opens the workflow, which binds its ID to the thread, and saves the first record.

        Every later save can then name the record that it follows, so no save recreates a workflow that was deleted. The
        workflow has no name, so that it does not appear to be waiting for a worker.
        """
        identity = pb.Value(json=json.dumps({"thread_id": self._thread_id}))
        request = pb.OpenWorkflowRequest(
            workflow_id=self._workflow_id,
            input=identity,
            labels=_LABELS,
            version=FORMAT,
            lease_ttl=Duration(seconds=_LEASE_SECONDS),
            resume_failed=True,  # or three creators that died would park it as a crash loop
        )
        opened = await take_lease(self._connection, request)
        if not opened.lease:
            raise WrongState(f"workflow {self._workflow_id!r} has ended; delete the thread to use its ID again")
        first = pb.SaveCheckpointRequest(lease=opened.lease, step_id="thread", name="thread", state=identity)
        await self._connection.call(first)
        await self._connection.call(pb.CloseWorkflowRequest(lease=opened.lease))

    async def _workflow(self) -> pb.Workflow | None:
        found = await _get_workflow(self._connection, self._workflow_id)
        if found and await _thread_id_of(self._connection, found) != self._thread_id:
            raise Conflict(
                f"workflow {self._workflow_id!r} is not a LangGraph thread of format {FORMAT}; use another thread ID"
            )
        return found.workflow if found else None

    def damaged(self, why: str) -> Damaged:
        return Damaged(f"the thread in workflow {self._workflow_id!r} cannot be read: {why}")


async def thread_ids(connection: Connection) -> list[str]:
    """Returns the ID of every thread that the sidecar has."""
    ids = []
    request = pb.ListWorkflowsRequest(labels=_LABELS, page_size=_PAGE)
    while True:
        page: pb.ListWorkflowsResponse = await connection.call(request)
        for workflow_id in [*page.damaged_workflow_ids, *(listed.workflow_id for listed in page.workflows)]:
            found = await _get_workflow(connection, workflow_id)  # raises for a damaged one
            if found and (thread_id := await _thread_id_of(connection, found)) is not None:
                ids.append(thread_id)
        if not page.next_page_token:
            return ids
        request.page_token = page.next_page_token


async def _get_workflow(connection: Connection, workflow_id: str) -> pb.GetWorkflowResponse | None:
    try:
        found: pb.GetWorkflowResponse = await connection.call(pb.GetWorkflowRequest(workflow_id=workflow_id))
    except NotFound:
        return None
    return found


async def _thread_id_of(connection: Connection, found: pb.GetWorkflowResponse) -> str | None:
    """Returns None for a workflow that is not a thread, such as a fork of one."""
    workflow = found.workflow
    if dict(workflow.labels) != _LABELS or workflow.version != FORMAT:
        return None
    identity = await connection.fetch(workflow.workflow_id, found.input)
    thread_id: str = json.loads(identity.data)["thread_id"]
    return thread_id if _record.workflow_id(thread_id) == workflow.workflow_id else None
