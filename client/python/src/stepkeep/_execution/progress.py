"""Sends an execution's progress reports in order, without blocking it."""

import contextlib
import threading
from collections.abc import Iterator

from stepkeep import _pb as pb
from stepkeep._errors import StepkeepError
from stepkeep._runtime.drive import Latch, Wait, pause
from stepkeep._transport.connection import Connection

_SPACING = 0.1


class Reporter:
    def __init__(
        self, connection: Connection, lease: str, serials: Iterator[int], released: Latch[None], live: bool
    ) -> None:
        # Whether the replay is over. A report made during the replay is older than the recorded one.
        self.live = live
        self._connection = connection
        self._lease = lease
        self._serials = serials
        self._released = released
        self._lock = threading.Lock()
        self._latest: pb.Progress | None = None
        self._sending: Latch[None] | None = None
        self._flushing: Latch[None] = Latch()

    def report(self, progress: pb.Progress) -> None:
        self._latest = progress
        if self.live:
            self._start()

    def go_live(self) -> None:
        if not self.live:
            self.live = True
            self._start()

    async def flush(self) -> None:
        self._flushing.set(None)
        self.go_live()
        sending = self._sending
        if sending is not None:
            await Wait(sending, self._connection.closed)

    def _start(self) -> None:
        with self._lock:
            if self._latest is not None and self._sending is None:
                sending = Latch[None]()
                self._sending = sending
                self._connection.background(lambda: self._send(sending), self._released)

    async def _send(self, sending: Latch[None]) -> None:
        sent = None
        while True:
            with self._lock:
                latest = self._latest
                if latest is sent:
                    self._sending = None
                    sending.set(None)
                    return
            # Whatever refuses this report will refuse the next step too, and the error is raised there.
            with contextlib.suppress(StepkeepError):
                request = pb.ReportProgressRequest(lease=self._lease, progress=latest, serial=next(self._serials))
                await self._connection.call(request)
            sent = latest
            await pause(_SPACING, self._flushing)
