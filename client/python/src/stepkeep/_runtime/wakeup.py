"""Wakes a task that sleeps on an event loop.

To wake a loop from another thread, asyncio writes to a socket that the loop then reads. Each of those system calls also
gives up the GIL. A callback of the loop itself can do without them, because the loop is awake.

However it is woken, a task resumes after the same two callbacks. So the way of waking has no effect on what runs first.
"""

import asyncio
import contextlib
import contextvars


class Sleeper:
    """Puts the running task to sleep, any number of times. After each sleep the task must check why it woke."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[None] | None = None

    async def sleep(self, seconds: float | None) -> None:
        """Returns when the task is woken, or after `seconds` if that is not None."""
        self._woken = self._loop.create_future()
        if seconds is None:
            await self._woken
            return
        # The empty context keeps this timer from being mistaken for one of the workflow's.
        timer = self._loop.call_later(seconds, self._end_sleep, context=contextvars.Context())
        try:
            await self._woken
        finally:
            timer.cancel()

    def wake(self) -> None:
        """Wakes the task from any thread, or from a signal handler."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._end_sleep)

    def wake_from_loop(self) -> None:
        """Wakes the task from a callback of its own loop. A signal handler is not one, as the loop may be asleep."""
        self._loop.call_soon(self._end_sleep)

    def _end_sleep(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)
