"""Permits, which let a quick plain step take one round trip.

The reply to an open or a finish may have a permit, which stands for the reply to the next plain step's BeginStep. That
step starts at once. If it is quick, its FinishStep is its only call. Otherwise the step is announced: its BeginStep is
sent after all, while its body runs. `_steps.permitted` decides which steps may start in this way.
"""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message import Message

from stepkeep import _pb as pb
from stepkeep._errors import StepkeepError
from stepkeep._runtime.drive import NEVER, Call, Latch, Wait
from stepkeep._transport.connection import Connection

# A step is announced once its body has run for this many seconds.
_QUICK_BODY = 0.002
# A step also spends time outside its body, as when it waits for a busy event loop. This bounds the whole.
_QUICK_STEP = 0.025
_KEY_BYTES = 16


class Permit(NamedTuple):
    sequence: int
    key_seed: bytes
    # When it expires, by time.monotonic.
    expiry: float


def permit_of(reply: pb.OpenWorkflowResponse | pb.FinishStepResponse, asked: float) -> Permit | None:
    """Returns the permit in a reply, if any. `asked` must be no later than when the request was sent."""
    given = reply.permit
    if not given.sequence:
        return None
    return Permit(given.sequence, given.key_seed, asked + given.ttl_millis / 1000)


@dataclass(eq=False, slots=True)
class EarlyStart:
    """An attempt that has started under a permit."""

    # The BeginStep that was not sent.
    request: pb.BeginStepRequest
    permit: Permit
    started: float
    # The call of its body, once there is one.
    body: Call | None = None

    def verdict(self) -> pb.BeginStepResponse:
        """Returns the reply that the permit stands for."""
        digest = hashlib.sha256(self.permit.key_seed + self.request.step_id.encode()).digest()
        verdict = pb.BeginStepResponse()
        attempt = verdict.execute
        attempt.attempt = 1
        attempt.idempotency_key = digest[:_KEY_BYTES].hex()
        return verdict

    def is_slow(self) -> bool:
        now = time.monotonic()
        running_since = self.body.running_since if self.body else NEVER
        return now >= running_since + _QUICK_BODY or now >= self.started + _QUICK_STEP

    def describe_in(self, request: pb.BeginStepRequest | pb.FinishStepRequest) -> None:
        request.permit_sequence = self.permit.sequence
        request.elapsed_micros = int((time.monotonic() - self.started) * 1e6)


class Permits:
    """One execution's permit, and the calls that give and void it. Any thread may use it."""

    def __init__(self, connection: Connection, first: Permit | None, released: Latch[None]) -> None:
        self.held = first
        self._connection = connection
        self._released = released
        self._lock = threading.Lock()
        self._calls_made = 0
        self._calls_open = 0
        # The attempt that the sidecar has yet to hear of.
        self._unannounced: EarlyStart | None = None
        # The last announcement, which is set once it has been answered.
        self._announced: Latch[None] | None = None

    def start(self, permit: Permit, request: pb.BeginStepRequest) -> EarlyStart | None:
        """Uses a permit in place of a request. Returns None if the permit is no longer valid."""
        if not self._connection.is_up():
            return None
        with self._lock:
            now = time.monotonic()
            if self.held is not permit or now >= permit.expiry:
                return None
            early = EarlyStart(request, permit, now)
            self.held = None
            self._unannounced = early
            self._connection.watchdog.add(self._announce_if_slow)
        return early

    def finish(self, early: EarlyStart, request: pb.FinishStepRequest) -> None:
        """Adds what the sidecar would have had from the attempt's BeginStep, which need no longer be sent."""
        early.describe_in(request)
        with self._lock:
            if self._unannounced is early:
                self._stop_watching()

    async def call(self, request: Message, sending: Callable[[], None] | None = None) -> Any:
        """Makes a call whose answer may depend on which steps are running.

        It voids the permit, and first has the sidecar told of any step that is running under one.
        """
        with self._lock:
            self.held = None
            self._calls_made += 1
            self._calls_open += 1
            number = self._calls_made
            is_alone = self._calls_open == 1
            self._announce()
            announced = self._announced

        permit = None
        try:
            if announced is not None and not announced:
                await self._connection.connect()  # In a forked process this raises, where the wait would never end.
                await Wait(announced, self._released, self._connection.closed)
            if not isinstance(request, pb.FinishStepRequest):
                return await self._connection.call(request, sending)
            request.wants_permit = is_alone and not request.parent_step_id
            asked = time.monotonic()
            reply = await self._connection.call(request, sending)
            permit = permit_of(reply, asked)
            return reply
        finally:
            with self._lock:
                self._calls_open -= 1
                if self._calls_made == number:
                    self.held = permit

    def _stop_watching(self) -> None:
        self._unannounced = None
        self._connection.watchdog.discard(self._announce_if_slow)

    def _announce_if_slow(self) -> None:
        early = self._unannounced
        if early is None or not early.is_slow():
            return
        with self._lock:
            if self._unannounced is early:
                self._announce()

    def _announce(self) -> None:
        """Sends the BeginStep of the unannounced attempt, if there is one. The caller holds the lock."""
        early = self._unannounced
        if early is None:
            return
        self._stop_watching()
        request = pb.BeginStepRequest()
        request.CopyFrom(early.request)
        announced: Latch[None] = Latch()
        self._announced = announced

        async def send() -> None:
            early.describe_in(request)
            try:
                await self._connection.call(request)
            except StepkeepError:
                pass  # The step's FinishStep gets any refusal that this call does.
            finally:
                announced.set(None)

        self._connection.background(send, self._released)
