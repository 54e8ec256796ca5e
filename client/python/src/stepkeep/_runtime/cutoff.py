"""Bounds on how long a rule waits. They take rules that make no request but Wait."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from stepkeep._runtime.drive import NEVER, Latch, Rule, Wait, relay

T = TypeVar("T")

# How many seconds the sidecar gets to take finished work once the caller is stopping.
GRACE = 5.0
_SLOWEST_BYTES_PER_SECOND = 10 << 20


class CutOff(Exception):
    """A rule was stopped before it had ended."""


async def waiting(wait: Wait) -> None:
    """Makes a rule of one wait."""
    await wait


async def within(cutoff: Wait, rule: Rule[T]) -> T:
    """Runs a rule, and raises CutOff in it if it still waits when `cutoff` is over."""

    async def serve(wait: Wait) -> None:
        await Wait(*wait.latches, *cutoff.latches, until=min(wait.until, cutoff.until))
        if not wait.over():
            raise CutOff

    return await relay(rule, serve)


async def patiently(rule: Rule[T], hurry: Latch[Any], noted: Callable[[BaseException], object], size: int = 0) -> T:
    """Runs a rule whose result matters even if the caller is interrupted.

    An interruption goes to `noted`, whose owner must raise it later. Once `hurry` is
    set, the rule has a grace period, with time to spare for a value of `size` bytes.
    """
    deadline = NEVER

    async def serve(wait: Wait) -> None:
        nonlocal deadline
        while not wait.over():
            if hurry and deadline == NEVER:
                deadline = time.monotonic() + GRACE + size / _SLOWEST_BYTES_PER_SECOND
            if time.monotonic() >= deadline:
                raise CutOff
            try:
                await Wait(*wait.latches, *([hurry] if deadline == NEVER else []), until=min(wait.until, deadline))
            except GeneratorExit:
                raise
            except BaseException as interruption:
                if isinstance(interruption, KeyboardInterrupt) and hurry:
                    raise  # the user insists
                noted(interruption)

    return await relay(rule, serve)
