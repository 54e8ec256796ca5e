"""What is recorded about a call instead of its data: a digest of its arguments, and checksums of its input's parts."""

import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import itertools
import json
import pathlib
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pydantic

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._values.canonical import canonical

_DIGEST_BYTES = 16
_MOST_DEPTH = 64
_TEXTUAL = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, pathlib.PurePath)

_FIELD_DEPTH = 3
_MOST_MEMBERS = 48
_MOST_FIELDS = 128
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


class Arguments(NamedTuple):
    # The digest is empty if no argument has a JSON form.
    digest: bytes
    # The function, and the arguments or parts of them that the digest leaves out.
    rest: list[object]

    def is_interchangeable_with(self, other: "Arguments") -> bool:
        """Returns whether two calls with the same digest also agree in what that leaves out."""
        if len(self.rest) != len(other.rest) or self.rest[0] != other.rest[0]:  # a bound method is made anew each time
            return False
        return all(ours is theirs for ours, theirs in zip(self.rest[1:], other.rest[1:], strict=True))


def arguments_of(call: Callable[[], Any]) -> Arguments:
    """Digests what a partial passes to its function. It runs no serializer, and consumes no iterator."""
    values: list[tuple[str, Any]] = []
    while isinstance(call, functools.partial):
        values = [*(("", value) for value in call.args), *sorted(call.keywords.items()), *values]
        call = call.func
    rest: list[object] = [call]
    texts = [(name, _text(value, rest, ())) for name, value in values]
    if all(text == "?" for _, text in texts):
        return Arguments(b"", rest)
    joined = ",".join(f"{name}={text}" for name, text in texts)
    return Arguments(hashlib.sha256(joined.encode(errors="surrogatepass")).digest()[:_DIGEST_BYTES], rest)


def may_have_lost(document: bytes | None) -> bool:
    """Returns whether canonical JSON has U+FFFD, which it writes for half a surrogate pair."""
    return document is not None and "\ufffd".encode() in document


def exact_hash(json_hash: bytes, *values: Any) -> bytes:
    """Returns a hash that also covers the halves of surrogate pairs in some values, or nothing if they have none."""
    text = _text(values, [], ())
    exact = text.encode(errors="surrogatepass")
    return b"" if exact == limit.utf8(text) else hashlib.sha256(json_hash + exact).digest()


def _text(value: Any, rest: list[object], around: tuple[int, ...]) -> str:
    """Writes a value in a form that is the same in every process. A part with no JSON form is added to `rest`."""
    if isinstance(value, enum.Enum):
        return _text(value.value, rest, around)
    if isinstance(value, str):
        return f"{len(value)}'{value}"
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return hex(int(value))
    if isinstance(value, (float, *_TEXTUAL)):
        return f"<{value}>"
    if isinstance(value, bytes | bytearray):
        return f"b{hashlib.sha256(value).hexdigest()}"
    if id(value) not in around and len(around) < _MOST_DEPTH:
        inner = functools.partial(_text, rest=rest, around=(*around, id(value)))
        if isinstance(value, list | tuple):
            return f"[{','.join(map(inner, tuple(value)))}]"
        if isinstance(value, set | frozenset):
            return f"[{','.join(sorted(map(inner, tuple(value))))}]"
        members = _members(value)
        if members is not None:
            return f"{{{','.join(sorted(f'{inner(key)}:{inner(member)}' for key, member in members))}}}"
    rest.append(value)
    return "?"


def _members(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, pydantic.BaseModel):
        return [*vars(value).items(), *(value.model_extra or {}).items()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None


def input_fields(document: bytes) -> list[pb.InputField]:
    """Lists the outer parts of an input's canonical JSON, breadth first, so that a mismatch can say which differs."""
    parts: list[tuple[str, Any]] = []
    level = [("", json.loads(document.decode()))]
    for _ in range(_FIELD_DEPTH):
        members = (member for path, node in level if type(node) in (dict, list) for member in _members_at(path, node))
        level = list(itertools.islice(members, _MOST_FIELDS - len(parts)))
        parts += level
    return [pb.InputField(path=_printable(path), checksum=zlib.crc32(canonical(node).encode())) for path, node in parts]


def _members_at(path: str, node: dict[str, Any] | list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict):
        for key, member in itertools.islice(node.items(), _MOST_MEMBERS):
            yield f"{path}.{key}" if path else key, member
    else:
        for index, member in enumerate(node[:_MOST_MEMBERS]):
            yield f"{path}[{index}]", member


def _printable(path: str) -> str:
    if path.isascii() and path.isprintable():
        return path[: limit.NAME]
    return _CONTROL.sub("\ufffd", path).encode()[: limit.NAME].decode(errors="ignore")
