"""The recorded form of an exception and its causes: the names of its classes, its message and its scalar fields.

Besides the fields, a link's JSON has keys that no attribute can have:

    "args.0"       the first of the exception's args, or null if that is no scalar
    "NAME.type"    the type of a field that JSON holds as text or as a number, such as Decimal or an enum
    ".cause_of"    the link that this one caused, if it is not the one before
    ".member_of"   the link of the exception group that this one is in
"""

import contextlib
import enum
import functools
import inspect
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import StepError
from stepkeep._values.classes import name_of
from stepkeep._values.credential import MASK, SECRET, hide_in_urls, is_credential
from stepkeep._values.scalars import FORMS, NAMES

CAUSE_OF = ".cause_of"
MEMBER_OF = ".member_of"

_MAX_LINKS = 16
_MAX_TYPES = 32
_MAX_FIELDS = 16 << 10
# The sidecar allows 64 KiB, which includes what frames each link.
_MAX_CHAIN = 63 << 10
# A shorter secret would match ordinary words in a message.
_MIN_SECRET = 4
_AUTHORIZATION = re.compile(r"\b(Bearer|Basic) (?=[\w.~+/-]*[\d_=-])[\w.~+/=-]{8,}", re.ASCII)
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class OriginalTraceback(Exception):
    """Shows where an error was first raised. It holds only text, because a replay would not have the exception."""


def earlier(error: BaseException) -> BaseException | None:
    """Returns the error that a traceback would show before this one."""
    if error.__cause__ is not None or error.__suppress_context__:
        return error.__cause__
    return error.__context__


def message_of(error: BaseException) -> str:
    try:
        return hide_in_urls(str(error)) or type(error).__name__
    except Exception:  # a broken __str__ must not cost the step its outcome
        return type(error).__name__


class Chain:
    """An error and its causes, up to but not including `ignored`."""

    def __init__(self, error: BaseException, ignored: BaseException | None) -> None:
        self._errors = [(link, place, _attributes(link)) for link, place in _walk(error, ignored)]
        named = [(name, value) for _, _, attributes in self._errors for name, value in attributes.items()]
        # A field such as `key` is hidden too. But its value is usually a lookup key, so it is not hidden in other text.
        sure = [(name, value) for name, value in named if SECRET.search(name) or not name.lower().endswith("key")]
        secrets = {value for name, value in sure if isinstance(value, str) and is_credential(name, value)}
        self._secrets = sorted((text for text in secrets if len(text) >= _MIN_SECRET), key=len, reverse=True)

    def hide(self, text: str) -> str:
        """Hides credentials in a text, including any that one of the errors has in a field."""
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return _AUTHORIZATION.sub(rf"\1 {MASK}", hide_in_urls(text))

    def leave_out(self, name: str) -> None:
        """Drops a field of the first error."""
        self._errors[0][2].pop(name, None)

    def links(self) -> list[pb.ErrorLink]:
        links: list[pb.ErrorLink] = []
        size = 0
        for error, place, attributes in self._errors:
            link = self._link(error, place, attributes)
            size += link.ByteSize()
            if size > _MAX_CHAIN:
                break
            links.append(link)
        return links

    def _link(self, error: BaseException, place: dict[str, int], attributes: dict[str, Any]) -> pb.ErrorLink:
        if isinstance(error, StepError) and error._link is not None:
            types = list(error._link.types)
            message = error._link.message
            fields = {key: value for key, value in fields_of(error._link).items() if not key.startswith(".")}
        else:
            classes = [cls for cls in type(error).__mro__ if issubclass(cls, Exception)]
            types = [limit.printable(name_of(cls)) for cls in classes[:_MAX_TYPES]]
            message = limit.clip(self.hide(message_of(error)), limit.NOTE)
            fields = self._fields(error, attributes)
        fields |= place
        return pb.ErrorLink(types=types, message=message, fields_json=_dumps(fields) if fields else "")

    def _fields(self, error: BaseException, attributes: dict[str, Any]) -> dict[str, Any]:
        hidden = {name: value for name, value in attributes.items() if is_credential(name, value)}
        args = () if isinstance(error, StepError) else vars(BaseException)["args"].__get__(error)
        named = attributes | {f"args.{i}": arg if _is_scalar(arg) else None for i, arg in enumerate(args)}
        fields: dict[str, Any] = {}
        size = 0
        for name, value in named.items():
            is_arg = name.startswith("args.")
            if name in hidden or (is_arg and any(value is secret for secret in hidden.values())):
                value = MASK
            entries = self._entries(name, value)
            needed = len(limit.utf8(_dumps(entries)))
            if size + needed <= _MAX_FIELDS:
                fields |= entries
                size += needed
        return fields

    def _entries(self, name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, enum.Enum):
            return self._entries(name, value.value) | {f"{name}.type": name_of(type(value))}
        if isinstance(value, str):
            return {name: limit.clip(self.hide(str.__str__(value)), limit.NOTE)}
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return {name: value}
        form = NAMES[float if isinstance(value, float) else type(value)][0]
        return self._entries(name, FORMS[form].write(value)) | {f"{name}.type": form}


