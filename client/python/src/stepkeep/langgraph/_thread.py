"""One thread of LangGraph, in terms of its records. Every coroutine here is an operation."""

from dataclasses import replace

from stepkeep.langgraph import _record
from stepkeep.langgraph._log import ANCHOR, Log
from stepkeep.langgraph._record import Record


class Thread:
    """Reads and adds a thread's checkpoints and writes.

    What a running graph does is first tried the quick way. That takes what the saver last saw for true, and is one
    call, which the sidecar refuses if it is not. The careful way reads what it needs, and covers every case. Both ways
    store the same records.
    """

    def __init__(self, thread_id: str, log: Log) -> None:
        self.id = thread_id
        self.log = log

    async def newest(self, namespace: str) -> tuple[Record, list[Record]] | None:
        """Returns the checkpoint that a namespace goes on from, and the records of its writes."""
        found = await self._newest_quickly(namespace)
        if found:
            return found
        checkpoint_id = await self._newest_id(namespace) if await self.log.exists() else None
        if not checkpoint_id:
            return None
        record = await self.known_checkpoint(_record.checkpoint_name(namespace, checkpoint_id))
        return record, await self.writes(namespace, checkpoint_id)

    async def _newest_quickly(self, namespace: str) -> tuple[Record, list[Record]] | None:
        pointer_name = _record.newest_name(namespace)
        pointer = self.log.seen(pointer_name)
        if pointer is None:
            return None
        writes_name = _record.writes_name(namespace, pointer.checkpoint_id)
        has_writes = self.log.seen(writes_name) is not None
        expected = {pointer_name: pointer.request_id}
        if not has_writes:
            expected[writes_name] = ""
        name = _record.checkpoint_name(namespace, pointer.checkpoint_id)
        record = await self.log.load_if(expected, name, pointer.checkpoint_sha256)
        if record is None:
            return None
        writes = await self.writes(namespace, pointer.checkpoint_id) if has_writes else []
        return record, writes

    async def _newest_id(self, namespace: str) -> str | None:
        found = await self.log.load(_record.newest_name(namespace))
        return found[1].header["id"] if found else None

    async def checkpoint(self, name: str) -> Record | None:
        found = await self.log.load(name)
        return found[1] if found else None

    async def known_checkpoint(self, name: str) -> Record:
        """Returns a checkpoint that another record, or a list, has named."""
        record = await self.checkpoint(name)
        if record:
            return record
        raise self.log.damaged(f"its record {name!r} is missing")

    async def writes(self, namespace: str, checkpoint_id: str) -> list[Record]:
        """Returns the records of a checkpoint's writes, oldest first."""
        name = _record.writes_name(namespace, checkpoint_id)
        records = []
        found = await self.log.load(name)
        while found:
            number, record = found
            records.append(record)
            previous = record.header["previous"]
            if not previous:
                break
            found = await self.log.load(name, previous) if previous < number else None
            if not found:
                raise self.log.damaged(f"its record {number} follows {previous}, which is missing")
        return records[::-1]

    async def add_checkpoint_quickly(self, record: Record, note: str) -> bool:
        """Saves a child of the newest checkpoint with the record that makes it the newest. Says whether it could."""
        namespace, checkpoint_id, parent = (record.header[key] for key in ("namespace", "id", "parent"))
        pointer_name = _record.newest_name(namespace)
        pointer = self.log.seen(pointer_name)
        if pointer is None or parent != pointer.checkpoint_id or checkpoint_id <= parent:
            return False
        name = _record.checkpoint_name(namespace, checkpoint_id)
        follower = pointer_name, Record({"id": checkpoint_id})
        return await self.log.save_if({pointer_name: pointer.request_id}, name, record, note, follower)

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
            newest_id = await self._newest_id(namespace)
            if newest_id is not None and not await self._supersedes(namespace, checkpoint_id, parent, newest_id):
                return None
            behind = checkpoint_id < (newest_id or outer_id)
            return pointer if marked or not behind else None

        number = await self.log.append(name, whole, note)
        last = await self.log.append(_record.newest_name(namespace), newest, note, number)
        if behind:  # the mark comes first, so that no crash leaves the newest out of place in the history
            last = await self.log.append(_record.behind_name(namespace, checkpoint_id), mark, note, last)
            marked = True
            await self.log.append(_record.newest_name(namespace), newest, note, last)

    async def add_writes_quickly(self, name: str, record: Record, note: str) -> bool:
        """Saves a task's writes after the last that the saver has seen of their name. Says whether it could."""
        if previous := self.log.seen(name):
            return await self.log.save_if({name: previous.request_id}, name, _after(previous.number, record), note)
        if anchor := self.log.seen(ANCHOR):
            return await self.log.save_if({name: "", anchor.name: anchor.request_id}, name, _after(0, record), note)
        return False

    async def add_writes(self, name: str, record: Record, note: str) -> None:
        """Saves a task's writes. LangGraph may send them before their checkpoint, or long after."""

        async def linked(_: int) -> Record:
            found = await self.log.load(name)
            return _after(found[0] if found else 0, record)

        await self.log.append(name, linked, note)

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
        if len((await self.log.numbers(name)).get(name, ())) > 1:  # it was saved before, and keeps its place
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


def _after(previous: int, writes: Record) -> Record:
    """Links a record of writes to the one before it, or with 0 to none."""
    return replace(writes, header={**writes.header, "previous": previous})
