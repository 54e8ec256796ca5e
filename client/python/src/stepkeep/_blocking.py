"""The blocking API. `stepkeep.aio` exposes the same operations to asyncio."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar, TypeVarTuple, Unpack

from stepkeep import _approval, _checkpoint, _fanout, _memory, _plan, _rewind, _run, _save, _wait, _workflow
from stepkeep._checkpoint import CheckpointOptions
from stepkeep._failure import NotDone
from stepkeep._memory import BaseMemory, MemoryVersion
from stepkeep._run import StepOptions
from stepkeep._runtime.drive import block, blocking, refuse_async
from stepkeep._steps.attempt import Done
from stepkeep._values.value import ABSENT
from stepkeep._worker import BaseWorker
from stepkeep._workflow import BaseClient, ExecuteOptions

T = TypeVar("T")
Item = TypeVar("Item")
Args = TypeVarTuple("Args")


class Memory(BaseMemory):
    """A namespace of versioned JSON values that outlive workflows. Get one from `Client.memory`.

    Inside a workflow, every method except `watch` is a step. A replay reads what the first run read, and a write
    happens exactly once. In a governed namespace, a write waits for a person's approval.
    """

    get = blocking(_memory.get)
    list = blocking(_memory.list_keys)
    history = blocking(_memory.history)
    put = blocking(_memory.put)
    delete = blocking(_memory.delete)
    revert = blocking(_memory.revert)

    def watch(self, after: int = 0) -> Iterator[MemoryVersion]:
        """Yields every change with a sequence number above `after`, in order, then waits for more."""
        while True:
            changes = block(_memory.changes(self, after))
            yield from changes
            after = changes[-1].sequence


class Client(BaseClient):
    """A thread-safe connection to a sidecar. One client is enough for a whole program.

    `address` is host:port, tls://host:port or unix:///path. It defaults to $STEPKEEP_ADDR, or else 127.0.0.1:7420.
    `token`, `tls_ca`, `client_cert`, `client_key` and `insecure` default to their STEPKEEP_* environment variables.

    To use several sidecars that share a store, pass a list or a comma-separated string. The client fails over to the
    next when the current one disconnects, stops answering or cannot use the store.

    A call raises `NoSidecar` if no sidecar answers within `first_contact` seconds. After the first contact, calls wait
    for the sidecar to come back, however long that takes.
    """

    def execute(
        self, workflow_id: str, fn: Callable[..., T], input: Any = ABSENT, **options: Unpack[ExecuteOptions]
    ) -> T:
        """Runs `fn` as the workflow with this ID, and returns its recorded result.

        `fn` is called with `input` if you pass one. Steps that earlier executions recorded are replayed. If the
        workflow has already ended, `fn` is not called. If another process owns the workflow, this call waits, and takes
        over if that process dies.

        An `Exception` from `fn` fails the workflow, and is raised as `WorkflowError`. An interruption, or a halt such
        as `Uncertain`, leaves the workflow unfinished for a later `execute`.
        """
        result: T = block(_workflow.execute(self._connection, workflow_id, fn, input, **options))
        return result

    start = blocking(_workflow.start)
    result = blocking(_workflow.result)
    signal = blocking(_workflow.signal)
    save_checkpoint = blocking(_save.save_checkpoint)
    load_checkpoint = blocking(_save.load_checkpoint)
    audit_checkpoint = blocking(_save.audit_checkpoint)

    def memory(self, namespace: str) -> Memory:
        """Returns a namespace of memory. The namespace does not have to exist yet."""
        return Memory(self._connection, namespace)

    def close(self) -> None:
        """Closes the connection. The sidecar treats workflows that are still executing as crashed."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Worker(BaseWorker):
    """Runs registered workflows, each in its own thread, up to `concurrency` at once. It opens no port.

    A workflow that does nothing but wait for `idle_time` is unloaded: its waits raise `Halt` and its `finally` blocks
    run. A worker replays it when one of its waits ends.
    """

    def serve(self) -> None:
        """Runs workflows until `stop` is called or KeyboardInterrupt arrives, then drains.

        During the drain, running step bodies get `drain_time` to finish and no new step begins. Each workflow is
        released for another worker, and that does not count as a crash.
        """
        refuse_async(*(function.fn for function in self._functions))
        block(self._serve())


def run(
    name: str,
    fn: Callable[[*Args], T],
    *args: *Args,
    reconcile: Callable[[], Done[T] | NotDone] | None = None,
    **options: Unpack[StepOptions],
) -> T:
    """Runs `fn(*args)` as a step and returns its result. On a replay, returns the recorded result instead.

    The result always passes through its recorded form. It comes back as `result_type`, or else as the type that `fn` is
    annotated to return. An `Exception` from `fn` is recorded too, and raised as `StepError`.

    If the process dies inside `fn`, a plain step runs again with the same idempotency key. Pass `at_most_once` or
    `reconcile` to guard the step against running twice. `reconcile` asks the destination whether an uncertain attempt
    took effect, and returns `Done(result)` or `NotDone()`.

    `input` says what the step acts on. Its hash is recorded, and a replay with a different input is a mismatch.
    Concurrent calls with the same name are told apart by `input`, or else by their arguments.
    """
    refuse_async(fn, reconcile)
    result: T = block(_run.run(name, fn, args, reconcile=reconcile, **options))
    return result


def loop(
    name: str,
    initial: T,
    turn: Callable[[T], T | Done[T]],
    *,
    state_type: Any = ABSENT,
    **options: Unpack[CheckpointOptions],
) -> T:
    """Calls `turn` repeatedly, passing it the state that it last returned, until it returns `Done(state)`.

    The loop saves a checkpoint before the first turn and after each turn. It resumes at the newest checkpoint without
    replaying earlier turns. So everything that one turn passes to the next must be in the state.
    """
    state: T = block(_checkpoint.loop(name, initial, turn, state_type, options))
    return state


def map(name: str, fn: Callable[[Item], T], items: Iterable[Item], *, concurrency: int = 8) -> list[T]:
    """Calls `fn` for each item in a pool of threads, and returns the results in the order of the items.

    `fn` is not a step itself. The steps that it runs have the scopes name/0, name/1 and so on. After an error, no
    further item starts. The error of the earliest failed item is recorded, and raised as the `StepError` of `name`.
    """
    results: list[T] = block(_fanout.map_items(name, fn, items, concurrency))
    return results


def race(name: str, *branches: Callable[[], T], result_type: Any = ABSENT) -> tuple[int, T]:
    """Runs the branches in threads, and returns the index and result of the first to finish.

    A replay gets the same winner. The losers' waits are withdrawn, and their next step raises `Halt`. The race waits
    for any step bodies that the losers are still running.
    """
    return block(_fanout.race(name, branches, result_type))


now = blocking(_run.now)
new_id = blocking(_run.new_id)
spend = blocking(_run.spend)
sleep = blocking(_wait.sleep)
receive = blocking(_wait.receive)
start_child = blocking(_wait.start_child)
child_result = blocking(_wait.child_result)
request_approval = blocking(_approval.request_approval)
ask = blocking(_approval.ask)
checkpoint = blocking(_checkpoint.checkpoint)
checkpoints = blocking(_rewind.checkpoints)
rewind = blocking(_rewind.rewind)
declare_plan = blocking(_plan.declare_plan)
