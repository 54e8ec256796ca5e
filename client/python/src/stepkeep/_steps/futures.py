"""Records the timeouts with which a workflow's code waits for another thread, as in Future.result.

A future that was late on the first run is ready at once on a replay, because its steps are recorded. So the wait is
itself a step, which fails if the time ran out and succeeds otherwise.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from stepkeep import _limit as limit
from stepkeep._errors import Halt
from stepkeep._execution.callsite import calling_function
from stepkeep._execution.position import current
from stepkeep._execution.spec import Spec
from stepkeep._runtime.drive import block
from stepkeep._steps.step import perform

_exception = Future.exception
_wrapping = threading.Lock()


def watch_futures() -> None:
    """Makes workflows record these timeouts from now on. Code outside a workflow still gets Future's own methods."""
    with _wrapping:
        if Future.exception is _exception:
            Future.result = _recorded(Future.result)  # type: ignore[method-assign]
            Future.exception = _recorded(_exception)  # type: ignore[method-assign]


def _recorded(method: Callable[[Future[Any], float | None], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wait(self: Future[Any], timeout: float | None = None) -> Any:
        if timeout is None or not _is_blocking_workflow_code():
            return method(self, timeout)
        name = f"future:{limit.printable(calling_function())}"
        block(perform(name, Spec(body=lambda: _await_end(self, timeout))))
        return method(self, None)

    return wait


def _is_blocking_workflow_code() -> bool:
    """Returns whether the caller is workflow code that may block.

    A step's body does not count, because its outcome is recorded. Nor does code on an event loop, which must not block.
    """
    position = current()
    if position is None or asyncio._get_running_loop() is not None:
        return False
    frame = position.frame
    return frame.step is None and not frame.is_over and not frame.execution.released


def _await_end(future: Future[Any], timeout: float) -> None:
    with contextlib.suppress(concurrent.futures.CancelledError):
        error = _exception(future, timeout)
        # The future was halted before it finished, so this wait has no outcome either.
        if isinstance(error, Halt):
            raise error
