"""Where in the user's code a call is made."""

import asyncio
import contextvars
import functools
import inspect
import os
import sys
import zlib
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeAlias, TypeVar

from stepkeep import _pb as pb
from stepkeep._runtime.drive import Call

T = TypeVar("T")
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

# The user's frames, innermost first, each with its line.
Stack: TypeAlias = list[tuple[CodeType, int]]

_MOST_FRAMES = 8
_RUNTIME = sys.stdlib_module_names | {"stepkeep", "anyio", "uvloop"}
# The frames beyond a frame of these modules are not the workflow's code.
_ENTRY_MODULES = {"asyncio.events", "asyncio.runners", "threading"}

_called_at: contextvars.ContextVar[Stack | None] = contextvars.ContextVar("stepkeep_called_at", default=None)


def _is_call_of_user_code(module: str, frame: FrameType) -> bool:
    return module == Call.__module__ and frame.f_code.co_qualname.startswith("Call.")


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in _RUNTIME:
            yield frame
        elif module in _ENTRY_MODULES or _is_call_of_user_code(module, frame):
            return
        frame = frame.f_back


def calling_function() -> str:
    """Returns the name of the user's innermost function, or nothing if the running task has none."""
    for frame in _user_frames():
        return frame.f_code.co_name
    return ""


def _stack() -> Stack:
    stack = []
    for frame in _user_frames():
        stack.append((frame.f_code, frame.f_lineno))
        if len(stack) == _MOST_FRAMES:
            break
    return stack


def noting_caller(fn: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Wraps an async function to capture its caller's stack, which is lost if the coroutine is run as a task."""

    @functools.wraps(fn)
    async def run(stack: Stack, /, *args: P.args, **kwargs: P.kwargs) -> T:
        _called_at.set(stack)
        try:
            return await fn(*args, **kwargs)
        finally:
            if _called_at.get() is stack:
                _called_at.set(None)

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return run(_stack(), *args, **kwargs)

    return mark_async(call)


def mark_async(fn: F) -> F:
    """Marks a plain function that returns a coroutine as async, for libraries that inspect it."""
    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(fn)
    fn.__dict__["_is_coroutine"] = vars(asyncio.coroutines)["_is_coroutine"]
    return fn


def take_stack() -> Stack:
    """Returns the stack of the effect that is being called."""
    stack = _called_at.get()
    if stack is None:
        return _stack()
    _called_at.set(None)
    return stack


def call_site(stack: Stack) -> pb.CallSite:
    site = pb.CallSite(code=_source_checksum(stack[0][0].co_filename) if stack else 0)
    for code, line in stack:
        function = f"{os.path.basename(code.co_filename)}:{code.co_qualname}"
        site.frames.add(function=zlib.crc32(function.encode(errors="replace")), line=line or 0)
    return site


@functools.lru_cache(maxsize=1024)
def _source_checksum(file: str) -> int:
    try:
        return zlib.crc32(Path(file).read_bytes())
    except (OSError, ValueError):  # the code came from a prompt, or from an archive
        return 0
