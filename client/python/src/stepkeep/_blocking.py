"""The blocking API. stepkeep.aio has the same for asyncio, over the same rules."""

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
    """One namespace of versioned JSON, which outlives workflows.

    In a workflow each call but `watch` is a step: a replay reads what the first run
    read, and a write happens exactly once. In a governed namespace a write waits for approval.
    """

    get = blocking(_memory.get)
    list = blocking(_memory.list_keys)
    history = blocking(_memory.history)
    put = blocking(_memory.put)
    delete = blocking(_memory.delete)
    revert = blocking(_memory.revert)

    def watch(self, after: int = 0) -> Iterator[MemoryVersion]:
        """Yields each change whose sequence is above `after`, in order and with none left out, for ever."""
        while True:
            changes = block(_memory.changes(self, after))
            yield from changes
            after = changes[-1].sequence


class Client(BaseClient):
    """A connection to a sidecar, which any thread may use. One is enough for a whole program.

    `address` is host:port, tls://host:port or unix:///path, by default $STEPKEEP_ADDR or else
    127.0.0.1:7420. `token`, `tls_ca`, `client_cert`, `client_key` and `insecure` default to
    their STEPKEEP_* variables.

    Sidecars that share a store are given as a list, or with commas between them. The client
    goes on with the next when the one in use breaks, is silent or cannot use the store.

    A sidecar that has not answered within `first_contact` gives NoSidecar. Once it has,
    the client waits for it for as long as it takes.
    """

    def execute(
        self, workflow_id: str, fn: Callable[..., T], input: Any = ABSENT, **options: Unpack[ExecuteOptions]
    ) -> T:
        """Runs `fn`, with `input` if there is one, as the workflow with this ID, and returns its recorded result.

        Recorded steps are replayed, and if the workflow has ended `fn` is not called. If
        another execution owns it, this waits, and takes over if that one dies.

        An Exception from `fn` fails the workflow, and is raised as WorkflowError. An
        interruption, or a halt such as Uncertain, leaves it for a later `execute`.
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
        """Returns a namespace, which need not exist yet."""
        return Memory(self._connection, namespace)

    def close(self) -> None:
        """Drops the connection. To the sidecar, workflows that are still being executed have crashed."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Worker(BaseWorker):
    """Runs registered workflows, each in a thread, up to `concurrency` at once. It opens no port.

    A workflow that has only waited for `idle_time` is unloaded: its waits raise Halt,
    its `finally` blocks run, and it is replayed when a wait ends.
    """

    def serve(self) -> None:
        """Runs workflows until `stop` or KeyboardInterrupt, and then drains.

        Running bodies get `drain_time` to finish, no new step begins, and each workflow
        is released for another worker with no crash counted.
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
    """Returns the recorded result of the named step, after calling `fn(*args)` to get one if there is none.

    The result always comes through its recorded form, as `result_type` or else as the
    type that `fn` is annotated to return. An Exception is recorded too, and raised as StepError.

    If the process dies inside `fn`, a plain step runs again with the same idempotency
    key. `at_most_once` guards it against that, and so does `reconcile`, which asks the
    destination about an attempt in doubt. `input` records a hash of what the step acts
    on, so that a replay with another one is a mismatch. Calls of one name that run side
    by side are told apart by `input`, or else by their arguments.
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
    """Calls `turn` with the state that the last one returned, until it returns Done(state).

    It saves a checkpoint before the first turn and after each, and resumes at the newest
    without replaying earlier turns. So all that a turn passes to the next must be in the state.
    """
    state: T = block(_checkpoint.loop(name, initial, turn, state_type, options))
    return state


def map(name: str, fn: Callable[[Item], T], items: Iterable[Item], *, concurrency: int = 8) -> list[T]:
    """Calls `fn` for each item in threads, under the scopes name/0, name/1 and so on, and returns the results in order.

    `fn` is no step itself: it runs steps. After an error no further item starts, and
    that of the earliest item is recorded and raised as the StepError of `name`.
    """
    results: list[T] = block(_fanout.map_items(name, fn, items, concurrency))
    return results


def race(name: str, *branches: Callable[[], T], result_type: Any = ABSENT) -> tuple[int, T]:
    """Runs the branches in threads, and returns the index and result of the first to end. A replay gets the same.

    The losers' waits are withdrawn and their next step raises Halt. The race waits for their running bodies.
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
