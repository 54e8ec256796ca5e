"""The asyncio API. Each function takes the same arguments as its blocking version in `stepkeep`.

Names that never wait, such as `scope`, `current_step` and the exceptions, are only in `stepkeep`.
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
    """A namespace of versioned JSON values that outlive workflows. See `stepkeep.Memory`."""

    get = awaitable(_memory.get)
    list = awaitable(_memory.list_keys)
    history = awaitable(_memory.history)
    put = noting_caller(awaitable(_memory.put))
    delete = noting_caller(awaitable(_memory.delete))
    revert = noting_caller(awaitable(_memory.revert))

    async def watch(self, after: int = 0) -> AsyncIterator[_memory.MemoryVersion]:
        """Yields every change with a sequence number above `after`, in order, then waits for more."""
        while True:
            for change in await drive(_memory.changes(self, after)):
                after = change.sequence
                yield change


class Client(_workflow.BaseClient):
    """A connection to a sidecar. See `stepkeep.Client` for its arguments.

    The client is not tied to an event loop, and keeps renewing its leases even while a loop is blocked.
    """

    async def execute(
        self,
        workflow_id: str,
        fn: Callable[..., Awaitable[_T]],
        input: Any = ABSENT,
        **options: Unpack[_workflow.ExecuteOptions],
    ) -> _T:
        """Runs `fn` as the workflow with this ID, in its own task, and returns its recorded result.

        Cancelling this call leaves the workflow unfinished for a later one. See `stepkeep.Client.execute`.
        """
        result: _T = await drive(_workflow.execute(self._connection, workflow_id, fn, input, **options))
        return result

    start = awaitable(_workflow.start)
    result = awaitable(_workflow.result)
    signal = awaitable(_workflow.signal)
    save_checkpoint = awaitable(_save.save_checkpoint)
    load_checkpoint = awaitable(_save.load_checkpoint)
    audit_checkpoint = awaitable(_save.audit_checkpoint)

    def memory(self, namespace: str) -> Memory:
        """Returns a namespace of memory. The namespace does not have to exist yet."""
        return Memory(self._connection, namespace)

    async def close(self) -> None:
        """Closes the connection. The sidecar treats workflows that are still executing as crashed."""
        await drive(offload(self._connection.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Worker(_worker.BaseWorker):
    """Runs registered async workflows, each in its own task. See `stepkeep.Worker`."""

    async def serve(self) -> None:
        """Runs workflows until `stop` is called or this call is cancelled, then drains."""
        await drive(self._serve())


@mark_async
def run(
    name: str,
    fn: Callable[[*_Args], Awaitable[_T]],
    *args: *_Args,
    reconcile: Callable[[], Awaitable[Done[_T] | NotDone]] | None = None,
    **options: Unpack[_run.StepOptions],
) -> Coroutine[Any, Any, _T]:
    """Runs `fn(*args)` as a step and returns its result. On a replay, returns the recorded result instead.

    `fn` runs in its own task, which is cancelled if the step times out or the workflow is canceled. If the workflow's
    own code cancels this call, as `asyncio.timeout` does, the cancellation is recorded and every replay sees it. See
    `stepkeep.run` for the options.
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
    """Calls `turn` until it returns `Done(state)`, with a checkpoint after each turn. See `stepkeep.loop`."""
    state: _T = await drive(_checkpoint.loop(name, initial, turn, state_type, options))
    return state


async def map(
    name: str, fn: Callable[[_Item], Awaitable[_T]], items: Iterable[_Item], *, concurrency: int = 8
) -> list[_T]:
    """Calls `fn` for each item in concurrent tasks, and returns the results in order. See `stepkeep.map`."""
    results: list[_T] = await drive(_fanout.map_items(name, fn, items, concurrency))
    return results


async def race(name: str, *branches: Callable[[], Awaitable[_T]], result_type: Any = ABSENT) -> tuple[int, _T]:
    """Returns the index and result of the first branch to finish. The losers' unguarded step bodies are cancelled."""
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
