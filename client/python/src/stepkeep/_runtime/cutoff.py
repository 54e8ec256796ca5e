"""Limits on how long an operation waits. They work only on operations whose requests are all `Wait`."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from stepkeep._runtime.drive import NEVER, Latch, Operation, Wait, relay

T = TypeVar("T")

# How many seconds the sidecar gets to record finished work once the caller is stopping.
GRACE = 5.0
_SLOWEST_BYTES_PER_SECOND = 10 << 20


class CutOff(Exception):
    """An operation was stopped before it had ended."""


async def waiting(wait: Wait) -> None:
    """Wraps a single wait as an operation."""
    await wait


def within(cutoff: Wait, operation: Operation[T]) -> Operation[T]:
    """Runs an operation, and raises CutOff in it if it still waits when `cutoff` is over."""

    async def serve(wait: Wait) -> None:
        await Wait(*wait.latches, *cutoff.latches, until=min(wait.until, cutoff.until))
        if not wait.over():
            raise CutOff

    return relay(operation, serve)


def shielded(
    operation: Operation[T], hurry: Latch[Any], noted: Callable[[BaseException], object], size: int = 0
) -> Operation[T]:
    """Runs an operation to its end, even if the caller is interrupted.

    An interruption is passed to `noted`, and the caller must raise it afterwards. Once `hurry` is set, the operation
    has only a grace period left, plus the time to send `size` bytes.
    """
    deadline = NEVER

    async def serve(wait: Wait) -> None:
        nonlocal deadline
        while not wait.over():
            if hurry and deadline == NEVER:
                deadline = time.monotonic() + GRACE + size / _SLOWEST_BYTES_PER_SECOND
            if deadline != NEVER and time.monotonic() >= deadline:
                raise CutOff
            try:
                await Wait(*wait.latches, *([hurry] if deadline == NEVER else []), until=min(wait.until, deadline))
            except GeneratorExit:
                raise
            except BaseException as interruption:
                if isinstance(interruption, KeyboardInterrupt) and hurry:
                    raise  # a second Ctrl-C does not wait
                noted(interruption)

    return relay(operation, serve)
