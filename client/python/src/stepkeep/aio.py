"""The asyncio API. Each name here is described by its blocking twin in `stepkeep`.

What never waits, such as `scope`, `current_step` and the exceptions, is only in `stepkeep`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, Self, TypeVar, TypeVarTuple, Unpack

from stepkeep import _approval, _checkpoint, _fanout, _memory, _plan, _rewind, _run, _save, _wait, _worker, _workflow
from stepkeep._execution.callsite import mark_async, noting_caller
from stepkeep._failure import NotDone
from stepkeep._runtime.drive import awaitable, drive, offload
from stepkeep._steps.attempt import Done
from stepkeep._values.value import ABSENT

__all__ = [
    "Client",
    "Memory",
    "Worker",
    "ask",
    "checkpoint",
    "checkpoints",
    "child_result",
    "declare_plan",
    "loop",
    "map",
    "new_id",
    "now",
    "race",
    "receive",
    "request_approval",
    "rewind",
    "run",
    "sleep",
    "spend",
    "start_child",
]

_T = TypeVar("_T")
_Item = TypeVar("_Item")
_Args = TypeVarTuple("_Args")

_run_plain = awaitable(_run.run)
_run_guarded = noting_caller(_run_plain)


class Memory(_memory.BaseMemory):
    """One namespace of versioned JSON, which outlives workflows."""

    get = awaitable(_memory.get)
    list = awaitable(_memory.list_keys)
    history = awaitable(_memory.history)
    put = noting_caller(awaitable(_memory.put))
    delete = noting_caller(awaitable(_memory.delete))
    revert = noting_caller(awaitable(_memory.revert))

    async def watch(self, after: int = 0) -> AsyncIterator[_memory.MemoryVersion]:
        """Yields each change whose sequence is above `after`, for ever."""
        while True:
            for change in await drive(_memory.changes(self, after)):
                after = change.sequence
                yield change


class Client(_workflow.BaseClient):
    """A connection to a sidecar. It belongs to no event loop, and keeps its leases even while one is blocked."""

    async def execute(
        self,
        workflow_id: str,
        fn: Callable[..., Awaitable[_T]],
        input: Any = ABSENT,
        **options: Unpack[_workflow.ExecuteOptions],
    ) -> _T:
        """Runs `fn` as a workflow, in a task of its own. Cancelling this leaves the workflow for a later call."""
        result: _T = await drive(_workflow.execute(self._connection, workflow_id, fn, input, **options))
        return result

    start = awaitable(_workflow.start)
    result = awaitable(_workflow.result)
    signal = awaitable(_workflow.signal)
    save_checkpoint = awaitable(_save.save_checkpoint)
    load_checkpoint = awaitable(_save.load_checkpoint)
    audit_checkpoint = awaitable(_save.audit_checkpoint)

    def memory(self, namespace: str) -> Memory:
        """Returns a namespace, which need not exist yet."""
        return Memory(self._connection, namespace)

    async def close(self) -> None:
        """Drops the connection."""
        await drive(offload(self._connection.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Worker(_worker.BaseWorker):
    """Runs registered async workflows, each in a task."""

    async def serve(self) -> None:
        """Runs workflows until `stop` is called or it is cancelled, and then drains."""
        await drive(self._serve())


@mark_async
def run(
    name: str,
    fn: Callable[[*_Args], Awaitable[_T]],
    *args: *_Args,
    reconcile: Callable[[], Awaitable[Done[_T] | NotDone]] | None = None,
    **options: Unpack[_run.StepOptions],
) -> Coroutine[Any, Any, _T]:
    """Runs a step. Its body has a task of its own, which is cancelled at its timeout or if the workflow is canceled.

    If the workflow's own code cancels the call, as asyncio.timeout does, that is the step's outcome on every replay.
    """
    is_guarded = reconcile is not None or options.get("at_most_once")
    return (_run_guarded if is_guarded else _run_plain)(name, fn, args, reconcile=reconcile, **options)


async def loop(
    name: str,
    initial: _T,
    turn: Callable[[_T], Awaitable[_T | Done[_T]]],
    *,
    state_type: Any = ABSENT,
    **options: Unpack[_checkpoint.CheckpointOptions],
) -> _T:
    """Calls `turn` until it returns Done(state), with a checkpoint after each."""
    state: _T = await drive(_checkpoint.loop(name, initial, turn, state_type, options))
    return state


async def map(
    name: str, fn: Callable[[_Item], Awaitable[_T]], items: Iterable[_Item], *, concurrency: int = 8
) -> list[_T]:
    """Calls `fn` for each item in tasks, each under a scope of its own."""
    results: list[_T] = await drive(_fanout.map_items(name, fn, items, concurrency))
    return results


async def race(name: str, *branches: Callable[[], Awaitable[_T]], result_type: Any = ABSENT) -> tuple[int, _T]:
    """Returns the index and result of the first branch to end. The losers' plain bodies are cancelled."""
    return await drive(_fanout.race(name, branches, result_type))


now = awaitable(_run.now)
new_id = awaitable(_run.new_id)
spend = awaitable(_run.spend)
sleep = awaitable(_wait.sleep)
receive = awaitable(_wait.receive)
start_child = noting_caller(awaitable(_wait.start_child))
child_result = awaitable(_wait.child_result)
request_approval = awaitable(_approval.request_approval)
ask = awaitable(_approval.ask)
checkpoint = awaitable(_checkpoint.checkpoint)
checkpoints = awaitable(_rewind.checkpoints)
rewind = awaitable(_rewind.rewind)
declare_plan = awaitable(_plan.declare_plan)
