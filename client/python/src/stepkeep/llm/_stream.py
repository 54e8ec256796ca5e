"""Finds the last event of a streamed reply."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any


def parse(data: bytes) -> dict[str, Any] | None:
    """Returns the JSON object in a reply or an event, if that is what it holds."""
    with contextlib.suppress(ValueError):
        if isinstance(message := json.loads(data), dict):
            return message
    return None


class Stream:
    """Server-sent events, or `lines` of JSON.

    In the formats of OpenAI, Anthropic and Ollama an event says that it is the last.
    In any other, each event waits for the next, since it may be.
    """

    def __init__(self, note: Callable[[dict[str, Any]], None], *, lines: bool) -> None:
        # The last event, once it is known to be that, and whether it reports an error.
        self.last: bytes | None = None
        self.failed = False
        # A colon and the message of that error, if it has one.
        self.reason = ""
        self._note = note
        self._lines = lines
        self._known = False
        # Whether an event has been more than a sign of life.
        self._begun = False
        self._line = bytearray()
        self._event: list[bytes] = []
        self._held = b""

    def feed(self, chunk: bytes | None) -> Iterator[bytes]:
        """Yields the events that may now be passed on. None is the end of the body."""
        if chunk is None:
            self._event.append(bytes(self._line))
            yield from self._take(at_end=True)
            if self.last is None:
                raise EOFError("the stream ended before its last event")
            return
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if piece.endswith(b"\n") and self.last is None:
                self._event.append(bytes(self._line))
                self._line.clear()
                if self._lines or self._event[-1].isspace():
                    yield from self._take(at_end=False)

    def _take(self, *, at_end: bool) -> Iterator[bytes]:
        lines = self._event
        self._event = []
        data = b"".join(
            line.removeprefix(b"data:") for line in lines if self._lines or line.startswith(b"data:")
        ).strip()
        message = parse(data)
        done = data == b"[DONE]"
        if data and (message or {}).get("type") != "ping":
            if at_end and message is None and not done:
                return
            yield self._held
            self._held = b""
            self._begun = True
        self._held += b"".join(lines)
        ends = self._is_last(message or {}) or done
        lags = self._begun and not self._known
        if ends or (at_end and lags):
            self.last = self._held
        elif not at_end and not lags:
            yield self._held
            self._held = b""

    def _is_last(self, message: dict[str, Any]) -> bool:
        self._note(message)
        kind = str(message.get("type"))
        shown = message.get("choices") is not None or kind == "message_start" or kind.startswith("response.")
        self._known |= message.get("done") is False if self._lines else shown
        self.failed = message.get("error") is not None or kind in ("error", "response.failed")
        match message if self.failed else None:
            case {"error": {"message": str(text)}} | {"response": {"error": {"message": str(text)}}}:
                self.reason = f": {text}"
            case {"message": str(text)}:
                self.reason = f": {text}"
        done = self._lines and message.get("done") is True
        return self.failed or done or kind in ("message_stop", "response.completed", "response.incomplete")
