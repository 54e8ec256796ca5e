"""Recorded outcomes, read a page at a time so that a replayed step costs no call."""

import threading

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._connection import Connection
from stepkeep._drive import Latch, Wait
from stepkeep._errors import StepkeepError

_MAX_BYTES = 16 << 20
_OVERHEAD = 300


class Replay:
    """Only a cache: for a step that it lacks, for whatever reason, BeginStep has the last word."""

    def __init__(self, connection: Connection, lease: str, empty: bool) -> None:
        self._connection = connection
        self._lease = lease
        self._lock = threading.Lock()
        # Kept encoded, since a message would hold on to its whole page.
        self._steps: dict[str, bytes] = {}
        self._bytes = 0
        self._next: int | None = None if empty else 0
        self._reading: Latch[None] | None = None

    async def take(self, step_id: str) -> pb.RecordedStep | None:
        while True:
            with self._lock:
                if (found := self._steps.pop(step_id, None)) is not None:
                    self._bytes -= len(found) + _OVERHEAD
                    return pb.RecordedStep.FromString(found)
                if self._next is None or self._bytes >= _MAX_BYTES:
                    return None
                reading = self._reading
                if reading is None:
                    self._reading = mine = Latch[None]()
            if reading is not None:
                await Wait(reading)
                continue
            try:
                await self._read_page()
            finally:
                self._reading = None
                mine.set(None)

    async def _read_page(self) -> None:
        try:
            page = await self._connection.call(pb.ReadOutcomesRequest(lease=self._lease, from_sequence=self._next))
        except StepkeepError:
            page = pb.ReadOutcomesResponse()
        with self._lock:
            for step in page.steps:
                encoded = self._steps[step.step_id] = step.SerializeToString()
                self._bytes += len(encoded) + _OVERHEAD
            self._next = page.next_sequence or None

    def fell_behind(self, missed: pb.Outcome) -> None:
        """Notes an outcome that the cache lacked. If it is full, it is of steps that the code has passed by."""
        pageable = missed.HasField("result") and not missed.result.HasField("blob")
        if pageable and missed.result.ByteSize() <= limit.PAGED_VALUE:
            with self._lock:
                if self._bytes >= _MAX_BYTES and self._next is not None:
                    self._steps.clear()
                    self._bytes = 0
