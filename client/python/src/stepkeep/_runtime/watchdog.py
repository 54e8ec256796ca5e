"""Checks on work that usually ends before it needs any attention."""

import queue
import time
from collections.abc import Callable

_INTERVAL = 0.004


class Watchdog:
    """Calls each registered check every few milliseconds, on the thread that calls `run`.

    A timer for each piece of work would wake that thread every time. The watchdog instead polls for as long as work
    keeps coming, and sleeps once a whole interval has passed with none.
    """

    def __init__(self) -> None:
        self._checks: set[Callable[[], None]] = set()
        self._was_used = False
        self._is_asleep = False
        self._is_stopped = False
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def add(self, check: Callable[[], None]) -> None:
        """Registers a check, which must neither block nor raise."""
        self._checks.add(check)
        self._was_used = True
        if self._is_asleep:
            self._is_asleep = False
            self._wake_ups.put(None)

    def discard(self, check: Callable[[], None]) -> None:
        """Removes a check. It may still be called once more."""
        self._checks.discard(check)

    def stop(self) -> None:
        self._is_stopped = True
        self._wake_ups.put(None)

    def run(self) -> None:
        while not self._is_stopped:
            if not self._was_used:
                self._sleep()
            self._was_used = False
            time.sleep(_INTERVAL)
            for check in self._checks.copy():
                check()

    def _sleep(self) -> None:
        # The flag is set before the checks are looked at, so that a concurrent `add` is either seen or wakes us.
        self._is_asleep = True
        if not self._checks:
            self._wake_ups.get()
        self._is_asleep = False