def fields_of(link: pb.ErrorLink) -> dict[str, Any]:
    try:
        fields = json.loads(link.fields_json or "{}")
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _walk(error: BaseException, ignored: BaseException | None) -> list[tuple[BaseException, dict[str, int]]]:
    """Returns the errors to record, nearest first, each with the keys that say where it belongs."""
    found: list[tuple[BaseException, dict[str, int]]] = [(error, {})]
    for index, (link, _) in enumerate(found):
        room = _MAX_LINKS - len(found)
        if isinstance(link, BaseExceptionGroup):
            found += [(member, {MEMBER_OF: index}) for member in _members(link, room)]
        cause = earlier(link)
        if not isinstance(cause, Exception) or isinstance(cause, OriginalTraceback) or cause is ignored:
            continue
        if len(found) < _MAX_LINKS and all(cause is not other for other, _ in found):
            found.append((cause, {} if index == len(found) - 1 else {CAUSE_OF: index}))
    return found


def _members(group: BaseExceptionGroup[Any], room: int) -> list[BaseException]:
    """Returns the members to record. If not all fit, one of each class goes first, so that the same handlers match."""
    members = [member for member in group.exceptions if isinstance(member, Exception)]
    firsts = set({name_of(type(member)): i for i, member in reversed(list(enumerate(members)))}.values())
    kept = sorted(range(len(members)), key=lambda i: i not in firsts)[:room]
    return [members[i] for i in sorted(kept)]


def _attribute_names(error: BaseException) -> Iterator[str]:
    yield from ("code", "message", "details")  # a StepError's own would hide those of the class
    yield from vars(error)
    for cls in type(error).__mro__:
        for name, member in vars(cls).items():
            if inspect.isdatadescriptor(member) or isinstance(member, functools.cached_property):
                yield name


def _attributes(error: BaseException) -> dict[str, Any]:
    """Returns an error's scalar attributes, slots and properties. A property may read what is not kept."""
    if isinstance(error, StepError) and error._link is not None:
        return {}
    skipped = {"args", "step_id", "_recorded", *(("message", "details") if isinstance(error, StepError) else ())}
    found: dict[str, Any] = {}
    for name in _attribute_names(error):
        if isinstance(name, str) and name.isidentifier() and not name.startswith("__") and name not in skipped:
            skipped.add(name)
            with contextlib.suppress(Exception):  # a property can raise anything
                value = getattr(error, name)
                if _is_scalar(value):
                    found[name] = value
                elif name == "response" and _is_scalar(value.status_code):
                    found.setdefault("status_code", value.status_code)  # the status is what handlers usually check
    return found


def _is_scalar(value: Any) -> bool:
    """Returns whether a value is a scalar. It uses `type`, because a proxy may raise when asked for `__class__`."""
    cls = type(value)
    if issubclass(cls, enum.Enum):
        return _is_scalar(value.value)
    if issubclass(cls, int):
        return int.bit_length(value) <= 256
    return value is None or issubclass(cls, (str, float)) or (cls in NAMES and cls not in (bytes, bytearray))
