"""Wraps an event loop's call_at and call_later, so that the SDK owns the timers that workflow code sets.

Code outside a workflow still gets the loop's own methods.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from stepkeep._execution.position import Position, current, position_in
from stepkeep._execution.replay import numbered
from stepkeep._execution.timers import Timer

_ignored: contextvars.ContextVar[bool] = contextvars.ContextVar("stepkeep_timers_ignored", default=False)
_watched: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """Ignores the timers that a step's own work sets in its caller's context, because a replay does not set them."""
    before = _ignored.get()
    _ignored.set(True)
    try:
        yield
    finally:
        _ignored.set(before)


def watch(loop: asyncio.AbstractEventLoop) -> None:
    """Routes the timers that workflows set on this loop through the SDK from now on."""
    if loop in _watched:
        return
    call_at = loop.call_at
    call_later = loop.call_later

    @functools.wraps(call_at)
    def watched_at(when: float, callback: Any, *args: Any, context: contextvars.Context | None = None) -> Any:
        position = _workflow_position(context)
        if position is None:
            return call_at(when, callback, *args, context=context)
        return _timer_at(position, loop, when, callback, args, context)

    @functools.wraps(call_later)
    def watched_later(delay: float, callback: Any, *args: Any, context: contextvars.Context | None = None) -> Any:
        position = _workflow_position(context)
        if position is None:
            return call_later(delay, callback, *args, context=context)
        return _timer_at(position, loop, loop.time() + delay, callback, args, context)

    # Some loops cannot be patched. A timeout on such a loop is seen only as a cancellation.
    with contextlib.suppress(AttributeError, TypeError):
        loop.call_at = watched_at  # type: ignore[method-assign, assignment]
        loop.call_later = watched_later  # type: ignore[method-assign, assignment]
        _watched.add(loop)


def _timer_at(
    position: Position,
    loop: asyncio.AbstractEventLoop,
    when: float,
    callback: Callable[..., object],
    args: tuple[Any, ...],
    context: contextvars.Context | None,
) -> Timer:
    frame = position.frame

    def new_id(name: str) -> str:
        key = position.path + name
        return numbered(key, frame.count_timer(key))

    return Timer(frame.execution, frame.body, frame.parent, new_id, loop, when, callback, args, context)


def is_watched(loop: asyncio.AbstractEventLoop) -> bool:
    return loop in _watched


def _workflow_position(context: contextvars.Context | None) -> Position | None:
    position = current() if context is None else position_in(context)
    if position is None or position.frame.is_over or position.frame.execution.released:
        return None
    is_ignored = _ignored.get() if context is None else context.get(_ignored, False)
    return None if is_ignored else position
