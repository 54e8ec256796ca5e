"""Inputs and results in their recorded form, and the way back to Python types."""

import base64
import collections.abc
import contextlib
import enum
import functools
import inspect
import json
import math
import re
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, NamedTuple, TypeVar, Union

import pydantic

from stepkeep import _limit as limit
from stepkeep._errors import Invalid
from stepkeep._values import hints
from stepkeep._values.annotation import kind_of
from stepkeep._values.canonical import canonical
from stepkeep._values.classes import SECRETS, unrecordable_part
from stepkeep._values.describe import Lost, Writer, is_json, outline, same
from stepkeep._values.rebuild import Misfit, Reader
from stepkeep._values.schema import inlined

T = TypeVar("T")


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
# The pattern starts with a digit and only then looks behind it, which lets the search skip other text quickly.
_LONG_INTEGER = re.compile(rb"[0-9](?<![0-9.][0-9])[0-9]{15,}(?![0-9.eE])")
_SEQUENCES = (list, tuple, set, frozenset)
_WON = re.compile(rb'\{"winner":(\d+),"result":(.*)\}', re.DOTALL)
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Codec:
    """Records the values of one type. With Any, what comes back is plain JSON or bytes."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        # The type is wrapped in a list, because pydantic applies a config to a dataclass only inside another type.
        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(list[kind], config=_CONFIG)
        self._adapter.rebuild(raise_errors=True)
        self._kind = kind_of(kind)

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
        try:
            source = dump(mode="python", serialize_as_any=True)
        except TypeError:  # a set of dataclasses would be a set of dicts
            if ordered or self.kind is Any:
                raise
            return dump(mode="json", serialize_as_any=True)[0]  # the hints make up for anything that this changes
        try:
            try:
                return _faithful(dump(mode="json"), source, ordered)[0]
            except _Narrowed:  # the record must be whole, even if the declared type then does not fit it
                return _faithful(dump(mode="json", serialize_as_any=True), source, ordered)[0]
        except ValueError as error:
            if isinstance(error, UnicodeEncodeError) or "utf-8" not in str(error):
                raise
        # A model writes its bytes as text. If some are not UTF-8, they all become base64, as they do outside a model.
        return _faithful(ANY._adapter.dump_python(source, mode="json"), source, ordered)[0]

    def encode(self, value: Any) -> Value:
        raw = isinstance(value, (bytes, bytearray, memoryview))
        plain = None if raw else self.plain_document(value)
        data = bytes(value) if raw else plain or self.document(value)
        if len(data) > limit.VALUE:
            raise TooLarge(f"is {len(data)} bytes, over the limit of {limit.VALUE}")
        return Value(data, not raw, b"" if raw or plain else self._hints(value, data))

    def plain_document(self, value: Any) -> bytes | None:
        """Returns the JSON of a value that needs neither pydantic nor hints, as most do."""
        try:
            if self._kind.simple and is_json(value) and self._kind.accepts(value):
                return _dumps(value).encode()
        except (ValueError, RecursionError):  # NaN, half a surrogate pair or a cycle
            return None
        return None

    def salvage(self, value: Any, why: Unfit) -> Value:
        """Records what it can of a value that `encode` has refused, with null for the rest.

        The record decodes only if its hints make up for all that is missing.
        """
        gap = limit.clip(f"the result is recorded only in part (resolve --done can complete it): it {why}", limit.NOTE)
        if not isinstance(why, TooLarge):
            with contextlib.suppress(Exception):  # such as RecursionError
                data = limit.utf8(_dumps(outline(value)))
                if len(data) <= limit.VALUE:
                    return Value(data, True, self._hints(value, data, gap))
        return Value(NULL.data, True, hints.pack(hints.lost(gap).partial(gap), NULL.data))

    def _hints(self, value: Any, data: bytes, gap: str = "") -> bytes:
        """Returns the hints for a value, and never raises. If the value cannot be rebuilt, the hints say why."""
        if self.kind is None:
            return b""
        try:
            found = self._describe(value, json.loads(data))
        except Lost as lost:
            found = hints.lost(limit.clip(str(lost), limit.NOTE))
        except Exception as error:  # such as RecursionError, or one from an __eq__ of the user's
            found = hints.lost(f"it cannot be rebuilt: {type(error).__name__}")
        needless = self._kind.simple if found.root == hints.PLAIN else found.shapes == [("validate",)]
        if needless and not gap:
            return b""
        packed = hints.pack(found.partial(gap), data)
        if len(packed) <= hints.LIMIT:
            return packed
        with contextlib.suppress(Exception):
            if not gap and (self.kind is Any or same(value, self.decode(Value(data, True)))):
                return b""
        too_much = f"what its JSON leaves out takes {len(packed)} bytes, over the limit of {hints.LIMIT}"
        return hints.pack(hints.lost(too_much).partial(gap), data)

    def _describe(self, value: Any, tree: Any) -> hints.Hints:
        writer = Writer(self._kind, _validate, typed=self.kind is not Any)
        found = writer.write(value, tree)
        if writer.unusual and not writer.converted:
            try:
                again = Reader(found, self._kind, _validate).read(tree)
            except Misfit:  # `decode` will say so too, until the annotation is put right
                return found
            if not same(value, again):
                raise Lost(f"is a {type(value).__name__} that would not come back as it is")
        return found

    def decode(self, value: Value, *, foreign: bool = False, lenient: bool = False) -> Any:
        """Rebuilds a value. Raises Unfit if the type would lose part of it, unless it is `foreign` (written by others).

        If it is `lenient`, an instance of a class that the annotation does not name is plain JSON where that says Any.
        """
        if self.kind is None:
            return None
        try:
            if not value.json:
                return self._adapter.validate_python([value.data], strict=True)[0]
            found = hints.unpack(value.hints, value.data) if value.hints else None
            if self.kind is Any:
                if found is not None and found.gap():
                    raise Misfit(found.gap())
                return json.loads(value.data)
            if found is None:
                if self.kind is bytes:
                    raise ValueError("it is JSON")
                return self.validate(value.data, foreign)
            validate = functools.partial(_validate, foreign=foreign)
            return Reader(found, self._kind, validate, foreign=foreign, lenient=lenient).read(json.loads(value.data))
        except pydantic.ValidationError as error:
            raise Unfit(f"it does not fit {self}: {_misfit(error)}") from None
        except Misfit as misfit:
            raise Unfit(f"it does not fit {self}: {misfit}") from None
        except Exception as error:
            raise Unfit(f"it does not fit {self}: {error}") from error

    def validate(self, document: bytes, foreign: bool) -> Any:
        """Builds a value with pydantic, from JSON that has no hints."""
        decoded = self._decode_json(document, foreign)
        if not self._kind.simple:  # a simple kind has no float that an integer could become
            self._check_digits(document, decoded)
        return decoded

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

    @functools.cached_property
    def unrecordable(self) -> str:
        """Names a part of the type that has no JSON form, if it has one."""
        return unrecordable_part(self._kind)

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


def _validate(kind: Any, tree: Any, foreign: bool = False) -> Any:
    """Builds one part of a value with pydantic."""
    try:
        return codec("a part of it", kind).validate(limit.utf8(_dumps(tree)), foreign)
    except pydantic.ValidationError as error:
        raise _misfit(error) from None


def _misfit(error: pydantic.ValidationError) -> Misfit:
    first = error.errors()[0]  # its full text would quote the user's data
    return Misfit(first["msg"], *first["loc"][1:])


class _Narrowed(ValueError):
    pass


def _faithful(tree: Any, source: Any, ordered: bool) -> Any:
    """Checks a JSON tree against the Python one, to catch what pydantic would silently change."""
    if source is None or isinstance(source, str) or (type(source) is int and type(tree) is int):
        return tree
    if isinstance(source, dict) and isinstance(tree, dict):
        if len(tree) < len(source):
            raise _Narrowed("two of its keys are the same in JSON")
        if len(tree) == len(source):
            pairs = zip(tree.items(), source.values(), strict=True)
            return {key: _faithful(part, origin, ordered) for (key, part), origin in pairs}
    elif isinstance(source, _SEQUENCES) and isinstance(tree, list) and len(tree) == len(source):
        if ordered and isinstance(source, set | frozenset):
            raise ValueError("a set has another order in each process; use a sorted list")
        return [_faithful(part, origin, ordered) for part, origin in zip(tree, source, strict=True)]
    elif isinstance(source, float) and not math.isfinite(source) and not isinstance(tree, str):
        raise ValueError(f"JSON has no {source}")
    elif isinstance(source, int) and isinstance(tree, float) and tree != source:
        raise _Narrowed(f"{source} would be rounded")
    elif isinstance(source, (bytes, bytearray)) and tree == base64.urlsafe_b64encode(source).decode():
        return base64.b64encode(source).decode()  # the alphabet of the other SDKs
    elif isinstance(source, SECRETS) and tree == str(source):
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
    """Returns the codec of a type. It raises Invalid for a type that cannot be recorded, before any body has run."""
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
    results = codec(what, annotation(what, fn) if kind is ABSENT else kind)
    if results.unrecordable:
        raise Invalid(f"{what} has the type {results}, which cannot be recorded as JSON: {results.unrecordable}")
    return results


@dataclass
class Won(Generic[T]):
    """The result of a race."""

    winner: int
    result: T


class _WonCodec(Codec):
    """Records a race's result with the hints of its winner's own type."""

    def __init__(self, branches: Sequence[Codec]) -> None:
        kinds = [branch.kind for branch in branches]
        either: Any = Any if Any in kinds else Union[tuple(kinds)]  # noqa: UP007
        super().__init__(Won[either])
        self._branches = branches

    def _hints(self, value: Any, data: bytes, gap: str = "") -> bytes:
        _, result = self._parts(data)
        found = self._branches[value.winner]._hints(value.result, result, gap)
        return found or hints.pack(hints.Hints([], hints.PLAIN, True), result)

    def decode(self, value: Value, *, foreign: bool = False, lenient: bool = False) -> Any:
        if value.hints:
            winner, result = self._parts(value.data)
            if hints.unpack(value.hints, result) is not None:
                return Won(winner, self._branches[winner].decode(Value(result, True, value.hints)))
        return super().decode(value._replace(hints=b""), foreign=foreign, lenient=lenient)

    def _parts(self, document: bytes) -> tuple[int, bytes]:
        """Returns the winner and the JSON of its result, which is empty if the document is not one of this codec's."""
        found = _WON.fullmatch(document)
        return (int(found[1]), found[2]) if found else (0, b"")


def won_codec(what: str, branches: Sequence[Callable[[], Any]], kind: Any) -> Codec:
    """Returns the codec of a race's Won."""
    return _cached_won_codec(tuple(result_codec(what, branch, kind) for branch in branches))


_cached_won_codec = functools.lru_cache(maxsize=256)(_WonCodec)


def encode(what: str, value: Any, by: Codec = ANY) -> Value:
    """Encodes an argument. Unlike a result, an argument that cannot be encoded is simply refused."""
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
    if ANY.plain_document(value) is not None:
        with contextlib.suppress(RecursionError):  # `document` refuses what is nested so deeply
            return canonical(value).encode()
    return canonical(json.loads(document(what, value, ordered=True))).encode()
