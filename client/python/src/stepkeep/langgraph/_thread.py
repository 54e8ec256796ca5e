"""One thread of LangGraph, kept as the records of one workflow. Every coroutine here is an operation."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

from google.protobuf.duration_pb2 import Duration

from stepkeep import _pb as pb
from stepkeep._errors import Busy, Conflict, Damaged, LeaseLost, NotFound, WrongState
from stepkeep._runtime.drive import NEVER, Operation, pause
from stepkeep._transport.connection import RESEND_DELAY, Connection
from stepkeep._values.value import Value
from stepkeep._workflow import take_lease
from stepkeep.langgraph import _record
from stepkeep.langgraph._record import FORMAT, Record

_LABELS = {"langgraph": "thread"}
_PAGE = 1000

# A lease is held only while a thread is being created, so Busy is temporary unless another program owns the workflow.
_LEASE_SECONDS = 2
_BUSY_SECONDS = 15


class Thread:
    """Reads and appends a thread's records. It remembers nothing, so any process may do either."""

    def __init__(self, connection: Connection, thread_id: str) -> None:
        self.id = thread_id
        self._connection = connection
        self._workflow_id = _record.workflow_id(thread_id)

    async def exists(self) -> bool:
        """Call this before reading: it refuses a workflow that has the thread's ID and is not the thread."""
        return await self._workflow() is not None

    async def newest_id(self, namespace: str) -> str | None:
        found = await self._load(_record.newest_name(namespace))
        return found[1].header["id"] if found else None

    async def checkpoint(self, name: str) -> Record | None:
        found = await self._load(name)
        return found[1] if found else None

    async def known_checkpoint(self, name: str) -> Record:
        """Returns a checkpoint that another record, or a list, has named."""
        record = await self.checkpoint(name)
        if record:
            return record
        raise self._damaged(f"its record {name!r} is missing")

    async def numbers(self, prefix: str) -> dict[str, list[int]]:
        """Returns the numbers of the records of each name that has a prefix."""
        numbers: dict[str, list[int]] = {}
        request = pb.ListCheckpointsRequest(workflow_id=self._workflow_id, name_prefix=prefix, page_size=_PAGE)
        while True:
            page: pb.ListCheckpointsResponse = await self._connection.call(request)
            for listed in page.checkpoints:
                if listed.damage:
                    raise self._damaged(f"its record {listed.number} is damaged: {listed.damage}")
                numbers.setdefault(listed.name, []).append(listed.number)
            if not page.next_page_token:
                return numbers
            request.page_token = page.next_page_token

    async def writes(self, namespace: str, checkpoint_id: str) -> list[Record]:
        """Returns the records of a checkpoint's writes, oldest first."""
        name = _record.writes_name(namespace, checkpoint_id)
        records = []
        found = await self._load(name)
        while found:
            number, record = found
            records.append(record)
            previous = record.header["previous"]
            if not previous:
                break
            found = await self._load(name, previous) if previous < number else None
            if not found:
                raise self._damaged(f"its record {number} follows {previous}, which is missing")
        return records[::-1]

    async def add_checkpoint(self, record: Record, outer_id: str, note: str) -> None:
        """Saves a checkpoint, then makes it the newest. A crash in between leaves it as a dead branch.

        For a subgraph, `outer_id` is the checkpoint of the graph that runs it. Otherwise it is empty.
        """
        namespace, checkpoint_id, parent = (record.header[key] for key in ("namespace", "id", "parent"))
        name = _record.checkpoint_name(namespace, checkpoint_id)
        pointer = Record({"id": checkpoint_id})
        behind = False
        marked = behind

        async def whole(_: int) -> Record:
            return record

        async def mark(_: int) -> Record:
            return pointer

        async def newest(last: int) -> Record | None:
            nonlocal behind
            behind = False
            if last != number and not await self.checkpoint(name):  # the thread was deleted in between
                return None
            newest_id = await self.newest_id(namespace)
            if newest_id is not None and not await self._supersedes(namespace, checkpoint_id, parent, newest_id):
                return None
            behind = checkpoint_id < (newest_id or outer_id)
            return pointer if marked or not behind else None

        number = await self._append(name, whole, note)
        last = await self._append(_record.newest_name(namespace), newest, note, number)
        if behind:  # the mark comes first, so that no crash leaves the newest out of place in the history
            last = await self._append(_record.behind_name(namespace, checkpoint_id), mark, note, last)
            marked = True
            await self._append(_record.newest_name(namespace), newest, note, last)

    async def add_writes(self, namespace: str, checkpoint_id: str, record: Record, note: str) -> None:
        """Saves a task's writes. LangGraph may send them before their checkpoint, or long after."""
        name = _record.writes_name(namespace, checkpoint_id)

        async def linked(_: int) -> Record:
            found = await self._load(name)
            return replace(record, header={**record.header, "previous": found[0] if found else 0})

        await self._append(name, linked, note)

    async def delete(self) -> None:
        workflow = await self._workflow()
        if workflow is None:
            return
        with contextlib.suppress(NotFound):
            if workflow.state not in (pb.WORKFLOW_STATE_COMPLETED, pb.WORKFLOW_STATE_FAILED):
                reason = "its thread is being deleted"
                await self._connection.call(pb.CancelWorkflowRequest(workflow_id=self._workflow_id, reason=reason))
            await self._connection.call(pb.DeleteWorkflowRequest(workflow_id=self._workflow_id))

    async def _supersedes(self, namespace: str, checkpoint_id: str, parent: str | None, newest_id: str) -> bool:
        """Says whether the thread goes on from a checkpoint that has just been saved.

        An ID begins with its maker's clock, so it decides only where parents cannot, as when
        a history is copied in another order than it was made.
        """
        if checkpoint_id == newest_id:
            return False
        if parent == newest_id:
            return True
        name = _record.checkpoint_name(namespace, checkpoint_id)
        if len((await self.numbers(name)).get(name, ())) > 1:  # it was saved before, and keeps its place
            return False
        if checkpoint_id > newest_id:
            return True
        if parent is None or not await self.checkpoint(_record.checkpoint_name(namespace, parent)):
            return False

        # The checkpoint is a fork made by a slow clock, unless it is an ancestor of the newest that was saved late.
        ancestor: str | None = newest_id
        seen = {parent}
        while ancestor and ancestor > checkpoint_id and ancestor not in seen:
            seen.add(ancestor)
            record = await self.checkpoint(_record.checkpoint_name(namespace, ancestor))
            if record is None:
                return False
            ancestor = record.header["parent"]
        return ancestor != checkpoint_id

    async def _append(
        self, name: str, make: Callable[[int], Operation[Record | None]], note: str, last: int = 0
    ) -> int:
        """Saves the record that make gives, if any, on condition that nothing was saved while it looked.

        `last` is the number of the thread's last record, or 0 to look it up. It returns the new last.
        """
        busy_until = NEVER
        while True:
            try:
                last = last or await self._last_number()
                record = await make(last)
                return await self._save(name, record, note, last) if record else last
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

    async def _save(self, name: str, record: Record, note: str, last: int) -> int:
        request = pb.SaveCheckpointRequest(
            workflow_id=self._workflow_id,
            name=name,
            state=await self._connection.send(self._workflow_id, Value(record.encode(), json=False)),
            last_completed_step=note,
            if_newest=last,
            request_id=secrets.token_urlsafe(12),
        )
        saved: pb.SaveCheckpointResponse = await self._connection.call(request)
        return saved.checkpoint.number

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
        identity = pb.Value(json=json.dumps({"thread_id": self.id}))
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
        if found and await _thread_id_of(self._connection, found) != self.id:
            raise Conflict(
                f"workflow {self._workflow_id!r} is not a LangGraph thread of format {FORMAT}; use another thread ID"
            )
        return found.workflow if found else None

    async def _load(self, name: str, number: int = 0) -> tuple[int, Record] | None:
        """Returns the newest record of a name, or the one with that number, and its number.

        The request always names one, so the sidecar reports damage and never passes over it.
        """
        request = pb.LoadCheckpointRequest(workflow_id=self._workflow_id, checkpoint=str(number or name))
        try:
            loaded: pb.LoadCheckpointResponse = await self._connection.call(request)
        except NotFound:
            return None
        number = loaded.checkpoint.number
        if loaded.checkpoint.name != name:
            raise self._damaged(f"its record {number} is not {name!r}")
        state = await self._connection.fetch(self._workflow_id, loaded.state)
        try:
            return number, Record.decode(state.data)
        except ValueError as error:
            raise self._damaged(f"its record {number} is not the saver's: {error}") from error

    def _damaged(self, why: str) -> Damaged:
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
