"""Runs the SDK's logic, which is written once, with or without an event loop.

An operation is a coroutine that awaits only other operations and the requests in this module, chiefly `Wait`, `Call`
and `Spawn`. It never awaits asyncio itself. `block` serves its requests with threads, and `drive` serves them with
asyncio. Whatever interrupts a `Wait`, such as KeyboardInterrupt or CancelledError, is raised inside the operation that
was waiting.

Each request passes through every coroutine above it, on the way out and on the way back. So on the path of a step, a
function that would only await one operation returns that operation instead.
"""

import asyncio
import contextvars
import functools
import inspect
import math
import operator
import queue
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Iterator
from dataclasses import dataclass
from types import CoroutineType, FunctionType
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

from stepkeep._errors import Invalid
from stepkeep._runtime.wakeup import Sleeper

T = TypeVar("T")
P = ParamSpec("P")
Operation: TypeAlias = Coroutine[Any, Any, T]

NEVER = math.inf

_CALL_TASK = "stepkeep-call"
_LONGEST_SLEEP = 3600.0


class Latch(Generic[T]):
    """A value that is set once. It takes no lock, so a signal handler may set it."""

    def __init__(self) -> None:
        self._values: list[T] = []
        self.wakers: set[Callable[[], object]] = set()

    def __bool__(self) -> bool:
        return bool(self._values)

    @property
    def value(self) -> T:
        return self._values[0]

    def set(self, value: T) -> None:
        if not self._values:
            self._values.append(value)
            if self.wakers:
                for wake in self.wakers.copy():
                    wake()


class _Request(Generic[T]):
    def __await__(self) -> Generator[Any, T, T]:
        return (yield self)

    def block(self) -> T:
        raise NotImplementedError

    async def drive(self) -> T:
        raise NotImplementedError


class Wait(_Request[None]):
    """Waits until one of the latches is set, or until time.monotonic reaches `until`."""

    def __init__(self, *latches: Latch[Any], until: float = NEVER) -> None:
        self.latches = latches
        self.until = until

    def over(self) -> bool:
        for latch in self.latches:
            if latch._values:
                return True
        return self.until != NEVER and time.monotonic() >= self.until

    def _next_sleep(self) -> float:
        return min(max(self.until - time.monotonic(), 0), _LONGEST_SLEEP)

    def block(self) -> None:
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()
        wake = functools.partial(woken.put, None)
        try:
            for latch in self.latches:
                latch.wakers.add(wake)
            while not self.over():
                try:
                    woken.get(timeout=_LONGEST_SLEEP if self.until == NEVER else self._next_sleep())
                except queue.Empty:
                    continue
        finally:
            for latch in self.latches:
                latch.wakers.discard(wake)

    async def drive(self, sleeper: Sleeper | None = None) -> None:
        """If a sleeper is given, the wait also ends once that sleeper is finished."""
        sleeper = sleeper or Sleeper()
        wake = sleeper.wake
        try:
            for latch in self.latches:
                latch.wakers.add(wake)
            while not sleeper.is_finished and not self.over():
                await sleeper.sleep(None if self.until == NEVER else self._next_sleep())
        finally:
            for latch in self.latches:
                latch.wakers.discard(wake)


def pause(seconds: float, *latches: Latch[Any]) -> Wait:
    return Wait(*latches, until=time.monotonic() + seconds)


@dataclass
class Ended:
    """What a function returned or raised."""

    value: Any = None
    error: BaseException | None = None
    # This is false if the function's task was cancelled before the function was called.
    was_called: bool = True
    # Whether it ran in a task that ended before anything cancelled it.
    was_undisturbed: bool = False

    @classmethod
    def of(cls, fn: Callable[[], Any]) -> "Ended":
        try:
            return cls(fn())
        except BaseException as error:
            return cls(error=error)

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class NeedsAsyncio(Invalid):
    """An async function was passed to the blocking API. This is a programming error, so it is never recorded."""

    def __str__(self) -> str:
        return "an async function was given to the blocking API; use stepkeep.aio"


def refuse_async(*functions: object) -> None:
    for function in functions:
        if function is not None and _is_async(function):
            raise NeedsAsyncio


def _is_async(function: object) -> bool:
    # Only the code of a function with no attributes can make it async, and `inspect` is slow to find that out.
    if isinstance(function, FunctionType) and not function.__dict__:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function)


