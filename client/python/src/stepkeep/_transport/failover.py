"""Chooses a sidecar for a client that has several addresses, and detects when to fail over."""

import logging
import time
from collections.abc import Callable
from typing import Any

from stepkeep._errors import Forbidden, NoSidecar, StepkeepError
from stepkeep._runtime.drive import Latch, Wait, in_thread, pause
from stepkeep._transport.access import Access, Endpoint
from stepkeep._transport.link import Link, Route

log = logging.getLogger("stepkeep")

_PING_INTERVAL = 0.5
# Fail over after this many silent ping intervals in a row. The intervals are counted, not timed, so that a pause of
# this process counts as one at most.
_MIN_SILENT_PINGS = 4
_SILENT = "it was silent"
# The delay between rounds while no sidecar works. A round tries every address once.
_ROUND_DELAY = 0.25
_ATTEMPT_DELAY = 0.05
_QUIET_WAIT = 0.5
_CLOSING = 1.0


class Failover:
    """Tries the addresses in turn. Only the connection's own thread connects to them."""

    def __init__(self, access: Access, changed: Callable[[str], None], closed: Latch[None]) -> None:
        self._endpoints = access.endpoints
        self._changed = changed
        self._closed = closed
        self._access = access
        self._attempts = 0
        self._contacted = False
        # How many sidecars in a row connected and then soon timed out.
        self._brief_connections = 0
        # The sidecar that last worked, and why it was left.
        self._last = self._endpoints[0]
        self._why = ""
        # How each connection of this round ended, and a description of the last complete round.
        self._round: dict[str, StepkeepError | str] = {}
        self._troubles = ""
        self._searching_since: float | None = None
        self._told = False

    def give_up(self, *, late: bool) -> None:
        """Raises NoSidecar if none has ever answered, though each has been tried."""
        if late and self._troubles and not self._contacted:
            raise NoSidecar(f"no Stepkeep sidecar answers at any address ({self._troubles})")

    def connect_next(self, link: Link) -> Wait:
        """Runs a link to the next sidecar for as long as it works. Returns the delay before the next attempt."""
        spacing = pause(_ATTEMPT_DELAY, self._closed)
        endpoint = self._endpoints[self._attempts % len(self._endpoints)]
        self._attempts += 1
        self._searching_since = self._searching_since or time.monotonic()
        route = Route(endpoint)
        link.ping()
        served = in_thread(
            lambda: link.serve(route, self._changed, self._access, wait_for_ready=False, fails_over=True)
        )
        # If every sidecar connects and then times out, double the limit. The likely cause is a slow network on which a
        # large value is delaying the answers to pings.
        max_silence = _MIN_SILENT_PINGS << min(self._brief_connections // len(self._endpoints), 5)
        self._watch(link, max_silence, served, link.up)
        worked = bool(link.up)
        if worked:
            self._note_connected(endpoint)
            age = self._watch(link, max_silence, served)
            self._brief_connections = self._brief_connections + 1 if not served and age <= 2 * max_silence else 0
        silent = f"{_SILENT} for {max_silence * _PING_INTERVAL:g}s"
        ended: StepkeepError | str = served.value.unwrap() if served else silent
        route.left.set(None)
        closing = in_thread(route.channel.close)  # which blocks while a write is stuck
        if self._closed:
            pause(_CLOSING, closing).block()
            return spacing
        if isinstance(ended, str) and served:
            ended = ("" if worked else endpoint.advice(ended)) or ended.rpartition(": ")[2]
        self._why = self._why or str(ended)
        if not worked:
            self._round[endpoint.address] = ended
        if len(self._round) < len(self._endpoints):
            return spacing
        self._end_round(link)
        return pause(_ROUND_DELAY, self._closed)

    def _watch(self, link: Link, max_silence: int, *ends: Latch[Any]) -> int:
        """Pings until a latch is set or the sidecar has been silent for too long. Returns the number of pings."""
        age = 0
        silence = age
        while silence < max_silence:
            pause(_PING_INTERVAL, self._closed, *ends).block()
            if self._closed or any(ends):
                break
            age = age + 1
            silence = silence + 1
            if link.heard:
                link.heard = False
                silence = 0
            link.ping()
        return age

    def _note_connected(self, endpoint: Endpoint) -> None:
        if endpoint is not self._last:
            log.warning(
                "moved to the Stepkeep sidecar at %s from %s: %s", endpoint.address, self._last.address, self._why
            )
        self._last = endpoint
        self._why = ""
        self._round = {}
        self._contacted = True
        self._searching_since = None
        self._told = False

    def _end_round(self, link: Link) -> None:
        ends = self._round
        self._round = {}
        refusals = [end for end in ends.values() if isinstance(end, StepkeepError)]
        # A sidecar answered and did not reject the token, so it is worth waiting for.
        if not all(isinstance(refusal, Forbidden) for refusal in refusals):
            self._contacted = True
        # A silent sidecar may only be slow, so the token counts as rejected only if none was silent.
        elif refusals and not any(str(end).startswith(_SILENT) for end in ends.values()):
            link.forbidden = str(refusals[0])
            self._searching_since = None
            return
        self._troubles = "; ".join(f"{address}: {end}" for address, end in ends.items())
        if not self._told and time.monotonic() - (self._searching_since or 0) >= _QUIET_WAIT:
            self._told = True
            log.warning("waiting for a Stepkeep sidecar: %s", self._troubles)
