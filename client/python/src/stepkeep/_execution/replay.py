"""The table of recorded steps, which is read a page at a time so that a replayed step costs no call."""

from __future__ import annotations

import heapq
import itertools
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from stepkeep import _pb as pb
from stepkeep._errors import StepkeepError
from stepkeep._runtime.drive import Latch, Wait
from stepkeep._transport.connection import Connection

_MAX_BYTES = 16 << 20
_OVERHEAD = 300
_MOST_REPORTED = 100

# Timers are recorded under names with these prefixes. No step can have such a name, because "#" is escaped.
TIMEOUT_PREFIX = "#timeout:"
SLEEP_PREFIX = "#sleep:"


def numbered(key: str, number: int) -> str:
    """Returns the ID of one use of a name."""
    return key if number == 1 else f"{key}#{number}"


def split_number(step_id: str) -> tuple[str, int]:
    key, _, number = step_id.rpartition("#")
    return (key, int(number)) if key and number.isdecimal() else (step_id, 1)


@dataclass(eq=False, slots=True)
class Entry:
    """One recorded step. The fields are those of pb.RecordedStep."""

    step_id: str
    kind: int
    input_hash: bytes
    match_hash: bytes
    parent: str
    call_id: str = ""
    sequence: int = 0
    begin_sequence: int = 0
    seen_sequence: int = 0
    unbound: bool = False
    removed: bool = False
    # The outcome stays encoded, because a decoded message would keep its whole page in memory.
    outcome: bytes = b""
    # The step of the same body whose outcome came just before.
    previous: Entry | None = None
    # Whether a call in this execution has taken the entry.
    taken: bool = False

    @property
    def digest(self) -> bytes:
        return self.input_hash or self.match_hash


