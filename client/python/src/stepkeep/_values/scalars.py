"""The standard library's types that JSON holds as text, and the way back from that text."""

import base64
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import pydantic

_ZONED = (datetime, time)
_INEXACT = (Decimal, float, complex)
_DURATIONS = pydantic.TypeAdapter(timedelta)


class Form(NamedTuple):
    """One way to write the values of a class. `read` takes the text and whatever `details` gave."""

    cls: type
    read: Callable[..., Any]
    write: Callable[[Any], str] = str


def _read_datetime(text: str, zone: str = "", fold: int = 0) -> datetime:
    parsed = datetime.fromisoformat(text)
    if not zone:
        return parsed.replace(fold=fold) if fold else parsed
    local = parsed.replace(tzinfo=zoneinfo.ZoneInfo(zone), fold=fold)
    # If the zone's rules have changed since, it is the instant that counts.
    return local if local.utcoffset() == parsed.utcoffset() else parsed.astimezone(local.tzinfo)


def _read_time(text: str, zone: str = "", fold: int = 0) -> time:
    parsed = time.fromisoformat(text)
    return parsed.replace(tzinfo=zoneinfo.ZoneInfo(zone) if zone else parsed.tzinfo, fold=fold)


def _read_base64(text: str) -> bytes:
    return base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)


def _write_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_AS_WRITTEN = (
    *(Decimal, Fraction, complex, float, uuid.UUID),
    *(type(pathlib.Path()), pathlib.PurePosixPath, pathlib.PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
)

# These names appear in records, so they must not change. The first form of each class can write any value.
FORMS: dict[str, Form] = {
    "datetime": Form(datetime, _read_datetime, datetime.isoformat),
    "date": Form(date, date.fromisoformat, date.isoformat),
    "time": Form(time, _read_time, time.isoformat),
    "timedelta": Form(timedelta, _DURATIONS.validate_python, lambda span: _DURATIONS.dump_python(span, mode="json")),
    "base64": Form(bytes, _read_base64, _write_base64),
    "utf8": Form(bytes, str.encode),
    "hex": Form(bytes, bytes.fromhex),
    "bytearray": Form(bytearray, lambda text: bytearray(_read_base64(text)), _write_base64),
    "pattern": Form(re.Pattern, re.compile, lambda pattern: pattern.pattern),
    **{cls.__name__: Form(cls, cls) for cls in _AS_WRITTEN},
}

NAMES: dict[type, list[str]] = {}
for _name, _form in FORMS.items():
    NAMES.setdefault(_form.cls, []).append(_name)


def details(value: Any) -> tuple[Any, ...]:
    """Returns what the text of a value leaves out."""
    if isinstance(value, _ZONED):
        zone = value.tzinfo.key if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else None
        return (zone or "", value.fold) if zone or value.fold else ()
    return (value.flags,) if isinstance(value, re.Pattern) else ()


def same_scalar(one: Any, other: Any) -> bool:
    """Compares more strictly than ==: 1.0 differs from 1.00, and UTC offsets must agree. NaN equals NaN."""
    if isinstance(one, _ZONED):
        # In an hour that a zone repeats, == is false for any other zone.
        same_clock = one == other or one.replace(tzinfo=None) == other.replace(tzinfo=None)
        return bool(same_clock and one.utcoffset() == other.utcoffset())
    if isinstance(one, _INEXACT):
        return str(one) == str(other)
    return bool(one == other)
