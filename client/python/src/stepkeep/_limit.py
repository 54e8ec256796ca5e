"""The sidecar's limits, for what must be checked or cut before it is sent."""

import re
from datetime import timedelta
from typing import TypeAlias

from google.protobuf.duration_pb2 import Duration

from stepkeep._errors import Invalid

NAME = 256
NOTE = 1 << 10
STEP_ID = 2048
ERROR_MESSAGE = 16 << 10
ERROR_DETAILS = 64 << 10
SCHEMA = 16 << 10
EVIDENCE = 64 << 10
EVIDENCE_KEYS = 32
MEMORY_KEY = 1 << 10
MEMORY_VALUE = 1 << 20
VALUE = 256 << 20
LISTED_STEPS = 1000
CODE_CHANGES = 64
CENTURY = timedelta(days=36500)

Seconds: TypeAlias = float | timedelta

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise Invalid(f"{what} is {size} bytes, over the limit of {limit}")


def check_id(what: str, text: str, limit: int = NAME) -> str:
    if not isinstance(text, str):
        raise Invalid(f"{what} must be a str, not {type(text).__name__}")
    if not text:
        raise Invalid(f"{what} is empty")
    check_size(what, len(utf8(text)), limit)
    if _UNPRINTABLE.search(text):
        raise Invalid(f"{what} {text!r} has a control character, or is not valid Unicode")
    return text


def utf8(text: str) -> bytes:
    """Encodes text, with U+FFFD for any half of a surrogate pair."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def clip(text: str, limit: int) -> str:
    data = utf8(text)
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."


def printable(text: str) -> str:
    """Returns text that is valid as a name: short enough, and with no control characters."""
    return clip(_UNPRINTABLE.sub("\ufffd", text), NAME)


def seconds(what: str, length: Seconds) -> float:
    """Returns a length of time in seconds. A negative length becomes 0."""
    count = length.total_seconds() if isinstance(length, timedelta) else length
    if not count <= CENTURY.total_seconds():
        raise Invalid(f"{what} is {length}, and must be at most a hundred years")
    return max(count, 0)


def duration(what: str, length: Seconds) -> Duration:
    message = Duration()
    message.FromTimedelta(timedelta(seconds=seconds(what, length)))
    return message


def time_limit(what: str, length: Seconds | None) -> Duration | None:
    """Like `duration`, but never zero, because the sidecar would take zero to mean no limit."""
    return None if length is None else duration(what, max(seconds(what, length), 1e-6))
