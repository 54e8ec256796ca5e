"""Inputs and results in their recorded form, and the way back to Python types."""

import base64
import collections.abc
import contextlib
import enum
import functools
import hashlib
import inspect
import json
import math
import re
import typing
from collections.abc import Callable
from typing import Any, Final, NamedTuple

import pydantic

from stepkeep import _limit as limit
from stepkeep._canonical import canonical
from stepkeep._errors import Invalid
from stepkeep._schema import inlined


class Absent(enum.Enum):
    """Marks an argument that was left out, where None is a value."""

    ABSENT = enum.auto()


ABSENT: Final = Absent.ABSENT


class Value(NamedTuple):
    """One JSON document, or raw bytes."""

    data: bytes
    json: bool
    # What JSON loses of the value, such as its concrete classes.
    hints: bytes = b""


NULL = Value(b"null", True)


class Unfit(Exception):
    """A value cannot be recorded, or a record is not of the type that was asked for."""

    code = "unencodable"


class TooLarge(Unfit):
    code = "too_large"


_CONFIG = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16,}(?![\d.eE])")
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Codec:
    """Records the values of one type. With Any, what comes back is plain JSON or bytes."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        # Only inside another type does a dataclass take on the configuration.
        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(list[kind], config=_CONFIG)
        self._adapter.rebuild(raise_errors=True)

    def document(self, value: Any, *, ordered: bool = False) -> bytes:
        """Returns JSON. If it must be `ordered`, it is the same in every process."""
        try:
            try:
                tree = self._tree(value, ordered)
            except UnicodeEncodeError:
                tree = self._tree(_with_valid_keys(value), ordered)
            return limit.utf8(_dumps(tree))
        except Exception as error:  # a serializer of the user's can raise anything
            raise Unfit(f"cannot be encoded: {error}") from error

    def _tree(self, value: Any, ordered: bool) -> Any:
        dump = functools.partial(self._adapter.dump_python, [value], by_alias=True, round_trip=True, warnings=False)
        source = dump(mode="python", serialize_as_any=True)
        try:
            return _faithful(dump(mode="json"), source, ordered)[0]
        except _Narrowed:  # the record must be whole, even if the declared type then does not fit it
            return _faithful(dump(mode="json", serialize_as_any=True), source, ordered)[0]

    def encode(self, value: Any) -> Value:
        raw = isinstance(value, bytes | bytearray | memoryview)
        encoded = Value(bytes(value) if raw else self.document(value), not raw)
        if len(encoded.data) > limit.VALUE:
            raise TooLarge(f"is {len(encoded.data)} bytes, over the limit of {limit.VALUE}")
        return encoded

    def decode(self, value: Value, *, foreign: bool = False) -> Any:
        """Refuses a type that would lose a part of the value, unless that is `foreign`: written by others."""
        if self.kind is None:
            return None
        try:
            if not value.json:
                return self._adapter.validate_python([value.data], strict=True)[0]
            if self.kind is Any:
                return json.loads(value.data)
            if self.kind is bytes:
                raise ValueError("it is JSON")
            decoded = self._decode_json(value.data, foreign)
            self._check_digits(value.data, decoded)
            return decoded
        except pydantic.ValidationError as error:
            first = error.errors()[0]  # its full text would quote the user's data
            place = ".".join(map(str, first["loc"][1:]))
            raise Unfit(f"it does not fit {self}: {place}{': ' if place else ''}{first['msg']}") from None
        except Exception as error:
            raise Unfit(f"it does not fit {self}: {error}") from error

    def _decode_json(self, document: bytes, foreign: bool) -> Any:
        validate = functools.partial(self._adapter.validate_json, b"[%b]" % document, by_alias=True, by_name=True)
        try:
            return validate(strict=True, extra=None if foreign else "forbid")[0]
        except pydantic.ValidationError:
            # Nothing is lost if it encodes as it was, as 3.0 does for an int.
            with contextlib.suppress(pydantic.ValidationError):
                lenient = validate()[0]
                if _keeps(json.loads(self.document(lenient)), json.loads(document), foreign):
                    return lenient
            raise

    def _check_digits(self, document: bytes, decoded: Any) -> None:
        """Even in its strict mode, pydantic rounds an integer to make a float of it."""
        inexact = {digits for digits in _LONG_INTEGER.findall(document) if f"{float(digits):.0f}".encode() != digits}
        again = self.document(decoded) if inexact else b""
        for digits in inexact:
            if digits not in again and repr(float(digits)).encode() in again:
                raise ValueError(f"{digits.decode()} would be rounded")

    def schema(self) -> str:
        """Returns a JSON Schema for what a person may enter, or nothing if there is none that fits."""
        if self.kind in (Any, None, bytes):
            return ""
        try:
            outer = self._adapter.json_schema()
        except pydantic.PydanticUserError:
            return ""
        text = _dumps(inlined(outer["items"], outer.get("$defs", {})))
        return text if len(limit.utf8(text)) <= limit.SCHEMA else ""

    def __str__(self) -> str:
        return self.kind.__name__ if isinstance(self.kind, type) else str(self.kind)


class _Narrowed(ValueError):
    pass


def _faithful(tree: Any, source: Any, ordered: bool) -> Any:
    """Checks a JSON tree against the Python one, for what pydantic would change in silence."""
    if isinstance(source, str | None):
        return tree
    if isinstance(source, dict) and isinstance(tree, dict):
        if len(tree) < len(source):
            raise _Narrowed("two of its keys are the same in JSON")
        if len(tree) == len(source):
            pairs = zip(tree.items(), source.values(), strict=True)
            return {key: _faithful(part, origin, ordered) for (key, part), origin in pairs}
    elif isinstance(source, list | tuple | set | frozenset) and isinstance(tree, list) and len(tree) == len(source):
        if ordered and isinstance(source, set | frozenset):
            raise ValueError("a set has another order in each process; use a sorted list")
        return [_faithful(part, origin, ordered) for part, origin in zip(tree, source, strict=True)]
    elif isinstance(source, float) and not math.isfinite(source) and not isinstance(tree, str):
        raise ValueError(f"JSON has no {source}")
    elif isinstance(source, int) and isinstance(tree, float) and tree != source:
        raise _Narrowed(f"{source} would be rounded")
    elif isinstance(source, bytes | bytearray) and tree == base64.urlsafe_b64encode(source).decode():
        return base64.b64encode(source).decode()  # the alphabet of the other SDKs
    elif isinstance(source, _SECRETS) and tree == str(source):
        raise ValueError("a secret would be recorded as asterisks")
    return tree


def _with_valid_keys(value: Any) -> Any:
    if isinstance(value, dict):
        valid = {limit.utf8(k).decode() if isinstance(k, str) else k: _with_valid_keys(v) for k, v in value.items()}
        return valid if len(valid) == len(value) else value
    return [_with_valid_keys(part) for part in value] if isinstance(value, list) else value


def _keeps(again: Any, recorded: Any, foreign: bool) -> bool:
    if isinstance(again, dict) and isinstance(recorded, dict):
        return all(_keeps(again[key], part, foreign) if key in again else foreign for key, part in recorded.items())
    if isinstance(again, list) and isinstance(recorded, list):
        return len(again) == len(recorded) and all(_keeps(a, r, foreign) for a, r in zip(again, recorded, strict=True))
    return isinstance(again, bool) == isinstance(recorded, bool) and again == recorded


_cached_codec = functools.lru_cache(maxsize=1024)(Codec)
ANY = Codec(Any)


def codec(what: str, kind: Any) -> Codec:
    """Refuses a type that cannot be recorded, before any body has run."""
    if kind is ABSENT or kind is Any or kind is object:
        return ANY
    try:
        try:
            return _cached_codec(None if kind is type(None) else kind)
        except TypeError:  # an annotation need not be hashable
            return Codec(kind)
    except (pydantic.PydanticUserError, NameError) as error:
        why = str(error).split(". Set ")[0].splitlines()[0]
        raise Invalid(f"{what} has the type {kind}, which cannot be recorded as JSON: {why}") from None


def annotation(what: str, fn: Callable[..., Any], parameter: int | None = None) -> Any:
    """Returns the type of fn's result, or of one of its parameters."""
    if isinstance(fn, type):
        return fn if parameter is None else Any
    try:
        signature = inspect.signature(fn)
    except ValueError:  # some builtins have none
        return Any
    if parameter is None:
        written = signature.return_annotation
    else:
        parameters = list(signature.parameters.values())
        written = parameters[parameter].annotation if parameter < len(parameters) else signature.empty
    if written is signature.empty:
        return Any
    while isinstance(fn, functools.partial):
        fn = fn.func
    source = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)

    def holder() -> None: ...

    holder.__annotations__ = {"it": written}  # the other annotations need not resolve
    try:
        kind = typing.get_type_hints(holder, getattr(source, "__globals__", {}), include_extras=True)["it"]
    except NameError as error:
        raise Invalid(f"the type of {what} cannot be found: {error}; pass the type itself") from None
    if typing.get_origin(kind) in (collections.abc.Awaitable, collections.abc.Coroutine):
        return typing.get_args(kind)[-1]
    return Any if kind in (typing.NoReturn, typing.Never) else kind


def result_codec(what: str, fn: Callable[..., Any], kind: Any) -> Codec:
    if not callable(fn):
        raise Invalid(f"{what} needs a function, not {type(fn).__name__}; pass the function without calling it")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise Invalid(f"the function of {what} is a generator, which cannot be recorded; return a list")
    what = f"the result of {what}"
    return codec(what, annotation(what, fn) if kind is ABSENT else kind)


def encode(what: str, value: Any, by: Codec = ANY) -> Value:
    """Encodes an argument, which unlike a result can still be refused."""
    try:
        return by.encode(value)
    except Unfit as error:
        raise Invalid(f"{what} {error}") from error


def document(what: str, value: Any, *, ordered: bool = False) -> bytes:
    try:
        return ANY.document(value, ordered=ordered)
    except Unfit as error:
        raise Invalid(f"{what} {error}") from error


def canonical_json(what: str, value: Any) -> bytes:
    return canonical(json.loads(document(what, value, ordered=True))).encode()


def input_hash(what: str, value: Any) -> bytes:
    return b"" if value is ABSENT else hashlib.sha256(canonical_json(what, value)).digest()
