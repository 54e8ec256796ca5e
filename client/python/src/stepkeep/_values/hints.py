"""The format of `Value.hints`, which says how to make a Python value of its JSON.

Hints are a tag, the CRC-32 of the JSON that they belong to, and a JSON array of shapes, which is
deflated if it is long. Hints with another tag or another checksum are ignored. A shape is an array
that starts with its form, and refers to other shapes by number: the first in the array is 1, and
0 stands for JSON that is taken as it is. Equal shapes are written once, so a list of like items
costs no more than one item. The array ends with the number of the whole value's shape.

    [FORM, detail...]               text in one of the forms of _scalars
    ["list", ITEMS]                 also tuple, set, frozenset; a deque adds its maxlen
    ["dict", KEYS, VALUES]          also OrderedDict, Counter; a defaultdict adds its factory
    ["parsed", SHAPE]               a key whose text is itself JSON
    ["record", CLASS, ROLE, FIELDS, EXTRAS, ATTRIBUTES, UNSET]
                                    a model, a dataclass or a named tuple; empty parts at the end are left out
    ["enum", CLASS, ROLE, SHAPE]    the member with this value
    ["derived", CLASS, ROLE, SHAPE, ATTRIBUTES]
                                    an instance of a subclass of a built-in class
    ["validated", CLASS, ROLE]      an instance that only pydantic can make
    ["validate"]                    whatever pydantic makes of the JSON, as for a record with no hints
    ["own", JSON, SHAPE]            a part that the document lacks, or has in a form with no way back
    ["any", SHAPE]                  a part that did not fit its annotation when it was recorded either
    ["lost", WHY]                   a value that cannot be rebuilt
    ["partial", WHY, SHAPE]         a value whose document has null in place of what had no JSON form

ITEMS, KEYS and VALUES are one number for all, or an array of them. FIELDS, EXTRAS and ATTRIBUTES
are arrays of [name, shape], or [name, shape, key] if the JSON has it elsewhere than under its name.
"""

import collections
import functools
import json
import zlib
from typing import Any, NamedTuple

LIMIT = 256 << 10
PLAIN = 0

# The roles of a class, which say what to do if the code that reads the record does not have it.
# The class was the only one that the annotation named there. A different class in its place counts as a rename.
SOLE = "="
# The class was one of a union, or a subclass. No other class will do.
CHOSEN = "<"
# The annotation said Any there. It must be a class that the annotation names elsewhere.
STRAY = "*"
# No annotation had it in view, as with a signal. The reader's own class validates the JSON.
SENT = "?"

ARRAYS: dict[str, type] = {cls.__name__: cls for cls in (list, tuple, set, frozenset, collections.deque)}
MAPPINGS: dict[str, type] = {
    cls.__name__: cls for cls in (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
}
FACTORIES: dict[str, Any] = {"": None} | {cls.__name__: cls for cls in (list, set, dict, int, float, str, bool, tuple)}

Shape = tuple[Any, ...]

_TAG = b"py1"
_TYPED = 1
_DEFLATED = 2
_DEFLATE_FROM = 512
_MAX_INFLATED = 64 << 20
_dumps = json.JSONEncoder(separators=(",", ":")).encode


class Hints(NamedTuple):
    shapes: list[Any]
    root: int
    # Whether the value was recorded under an annotation, and not merely sent.
    typed: bool

    def partial(self, gap: str) -> "Hints":
        """Returns the hints with a note of why the document lacks a part of the value, if `gap` gives one."""
        return Hints([*self.shapes, ("partial", gap, self.root)], len(self.shapes) + 1, self.typed) if gap else self

    def gap(self) -> str:
        """Returns why the document lacks a part of the value, or nothing if it is whole."""
        if self.root == PLAIN or self.shapes[self.root - 1][0] != "partial":
            return ""
        return str(self.shapes[self.root - 1][1])


def lost(why: str) -> Hints:
    return Hints([("lost", why)], 1, True)


def pack(hints: Hints, document: bytes) -> bytes:
    body = _dumps([*hints.shapes, hints.root]).encode()
    flags = _TYPED if hints.typed else 0
    if len(body) >= _DEFLATE_FROM:
        body = zlib.compress(body)
        flags = flags | _DEFLATED
    return _TAG + bytes([flags]) + zlib.crc32(document).to_bytes(4) + body


def unpack(packed: bytes, document: bytes) -> Hints | None:
    """Returns None for hints that are another SDK's, or were written for another document."""
    if not packed.startswith(_TAG) or packed[4:8] != zlib.crc32(document).to_bytes(4):
        return None
    return (_cached_parse if len(packed) < _DEFLATE_FROM else _parse)(packed[3], packed[8:])


def _parse(flags: int, body: bytes) -> Hints:
    if flags & _DEFLATED:
        body = zlib.decompressobj().decompress(body, _MAX_INFLATED)
    *shapes, root = json.loads(body)
    return Hints(shapes, root, bool(flags & _TYPED))


_cached_parse = functools.lru_cache(maxsize=1024)(_parse)
