"""Gives a large value as parts of an earlier one, so that only its new bytes are sent to the sidecar."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from stepkeep import _pb as pb
from stepkeep._values.value import Value

# The sidecar's limits on the parts of a delta, and on the size of its base and of its result.
MAX_PARTS = 4096
_MAX_SIZE = 32 << 20
# More new bytes than this would hold up the other calls on the shared stream.
_MAX_NEW = 512 << 10
# A smaller value costs less to send whole. The sidecar takes no base of 4 KiB or less.
MIN_SIZE = 16 << 10

# The length of the sample of the new value that is looked for in the base.
_PROBE = 32
# A shorter match is probably boilerplate, such as the keys of a JSON object, and not the place where the two agree.
_MIN_MATCH = 256
# How far a sample is looked for, on either side of the end of the last match.
_MIN_REACH = 512
_MAX_REACH = 256 << 10

_BASES_KEPT = 8
_BASES_TRIED = 3


class Part(NamedTuple):
    """A range of the base, followed by new bytes."""

    offset: int
    length: int
    data: bytes


class _Match(NamedTuple):
    """A range of the new value that is also a range of the base."""

    start: int
    offset: int
    length: int


def diff(base: bytes, value: bytes, max_new: int) -> list[Part] | None:
    """Returns the parts that make `value` from `base`, or None if it finds none with at most `max_new` new bytes."""
    parts: list[Part] = []
    last = _Match(0, 0, 0)
    while True:
        position = last.start + last.length
        room = len(parts) + 1 < MAX_PARTS
        match = _next_match(base, value, position, last.offset + last.length, max_new) if room else None
        end = match.start if match else len(value)
        max_new -= end - position
        if max_new < 0:
            return None
        if last.length or end > position:
            parts.append(Part(last.offset, last.length, value[position:end]))
        if match is None:
            return parts
        last = match


def _next_match(base: bytes, value: bytes, position: int, near: int, max_new: int) -> _Match | None:
    """Finds where the value agrees with the base again, from `position` on. The last match ended at `near` in the base.

    Each sample is taken twice as far on as the one before, and is looked for twice as widely. So the search takes
    time in proportion to the bytes that it gets past. A sample that lands deep in a match loses nothing, since the
    match is then extended backwards.
    """
    last_sample = len(value) - _PROBE
    skipped = 0
    while position + skipped <= last_sample:
        start = position + skipped
        reach = min(_MIN_REACH + 8 * skipped, _MAX_REACH)
        offset = _find_near(base, value[start : start + _PROBE], near, reach)
        if offset >= 0:
            match = _extend(base, value, _Match(start, offset, _PROBE), position)
            if match.length >= max(_MIN_MATCH, (match.start - position) // 4):
                return match
        if skipped > max_new or start == last_sample:
            break
        skipped = min(2 * skipped + _PROBE, last_sample - position)
    return None


def _find_near(base: bytes, sample: bytes, near: int, reach: int) -> int:
    """Returns an offset of the sample within reach of `near`, by preference a later one, or -1."""
    offset = base.find(sample, near, near + reach)
    if offset < 0:
        offset = base.find(sample, max(near - reach, 0), near + len(sample))
    return offset


def _extend(base: bytes, value: bytes, match: _Match, floor: int) -> _Match:
    """Grows a match in both directions as far as it goes, but not back past `floor` in the value."""
    view = memoryview(value)
    start, offset, _ = match

    def same_after(low: int, high: int) -> bool:
        return base.startswith(view[start + low : start + high], offset + low)

    def same_before(low: int, high: int) -> bool:
        return base.startswith(view[start - high : start - low], offset - high)

    after = _run_length(same_after, min(len(value) - start, len(base) - offset))
    before = _run_length(same_before, min(start - floor, offset))
    return _Match(start - before, offset - before, before + after)


def _run_length(same: Callable[[int, int], bool], limit: int) -> int:
    """Returns the greatest n, up to `limit`, for which same(0, n) holds. It doubles its stride and then bisects."""
    low = 0
    high = min(_MIN_MATCH, limit)
    while same(low, high):
        if high == limit:
            return limit
        low, high = high, min(2 * high, limit)
    while high - low > 1:
        middle = (low + high) // 2
        if same(low, middle):
            low = middle
        else:
            high = middle
    return low


class _Base:
    """A value that a workflow has. It is hashed only if a delta needs its name."""

    def __init__(self, value: Value, sha256: bytes) -> None:
        self.data = value.data
        self._json = value.json
        self._sha256 = sha256

    def ref(self) -> pb.BlobRef:
        self._sha256 = self._sha256 or hashlib.sha256(self.data).digest()
        return pb.BlobRef(sha256=self._sha256, size=len(self.data), json=self._json)

    def has_digest(self, sha256: bytes) -> bool:
        """Never hashes the value, so it says no until the value has been named."""
        return bool(sha256) and sha256 == self._sha256

    def is_outgrown_by(self, delta: pb.Delta) -> bool:
        """Says whether a delta repeats nearly all of this value, so that its result is the better base from now on."""
        if not self.has_digest(delta.base.sha256):
            return False
        return sum(part.length for part in delta.parts) >= len(self.data) * 7 // 8


class Bases:
    """Remembers the large values that workflows have lately recorded, up to `capacity` bytes in all.

    Call `delta` before sending a value, and `remember` once the sidecar has it. If the sidecar refuses a delta as
    NOT_FOUND or INVALID, call `forget` and send the whole value. Every method is safe in any thread.
    """

    def __init__(self, capacity: int = 32 << 20) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._size = 0
        # Both the workflows and each one's bases are oldest first.
        self._by_workflow: OrderedDict[str, list[_Base]] = OrderedDict()

    def delta(self, workflow_id: str, value: Value) -> pb.Value | None:
        """Returns the value as a delta, or None unless that saves at least half of its bytes."""
        size = len(value.data)
        if not MIN_SIZE <= size <= _MAX_SIZE:
            return None
        best: tuple[_Base, list[Part]] | None = None
        max_new = min(size // 2, _MAX_NEW)
        for base in self._likely_bases(workflow_id, size):
            parts = diff(base.data, value.data, max_new)
            if parts is None:
                continue
            best = base, parts
            max_new = sum(len(part.data) for part in parts) - 1
            if max_new < size // 16:  # another base could save little more
                break
        if best is None:
            return None
        base, parts = best
        return pb.Value(
            blob=pb.BlobRef(sha256=hashlib.sha256(value.data).digest(), size=size, json=value.json),
            hints=value.hints,
            delta=pb.Delta(base=base.ref(), parts=[pb.DeltaPart(**part._asdict()) for part in parts]),
        )

    def _likely_bases(self, workflow_id: str, size: int) -> list[_Base]:
        """Chooses by size, since a value is seldom much longer or shorter than the one that it was made from."""
        with self._lock:
            newest_first = self._by_workflow.get(workflow_id, [])[::-1]
        long_enough = [base for base in newest_first if len(base.data) >= size // 2]
        return sorted(long_enough, key=lambda base: abs(len(base.data) - size))[:_BASES_TRIED]

    def remember(self, workflow_id: str, value: Value, carried: pb.Value) -> None:
        """Notes that a workflow has a value. `carried` is that value as it was sent to the sidecar, or came from it."""
        if not MIN_SIZE <= len(value.data) <= min(self._capacity, _MAX_SIZE):
            return
        added = _Base(value, carried.blob.sha256)
        with self._lock:
            others = [base for base in self._remove(workflow_id) if base.data != value.data]
            bases = [base for base in others if not base.is_outgrown_by(carried.delta)]
            bases = [*bases, added][-_BASES_KEPT:]
            self._by_workflow[workflow_id] = bases
            self._size += sum(len(base.data) for base in bases)
            while self._size > self._capacity:
                self._evict_oldest()

    def find(self, workflow_id: str, sha256: bytes) -> bytes | None:
        """Returns the bytes of a remembered value that was carried as a blob with this digest."""
        with self._lock:
            bases = self._by_workflow.get(workflow_id, [])
            return next((base.data for base in bases if base.has_digest(sha256)), None)

    def forget(self, workflow_id: str) -> None:
        """Drops a workflow's values, as when it has ended."""
        with self._lock:
            self._remove(workflow_id)

    def _remove(self, workflow_id: str) -> list[_Base]:
        bases = self._by_workflow.pop(workflow_id, [])
        self._size -= sum(len(base.data) for base in bases)
        return bases

    def _evict_oldest(self) -> None:
        workflow_id, bases = next(iter(self._by_workflow.items()))
        self._size -= len(bases.pop(0).data)
        if not bases:
            del self._by_workflow[workflow_id]