class Replay:
    """Holds every step that existed when the execution opened, until a call takes it.

    Pages are read ahead up to a memory budget. Beyond the budget, a lookup may miss a recorded step. BeginStep then
    finds it, which is enough for a plain step that is identified by position. Any other call must first call
    `read_to_end`.
    """

    def __init__(self, connection: Connection, lease: str, through_sequence: int) -> None:
        # A caller holds this lock from looking entries up until it has taken one.
        self.lock = threading.RLock()
        # Why a page could not be read. After such an error the table stays incomplete.
        self.error: StepkeepError | None = None
        # Whether two steps of one body are on record as having run side by side.
        self.has_overlap = False
        # The newest outcome that a recorded step may build on.
        self.newest_seen = 0
        self.has_more = through_sequence > 0
        # Whether the workflow had no steps when the execution opened.
        self.is_first_run = through_sequence == 0
        self._connection = connection
        self._request = pb.ReadOutcomesRequest(lease=lease, through_sequence=through_sequence)
        self._reading: Latch[None] | None = None
        self._bytes = 0
        # A renamed step is here under both of its IDs.
        self._entries: dict[str, Entry] = {}
        self._newest_by_body: dict[str, Entry] = {}
        self._taken_early: set[str] = set()
        self._unreached: dict[str, None] = {}
        # Heaps of the recorded numbers, by name and digest. The digest None stands for any. The index is built on first
        # use.
        self._index: dict[tuple[str, bytes | None], list[int]] | None = None

    def wants_pages(self) -> bool:
        return self.has_more and self._bytes < _MAX_BYTES // 2

    def may_have_entries(self) -> bool:
        return self.has_more or bool(self._entries)

    def is_used_up(self) -> bool:
        """Returns whether the table was read whole, and the code has reached all its steps."""
        return not self.may_have_entries() and self.error is None

    async def read_ahead(self) -> None:
        while self.has_more and self._bytes < _MAX_BYTES:
            await self._next_page()

    async def read_to_end(self) -> None:
        """Reads all remaining pages. Beyond the memory budget, it keeps the entries but drops their outcomes."""
        while self.has_more:
            await self._next_page()

    async def _next_page(self) -> None:
        with self.lock:
            reading = self._reading
            if reading is None:
                self._reading = mine = Latch[None]()
        if reading is not None:
            await Wait(reading)
            return
        try:
            if self.has_more:
                self._add_page(await self._connection.call(self._request))
        except StepkeepError as error:
            self.error = error
            self.has_more = False
        finally:
            self._reading = None
            mine.set(None)

    def _add_page(self, page: pb.ReadOutcomesResponse) -> None:
        with self.lock:
            keeps_outcomes = self._bytes < _MAX_BYTES
            for step_id in page.effect_step_ids:
                if step_id not in self._taken_early:
                    self._unreached[step_id] = None
            for step in page.steps:
                self.newest_seen = max(self.newest_seen, step.seen_sequence)
                if (step.call_id or step.step_id) in self._taken_early:
                    self._unreached.pop(step.step_id, None)
                    continue
                entry = _entry_of(step)
                if keeps_outcomes and step.HasField("outcome"):
                    entry.outcome = step.outcome.SerializeToString()
                self._link(entry, step.body_step_id)
                self._add(entry)
            self._request.from_sequence = page.next_sequence
            self.has_more = page.next_sequence != 0

    def _link(self, entry: Entry, body: str) -> None:
        if not entry.sequence or entry.removed:
            return
        previous = self._newest_by_body.get(body)
        entry.previous = previous
        if TIMEOUT_PREFIX in entry.step_id or SLEEP_PREFIX in entry.step_id:  # it was recorded after it fired
            return
        self._newest_by_body[body] = entry
        if previous is not None and previous.sequence > entry.begin_sequence:
            self.has_overlap = True

    def _add(self, entry: Entry) -> None:
        self._bytes += len(entry.outcome) + _OVERHEAD
        self._entries[entry.call_id or entry.step_id] = entry
        if entry.call_id:
            self._entries.setdefault(entry.step_id, entry)
        if self._index is not None:
            for step_id in {entry.call_id or entry.step_id, entry.step_id}:
                self._add_to_index(self._index, step_id, entry)

    @staticmethod
    def _add_to_index(index: dict[tuple[str, bytes | None], list[int]], step_id: str, entry: Entry) -> None:
        key, number = split_number(step_id)
        if entry.digest:
            heapq.heappush(index.setdefault((key, entry.digest), []), number)
        if not entry.removed:
            heapq.heappush(index.setdefault((key, None), []), number)

    def find(self, step_id: str) -> Entry | None:
        """Returns the entry under an ID. It is marked as taken if a call took it under its other ID."""
        return self._entries.get(step_id)

    def lowest(self, key: str, digest: bytes | None = None) -> int:
        """Returns the lowest number of a name with an untaken entry, or 0.

        With `digest`, the entry must have that digest.
        """
        with self.lock:
            if not self._entries:
                return 0
            if self._index is None:
                self._index = {}
                for step_id, each in self._entries.items():
                    self._add_to_index(self._index, step_id, each)
            numbers = self._index.get((key, digest))
            while numbers:
                entry = self._entries.get(numbered(key, numbers[0]))
                if entry is not None and not entry.taken and digest in (None, entry.digest):
                    return numbers[0]
                heapq.heappop(numbers)
            return 0

    def has_another(self, key: str, digest: bytes, number: int) -> bool:
        """Returns whether a name has an untaken entry with this digest, besides the one that `lowest` just found."""
        assert self._index is not None
        others = (self._entries.get(numbered(key, other)) for other in self._index[key, digest] if other != number)
        return any(entry is not None and not entry.taken and entry.digest == digest for entry in others)

    def take(self, step_id: str) -> Entry | None:
        """Notes that the code has reached an ID, and returns the entry that answers it."""
        with self.lock:
            entry = self._entries.pop(step_id, None)
            if entry is None and self.has_more:
                self._taken_early.add(step_id)
                self._unreached.pop(step_id, None)
            if entry is None or entry.taken:
                return None
            entry.taken = True
            self._bytes -= len(entry.outcome) + _OVERHEAD
            self._unreached.pop(entry.step_id, None)
            return entry

    def put_back(self, entries: Iterable[Entry]) -> None:
        """Adds the steps that one attempt of a body made, for the next attempt to take."""
        with self.lock:
            for entry in entries:
                self._entries.pop(entry.step_id, None)
                self._add(entry)

    def has_reached_all(self) -> bool:
        return not self._unreached

    def unreached(self) -> list[str]:
        """Returns the IDs of the oldest recorded effects that the code has not reached."""
        with self.lock:
            return list(itertools.islice(self._unreached, _MOST_REPORTED))


def _entry_of(step: pb.RecordedStep) -> Entry:
    return Entry(
        step.step_id,
        step.kind,
        step.input_hash,
        step.match_hash,
        step.parent_step_id,
        step.call_id,
        step.sequence,
        step.begin_sequence,
        step.seen_sequence,
        step.unbound,
        step.removed,
    )