@dataclass(eq=False)
class Call(_Request[Ended]):
    """Calls the user's code, and always waits for it to end.

    Under asyncio the code runs in its own task, which is cancelled once `cutoff` is over. If the caller is cancelled,
    `interrupted` is called first, and returns whether to cancel the task too. A thread cannot be cancelled.
    """

    fn: Callable[[], Any]
    context: contextvars.Context
    cutoff: Wait
    interrupted: Callable[[BaseException], bool]
    # Whether to turn a returned iterator into a list. Otherwise its work would happen after the call.
    exhaust: bool = False
    # When the code began to run, by time.monotonic. It is NEVER before then, and again once the code has ended.
    running_since: float = NEVER
    _was_called: bool = False

    def _whole(self, value: Any) -> Any:
        return list(value) if self.exhaust and isinstance(value, Iterator) else value

    def block(self) -> Ended:
        self.running_since = time.monotonic()
        try:
            ended = Ended(self.context.run(self._run_blocking))
        except BaseException as error:
            ended = Ended(error=error)
        self.running_since = NEVER
        if isinstance(ended.value, CoroutineType):
            ended.value.close()
            return Ended(error=NeedsAsyncio())
        return ended

    def _run_blocking(self) -> Any:
        return self._whole(self.fn())

    async def _run(self) -> Ended:
        self._was_called = True
        self.running_since = time.monotonic()
        try:
            value = self.fn()
            return Ended(self._whole(await value if inspect.isawaitable(value) else value))
        except BaseException as error:  # from a task, KeyboardInterrupt would stop the loop
            return Ended(error=error)
        finally:
            self.running_since = NEVER

    async def drive(self) -> Ended:
        task = asyncio.create_task(self._run(), name=_CALL_TASK, context=self.context)
        sleeper = Sleeper()
        task.add_done_callback(sleeper.finish)
        wait = self.cutoff
        was_cancelled = False
        while not sleeper.is_finished:
            try:
                await wait.drive(sleeper)
                should_cancel = not sleeper.is_finished
            except asyncio.CancelledError as error:
                should_cancel = self.interrupted(error)
            if should_cancel:
                wait = Wait()
                was_cancelled |= task.cancel()
        if task.cancelled():
            return Ended(error=Ended.of(task.result).error, was_called=self._was_called)
        ended = task.result()
        ended.was_undisturbed = not was_cancelled
        return ended


def is_call_task(task: asyncio.Task[Any] | None) -> bool:
    """Returns whether the SDK created a task to call the user's code. It is false for a task that the user started."""
    return task is None or task.get_name() == _CALL_TASK


def is_bare_call(task: asyncio.Task[Any]) -> bool:
    """Returns whether a task consists of one call of the asyncio API, with none of the user's code around it."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    return frame is not None and frame.f_globals is globals() and not is_call_task(task)


@dataclass
class Spawned:
    ended: Latch[Ended]
    cancel: Callable[[], object]


def in_thread(fn: Callable[[], Any]) -> Latch[Ended]:
    ended: Latch[Ended] = Latch()
    context = contextvars.copy_context()
    threading.Thread(target=lambda: ended.set(context.run(Ended.of, fn)), name="stepkeep", daemon=True).start()
    return ended


async def offload(fn: Callable[[], T]) -> T:
    """Runs blocking code of the SDK's own in a thread."""
    ended = in_thread(fn)
    await Wait(ended)
    result: T = ended.value.unwrap()
    return result


# An event loop holds its tasks weakly.
_tasks: set[asyncio.Task[None]] = set()


@dataclass
class Spawn(_Request[Spawned]):
    """Starts an operation concurrently, in a thread or in a task."""

    operation: Operation[Any]

    def block(self) -> Spawned:
        return Spawned(in_thread(lambda: block(self.operation)), lambda: None)

    async def drive(self) -> Spawned:
        ended: Latch[Ended] = Latch()

        async def run() -> None:
            try:
                ended.set(Ended(await drive(self.operation)))
            except BaseException as error:
                ended.set(Ended(error=error))

        task = asyncio.create_task(run())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        task.add_done_callback(lambda _: ended.set(Ended(error=asyncio.CancelledError())))  # if it never started
        return Spawned(ended, functools.partial(task.get_loop().call_soon, task.cancel))


class WatchCaller(_Request[Callable[[], bool]]):
    """Returns a function that tells whether the caller has been cancelled, even before the caller wakes."""

    def block(self) -> Callable[[], bool]:
        return lambda: False

    async def drive(self) -> Callable[[], bool]:
        task = asyncio.current_task()
        assert task is not None
        before = task.cancelling()
        return lambda: task.cancelling() > before


class CurrentTask(_Request[asyncio.Task[Any] | None]):
    """Returns the asyncio task that runs the operation, or None in the blocking API."""

    def block(self) -> None:
        return None

    async def drive(self) -> asyncio.Task[Any] | None:
        return asyncio.current_task()


def is_runner_interrupted() -> bool:
    """Returns whether asyncio.run in this thread got Ctrl-C, which it passes on as an ordinary cancellation."""
    handler = getattr(signal.getsignal(signal.SIGINT), "func", None)
    runner = getattr(handler, "__self__", None)
    in_main_thread = threading.current_thread() is threading.main_thread()
    return in_main_thread and isinstance(runner, asyncio.Runner) and getattr(runner, "_interrupt_count", 0) > 0


def block(operation: Operation[T]) -> T:
    """Runs an operation in this thread."""
    resume: Callable[[Any], Any] = operation.send
    answer: Any = None
    while True:
        try:
            request = resume(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            answer = request.block()
            resume = operation.send
        except BaseException as error:
            answer = error
            resume = operation.throw


async def relay(operation: Operation[T], serve: Callable[[Any], Operation[Any]]) -> T:
    """Runs an operation, and lets `serve` answer each of its requests."""
    resume: Callable[[Any], Any] = operation.send
    answer: Any = None
    while True:
        try:
            request = resume(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            answer = await serve(request)
            resume = operation.send
        except GeneratorExit:
            raise
        except BaseException as error:
            answer = error
            resume = operation.throw


_drive_request = operator.methodcaller("drive")


def drive(operation: Operation[T]) -> Coroutine[Any, Any, T]:
    """Runs an operation on the running event loop."""
    return relay(operation, _drive_request)


def blocking(operation: Callable[P, Operation[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return block(operation(*args, **kwargs))

    return call


def awaitable(operation: Callable[P, Operation[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await drive(operation(*args, **kwargs))

    return call
