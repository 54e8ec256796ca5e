"""The table of step names that are in use in one frame. `_steps.naming` decides which call gets which number."""

from __future__ import annotations

import contextvars
import threading
from dataclasses import dataclass, field
from typing import Protocol

from stepkeep._errors import Invalid, ParkedMismatch
from stepkeep._execution.order import Ticket
from stepkeep._execution.spec import Spec
from stepkeep._runtime.drive import Latch


class Ambiguous(ParkedMismatch, Invalid):
    """Nothing tells two calls of one name apart, so a replay could give one the other's outcome."""


@dataclass(eq=False)
class Caller:
    """One job in one thread. A pool's thread counts as a new caller for each job."""

    thread: int
    # Whether it has had a step open while another thread had one.
    ran_beside_another: bool = False


_caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("stepkeep_caller", default=None)


def current_caller() -> Caller:
    caller = _caller.get()
    if caller is None or caller.thread != threading.get_ident():
        caller = Caller(threading.get_ident())
        _caller.set(caller)
    return caller


class OpenCall(Protocol):
    """An open step, as the other calls of its name see it."""

    spec: Spec
    ticket: Ticket
    handed_before: int
    answered: Latch[None]
    ended: Latch[None]

    def is_being_cancelled(self) -> bool: ...


@dataclass(eq=False, slots=True)
class NameUses:
    """The calls of one name in one frame."""

    # Every number below `lowest` is in use, and so are those in `taken`.
    lowest: int = 1
    taken: set[int] = field(default_factory=set)
    count: int = 0
    # The open calls by digest, and the digest of each.
    open: dict[bytes, dict[OpenCall, None]] = field(default_factory=dict)
    digests: dict[OpenCall, bytes] = field(default_factory=dict)
    last_caller: Caller | None = None
    # Whether a guarded call took a record by position, although the record had different arguments.
    has_guessed: bool = False

    def add(self, call: OpenCall, digest: bytes) -> None:
        self.digests[call] = digest
        self.open.setdefault(digest, {})[call] = None

    def remove(self, call: OpenCall) -> None:
        digest = self.digests.pop(call)
        del self.open[digest][call]
        if not self.open[digest]:
            del self.open[digest]


class Names:
    """The names that are used in one frame. `Replay.lock` guards them."""

    def __init__(self) -> None:
        self._uses: dict[str, NameUses] = {}
        self._open_by_caller: dict[Caller, int] = {}
        self._loops: dict[int, Caller] = {}

    def uses(self, key: str) -> NameUses:
        uses = self._uses.get(key)
        if uses is None:
            uses = NameUses()
            self._uses[key] = uses
        return uses

    def has(self, key: str) -> bool:
        return key in self._uses

    def caller_of_tasks(self) -> Caller:
        """Returns the single caller that represents all the tasks of this thread's event loop."""
        thread = threading.get_ident()
        return self._loops.get(thread) or self._loops.setdefault(thread, Caller(thread))

    def count_open(self, caller: Caller, change: int) -> None:
        count = self._open_by_caller.pop(caller, 0) + change
        if change > 0:
            for other in self._open_by_caller:
                if other.thread != caller.thread:
                    other.ran_beside_another = caller.ran_beside_another = True
        if count:
            self._open_by_caller[caller] = count

    def has_open_step(self, caller: Caller) -> bool:
        return caller in self._open_by_caller
