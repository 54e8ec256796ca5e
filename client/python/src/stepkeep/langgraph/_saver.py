"""LangGraph's checkpointer interface, in terms of threads and their records."""

import asyncio
import heapq
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self, Unpack
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    get_checkpoint_id,
    get_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from stepkeep._errors import Invalid
from stepkeep._runtime.drive import Operation, block, drive
from stepkeep._transport.access import AccessOptions, Addresses
from stepkeep._transport.connection import Connection
from stepkeep.langgraph import _record
from stepkeep.langgraph._cache import Cache
from stepkeep.langgraph._history import history
from stepkeep.langgraph._log import Log, thread_ids
from stepkeep.langgraph._record import Record, Serialized
from stepkeep.langgraph._thread import Thread

_LockName = Literal["checkpoints", "writes", "careful"]


class _Save(NamedTuple):
    """A save that is serialized already, and the two ways to make it."""

    thread: Thread
    kind: _LockName
    quickly: Callable[[], Operation[bool]]
    carefully: Callable[[], Operation[None]]


class StepkeepSaver(BaseCheckpointSaver[int]):
    """Keeps each LangGraph thread in the workflow "langgraph/THREAD_ID" of a Stepkeep sidecar.

    One saver serves sync and async graphs, from any thread or event loop. What it has saved is
    on disk when the call returns. The address defaults to $STEPKEEP_ADDR, else 127.0.0.1:7420.
    A token and certificates are given as to a Client.
    """

    def __init__(
        self, address: Addresses = None, *, serde: SerializerProtocol | None = None, **access: Unpack[AccessOptions]
    ) -> None:
        super().__init__(serde=serde)
        # LangGraph makes shallow copies with another serde, which share all of these.
        self._connection = Connection(address, **access)
        self._cache = Cache()
        self._locks: WeakValueDictionary[tuple[str, str], threading.Lock] = WeakValueDictionary()
        self._loop_locks: WeakValueDictionary[tuple[str, str, object], asyncio.Lock] = WeakValueDictionary()

    def close(self) -> None:
        """Closes the connection. Calls that still wait for the sidecar raise Closed."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return block(self._get(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await drive(self._get(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        load_next = block(self._history(config, filter or {}, before, limit))
        while found := block(load_next()):
            yield found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        load_next = await drive(self._history(config, filter or {}, before, limit))
        while found := await drive(load_next()):
            yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._save(self._putting(config, checkpoint, metadata))
        return _config(*self._place(config), checkpoint["id"])

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await self._asave(self._putting(config, checkpoint, metadata))
        return _config(*self._place(config), checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._save(self._writing(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._asave(self._writing(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        thread = self._thread(thread_id)
        with self._lock(thread, "checkpoints"), self._lock(thread, "writes"):
            block(thread.log.delete())

    async def adelete_thread(self, thread_id: str) -> None:
        thread = self._thread(thread_id)
        async with self._loop_lock(thread, "checkpoints"), self._loop_lock(thread, "writes"):
            await drive(thread.log.delete())

    # These locks are not needed for safety. They only keep parallel tasks from losing races to each other. A quick save
    # can lose only to a save of its own kind, so a checkpoint and the writes before it are sent side by side. Each
    # event loop has its own locks, so a blocking call on a loop never waits for that loop's tasks.

    def _save(self, save: _Save) -> None:
        with self._lock(save.thread, save.kind):
            if not block(save.quickly()):
                with self._lock(save.thread, "careful"):
                    block(save.carefully())

    async def _asave(self, save: _Save) -> None:
        async with self._loop_lock(save.thread, save.kind):
            if not await drive(save.quickly()):
                async with self._loop_lock(save.thread, "careful"):
                    await drive(save.carefully())

    def _lock(self, thread: Thread, name: _LockName) -> threading.Lock:
        return self._locks.setdefault((thread.id, name), threading.Lock())

    def _loop_lock(self, thread: Thread, name: _LockName) -> asyncio.Lock:
        return self._loop_locks.setdefault((thread.id, name, asyncio.get_running_loop()), asyncio.Lock())

    def _putting(self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> _Save:
        """Serializes before any wait, during which a node could change the values."""
        thread, namespace = self._place(config)
        record = Record(
            {"namespace": namespace, "id": checkpoint["id"], "parent": get_checkpoint_id(config)},
            [self.serde.dumps_typed(get_checkpoint_metadata(config, metadata)), self.serde.dumps_typed(checkpoint)],
        )
        note = _record.note(f"superstep {metadata.get('step')} ({metadata.get('source')})")
        outer_id = max(map(str, (metadata.get("parents") or {}).values()), default="")
        quickly = partial(thread.add_checkpoint_quickly, record, note)
        return _Save(thread, "checkpoints", quickly, partial(thread.add_checkpoint, record, outer_id, note))

    def _writing(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> _Save:
        thread, namespace = self._place(config)
        channels = [channel for channel, _ in writes]
        record = Record(
            {"task_id": task_id, "task_path": task_path, "channels": channels},
            [self.serde.dumps_typed(value) for _, value in writes],
        )
        # The path of a node's task ends with its name. An interrupt or an error shows beside it.
        words = [task_path.removeprefix("~__pregel_pull, ") or task_id, *sorted(WRITES_IDX_MAP.keys() & channels)]
        name = _record.writes_name(namespace, config["configurable"]["checkpoint_id"])
        note = _record.note(" ".join(words))
        quickly = partial(thread.add_writes_quickly, name, record, note)
        return _Save(thread, "writes", quickly, partial(thread.add_writes, name, record, note))

    async def _get(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = self._place(config)
        checkpoint_id = get_checkpoint_id(config)
        if not checkpoint_id:
            found = await thread.newest(namespace)
            return self._tuple(thread, *found) if found else None
        if not await thread.log.exists():
            return None
        record = await thread.checkpoint(_record.checkpoint_name(namespace, checkpoint_id))
        return await self._with_writes(thread, record) if record else None

    async def _history(
        self, config: RunnableConfig | None, wanted: dict[str, Any], before: RunnableConfig | None, limit: int | None
    ) -> Callable[[], Operation[CheckpointTuple | None]]:
        """Lists checkpoints newest first, and returns an operation that loads the next one that is wanted."""
        chosen = (config or {}).get("configurable", {})
        ids = [chosen["thread_id"]] if "thread_id" in chosen else await thread_ids(self._connection)
        only = chosen.get("checkpoint_id")
        bound = get_checkpoint_id(before) if before else None
        histories = [await history(self._thread(each), chosen.get("checkpoint_ns"), bound) for each in ids]
        # Threads have only their clocks in common. A merge keeps the order within each.
        merged = heapq.merge(*histories, key=lambda entry: (entry.id, entry.name), reverse=True)
        listed = [entry for entry in merged if not only or entry.id == only][::-1]
        left = len(listed) if limit is None else limit

        async def load_next() -> CheckpointTuple | None:
            nonlocal left
            while listed and left > 0:
                entry = listed.pop()
                record = await entry.thread.known_checkpoint(entry.name)
                metadata = self.serde.loads_typed(record.values[0])
                if all(metadata.get(key) == value for key, value in wanted.items()):
                    left -= 1
                    return await self._with_writes(entry.thread, record)
            return None

        return load_next

    async def _with_writes(self, thread: Thread, record: Record) -> CheckpointTuple:
        return self._tuple(thread, record, await thread.writes(record.header["namespace"], record.header["id"]))

    def _tuple(self, thread: Thread, record: Record, writes: Sequence[Record]) -> CheckpointTuple:
        namespace, checkpoint_id, parent = (record.header[key] for key in ("namespace", "id", "parent"))
        metadata, checkpoint = map(self.serde.loads_typed, record.values)
        return CheckpointTuple(
            _config(thread, namespace, checkpoint_id),
            checkpoint,
            metadata,
            _config(thread, namespace, parent) if parent else None,
            [*self._pending_writes(writes)],
        )

    def _pending_writes(self, records: Sequence[Record]) -> Iterator[PendingWrite]:
        """Merges by LangGraph's rule: a task's first write at a position stands, but its last error or interrupt."""
        merged: dict[tuple[str, int], tuple[tuple[str, str, int], str, str, Serialized]] = {}
        for record in records:
            task_id = record.header["task_id"]
            task_path = record.header["task_path"]
            for position, (channel, value) in enumerate(zip(record.header["channels"], record.values, strict=True)):
                index = WRITES_IDX_MAP.get(channel, position)
                if index < 0 or (task_id, index) not in merged:
                    merged[task_id, index] = writes_sort_key(task_path, task_id, index), task_id, channel, value
        for _, task_id, channel, value in sorted(merged.values()):
            yield task_id, channel, self.serde.loads_typed(value)

    def _place(self, config: RunnableConfig) -> tuple[Thread, str]:
        chosen = config["configurable"]
        return self._thread(chosen["thread_id"]), chosen.get("checkpoint_ns") or ""

    def _thread(self, thread_id: object) -> Thread:
        """LangGraph itself takes an ID that is not a string, such as a UUID, as its str()."""
        if thread_id is None:
            raise Invalid("thread_id is None; give each thread an ID of its own")
        return Thread(str(thread_id), Log(self._connection, self._cache, str(thread_id)))


def _config(thread: Thread, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread.id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}
