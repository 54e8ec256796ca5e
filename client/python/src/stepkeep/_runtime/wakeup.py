"""Wakes a task that sleeps on an event loop.

To wake a loop from another thread, asyncio writes to a socket that the loop then reads. Each of those system calls also
gives up the GIL. A callback of the loop itself can do without them, because the loop is awake. A thread that wakes many
tasks at once can make do with one write for each loop.

However it is woken, a task resumes after the same two callbacks. So the way of waking has no effect on what runs first.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Iterator


class _ThisThread(threading.local):
    # Inside `waking_together`, the sleepers that are yet to be woken on each loop.
    deferred: "dict[asyncio.AbstractEventLoop, list[Sleeper]] | None" = None


_this_thread = _ThisThread()


class Sleeper:
    """Puts the running task to sleep, any number of times. After each sleep the task must check why it woke."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[None] | None = None
        self.is_finished = False

    def sleep(self, seconds: float | None) -> Awaitable[None]:
        """Sleeps until the task is woken, or for `seconds` if that is not None. Await the result at once."""
        self._woken = self._loop.create_future()
        return self._woken if seconds is None else self._sleep_at_most(seconds, self._woken)

    async def _sleep_at_most(self, seconds: float, woken: asyncio.Future[None]) -> None:
        # The empty context keeps this timer from being mistaken for one of the workflow's.
        timer = self._loop.call_later(seconds, self._end_sleep, context=contextvars.Context())
        try:
            await woken
        finally:
            timer.cancel()

    def wake(self) -> None:
        """Wakes the task from any thread, or from a signal handler."""
        deferred = _this_thread.deferred
        if deferred is None:
            _wake_all(self._loop, [self])
        else:
            deferred.setdefault(self._loop, []).append(self)

    def finish(self, _awaited: object) -> None:
        """Wakes the task for good. Use it only as the done callback of a future on the task's own loop."""
        self.is_finished = True
        self._loop.call_soon(self._end_sleep)

    def _end_sleep(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)


@contextlib.contextmanager
def waking_together() -> Iterator[None]:
    """Holds back the wakes of tasks until the block ends, and keeps their order. Use it only off an event loop."""
    deferred: dict[asyncio.AbstractEventLoop, list[Sleeper]] = {}
    _this_thread.deferred = deferred
    try:
        yield
    finally:
        _this_thread.deferred = None
        for loop, sleepers in deferred.items():
            _wake_all(loop, sleepers)


def _wake_all(loop: asyncio.AbstractEventLoop, sleepers: list[Sleeper]) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(_end_sleeps, sleepers)


def _end_sleeps(sleepers: list[Sleeper]) -> None:
    for sleeper in sleepers:
        sleeper._end_sleep()
