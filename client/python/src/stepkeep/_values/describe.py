"""Works out the hints for a value, by comparing it with the JSON that is recorded for it."""

import collections
import collections.abc
import contextlib
import enum
import functools
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

from stepkeep._values import hints
from stepkeep._values.annotation import ANYTHING, JSON_SCALARS, Kind, origin_of
from stepkeep._values.classes import SECRETS, Layout, Reach, declared_layouts, is_record, layout_of, name_of
from stepkeep._values.credential import SECRET, is_credential
from stepkeep._values.rebuild import BASES, Validate, derive, fresh_private
from stepkeep._values.scalars import FORMS, NAMES, details, same_scalar

_ARRAYS = set(hints.ARRAYS.values())
_LISTED: Any = (*_ARRAYS, range, collections.abc.MappingView)
_MAPPINGS = set(hints.MAPPINGS.values())
_TEXT = frozenset({str})
_SHAPED = {tuple, *_MAPPINGS}
_FACTORY_NAMES = {factory: name for name, factory in hints.FACTORIES.items()}
# Stands for the JSON of a part that the document lacks.
_MISSING: Any = object()


class Lost(Exception):
    """A part of a value cannot be rebuilt."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why
        self.place: list[object] = []

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place)) or 'it'} {self.why}"


class _Differs(Exception):
    """The JSON does not represent the value, so the hints must carry their own copy."""


def is_json(value: Any) -> bool:
    """Returns whether a value is made only of the classes that json.loads gives."""
    cls = type(value)
    if cls is dict:
        if not _TEXT.issuperset(map(type, value)):
            return False
        value = value.values()
    elif cls is not list:
        return cls in JSON_SCALARS
    return JSON_SCALARS.issuperset(map(type, value)) or all(map(is_json, value))


def is_plain(value: Any, node: Any) -> bool:
    """Returns whether a value is exactly what json.loads gave."""
    cls = type(value)
    if cls is not type(node):
        return False
    if cls is list:
        if len(value) != len(node):
            return False
        types = list(map(type, value))
        flat = JSON_SCALARS.issuperset(types) and types == list(map(type, node))
        return bool(value == node) if flat else all(map(is_plain, value, node))
    if cls is dict:
        same_keys = len(value) == len(node) and all(map(is_plain, value, node))
        return same_keys and all(map(is_plain, value.values(), node.values()))
    return bool(value == node)


def outline(value: Any, enclosing: frozenset[int] = frozenset()) -> Any:
    """Returns a JSON tree for any value, with null for what has no JSON form."""
    cls = type(value)
    if cls in JSON_SCALARS:
        return None if cls is float and not math.isfinite(value) else value
    if cls in NAMES:
        return FORMS[NAMES[cls][0]].write(value)
    if id(value) in enclosing:
        return None
    enclosing |= {id(value)}
    if isinstance(value, enum.Enum):
        return outline(value.value, enclosing)
    if is_record(cls) and not isinstance(value, tuple):
        layout = layout_of(cls)
        state = layout.state(value)
        parts = {field.key: state[name] for name, field in layout.fields.items() if name in state and field.shown}
        return outline(parts[None] if None in parts else parts | _extras(value, layout), enclosing)
    if isinstance(value, _LISTED):
        return [outline(item, enclosing) for item in value]
    if isinstance(value, collections.abc.Mapping):
        tree: dict[str, Any] = {}
        for key, part in value.items():
            text = written if isinstance(written := outline(key, enclosing), str) else json.dumps(written)
            tree[f"{text}#{len(tree)}" if text in tree else text] = outline(part, enclosing)
        return tree
    base = next((base for base in BASES if isinstance(value, base)), None)
    if base is not None:
        return outline(_as_base(value, base), enclosing)
    # An operator needs to see which effect it was. An object's other attributes may be whole clients.
    attributes = getattr(value, "__dict__", {}).items()
    public = {name: part for name, part in attributes if name[:1] != "_" and not is_credential(name, part)}
    return {name: outline(part) for name, part in public.items() if type(part) in (*JSON_SCALARS, *NAMES)} or None


def _extras(value: Any, layout: Layout) -> dict[str, Any]:
    return (value.__pydantic_extra__ or {}) if layout.model else {}


def _as_base(value: Any, base: Any) -> Any:
    """Returns an instance of a subclass as one of the built-in class."""
    if base is str:
        return str.__str__(value)
    if base is collections.defaultdict:
        return base(value.default_factory, value)
    if base is collections.deque:
        return base(value, value.maxlen)
    if hasattr(base, "isoformat"):
        return FORMS[base.__name__].read(base.isoformat(value), *details(value))
    return base(value)


def same(one: Any, other: Any, enclosing: frozenset[int] = frozenset()) -> bool:
    """Returns whether two values are equal, and of the same types all the way down.

    Objects that can only be told apart by identity, such as locks, count as equal if they are of one class.
    """
    cls: Any = type(one)
    if origin_of(cls) is not origin_of(type(other)):
        return False
    if cls in JSON_SCALARS or cls in NAMES:
        return same_scalar(one, other)
    if one is other or id(one) in enclosing:
        return True
    enclosing |= {id(one)}
    if is_record(cls):
        layout = layout_of(cls)
        if layout.model and one.model_fields_set != other.model_fields_set:
            return False
        same_extras = same(_extras(one, layout), _extras(other, layout), enclosing)
        return same_extras and same(layout.state(one), layout.state(other), enclosing)
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key], enclosing) for key in one)
    if isinstance(one, list | tuple | collections.deque):
        return len(one) == len(other) and all(map(same, one, other, itertools.repeat(enclosing)))
    if cls.__eq__ is object.__eq__ and not isinstance(one, enum.Enum):
        return same(getattr(one, "__dict__", None), getattr(other, "__dict__", None), enclosing)
    return (one == other) is True


class Writer:
    """Describes one value. Each shape is checked against the JSON as it is chosen."""

    def __init__(self, kind: Kind, validate: Validate, *, typed: bool) -> None:
        self._kind = kind
        self._validate = validate
        self._typed = typed
        self._reach = Reach(kind)
        self._numbers: dict[hints.Shape, int] = {}
        self._classes: dict[tuple[type, Kind, bool], tuple[Layout, str, str]] = {}
        # The instances that enclose the part at hand, and whether that is in an attribute which is no field.
        self._enclosing: set[int] = set()
        self._hidden = False
        # True if the value has parts that its annotation does not name. The hints are then tested by reading them back.
        self.unusual = False
        # True if a part is meant to come back converted, as a dict does that is annotated as a model.
        self.converted = not typed

    def write(self, value: Any, tree: Any) -> hints.Hints:
        root = self._describe(value, tree, self._kind)
        return hints.Hints(list(self._numbers), root, self._typed)

    def _number(self, *shape: Any) -> int:
        return self._numbers.setdefault(shape, len(self._numbers) + 1)

    def _part(self, place: object, value: Any, node: Any, kind: Kind) -> int:
        cls = type(value)
        if cls is type(node) and cls in kind.scalars and value == node:
            return hints.PLAIN
        try:
            return self._describe(value, node, kind)
        except Lost as lost:
            lost.place.insert(0, place)
            raise

    def _describe(self, value: Any, node: Any, kind: Kind) -> int:
        plain = type(value) is type(node) and is_plain(value, node)
        if plain and kind.accepts(node):
            return hints.PLAIN
        if not kind.allows(value) or (type(value) in _SHAPED and not _has_shape(value, kind)):
            if self._enclosing or _is_subtype(value, kind):  # an instance keeps whatever it was given
                return self._number("any", self._describe(value, node, kind.widened))
            self.converted = True
            if plain or type(value) not in _ARRAYS or kind.array(type(value), len(value)) is None:
                return self._number("validate")
        try:
            return self._shape(value, node, kind)
        except _Differs:
            self.unusual = True
        own = value if type(value) is float else outline(value, frozenset(self._enclosing))
        try:
            number = hints.PLAIN if type(value) in JSON_SCALARS else self._shape(value, own, kind)
        except _Differs:
            raise Lost(f"is a {type(value).__name__} that has no JSON form") from None
        return self._number("own", json.dumps(own, separators=(",", ":")), number)

    def _shape(self, value: Any, node: Any, kind: Kind) -> int:
        cls = type(value)
        if cls in NAMES:
            return self._text(value, node)
        if cls in JSON_SCALARS:
            raise _Differs
        if cls in _ARRAYS:
            return self._array(value, node, kind)
        if cls in _MAPPINGS:
            return self._mapping(value, node, kind)
        if id(value) in self._enclosing:
            raise Lost("contains itself")
        try:
            layout, name, role = self._classes[cls, kind, bool(self._enclosing)]
        except KeyError:
            layout, name, role = self._classes[cls, kind, bool(self._enclosing)] = self._class(cls, kind)
        if layout.record:
            return self._record(value, node, kind, layout, name, role)
        base = next((base for base in BASES if isinstance(value, base)), None)
        if base is not None and role == hints.STRAY and not self._reach.find(name, kind):
            return self._as_equal(_as_base(value, base), node, kind)
        if isinstance(value, enum.Enum):
            self._check_hidden(name, kind)
            return self._number("enum", name, role, self._inside(value, value.value, node, ANYTHING))
        if base is not None:
            return self._derived(value, _as_base(value, base), node, kind, layout, name, role)
        what = "a secret" if isinstance(value, SECRETS) else f"a {cls.__name__}"
        return self._validated(value, node, kind, name, role, Lost(f"is {what}, which cannot be rebuilt from JSON"))

    def _class(self, cls: type, kind: Kind) -> tuple[Layout, str, str]:
        """Returns the layout of a class, its name, and its role in a place of this kind."""
        layout, name, role, expected = _place(cls, kind)
        if not (self._typed or self._enclosing):
            return layout, name, hints.SENT
        if not expected:
            self.unusual = True
            self._reach.find(name, kind)  # as the reader will, which brings this class's fields in reach
        return layout, name, role

    def _check_hidden(self, name: str, kind: Kind) -> None:
        """Raises Lost for a non-field attribute whose class no annotation names.

        Its owner may be able to recreate it.
        """
        if self._hidden and self._typed and not self._reach.find(name, kind):
            raise Lost(f"is a {name.rpartition(':')[2]}, which no annotation names")

    def _text(self, value: Any, node: Any) -> int:
        if type(node) is str:
            more = details(value)
            for name in NAMES[type(value)]:
                try:
                    if same_scalar(value, FORMS[name].read(node, *more)):
                        return self._number(name, *more)
                except (ValueError, ArithmeticError, LookupError):
                    continue
        raise _Differs

    def _array(self, value: Any, node: Any, kind: Kind) -> int:
        if type(node) is not list or len(node) != len(value):
            raise _Differs
        _, kinds = kind.array(type(value), len(value)) or (list, [])
        items = _collapsed(map(self._part, itertools.count(), value, node, kinds))
        more = (value.maxlen,) if isinstance(value, collections.deque) else ()
        return self._number(type(value).__name__, items, *more)

    def _mapping(self, value: Any, node: Any, kind: Kind) -> int:
        if type(node) is not dict or len(node) != len(value):
            raise _Differs
        more: tuple[str, ...] = ()
        if isinstance(value, collections.defaultdict):
            if value.default_factory not in _FACTORY_NAMES:
                return self._as_equal(dict(value), node, kind)
            more = (_FACTORY_NAMES[value.default_factory],)
        kinds = kind.values(type(value), value, spare=kind.anything) or []
        keys = _collapsed(map(self._key, value, node, itertools.repeat(kind.keys(type(value)))))
        values = _collapsed(map(self._part, node, value.values(), node.values(), kinds))
        return self._number(type(value).__name__, keys, values, *more)

    def _key(self, key: Any, text: str, kind: Kind) -> int:
        if type(key) in (int, float, bool) and json.dumps(key) == text:
            parsed = self._number("parsed", hints.PLAIN)
            return self._number("any", parsed) if self._enclosing and not kind.allows(key) else parsed
        if type(key) is str and key == text and not self._enclosing:
            return hints.PLAIN
        return self._part("a key", key, text, kind)

    def _as_equal(self, equal: Any, node: Any, kind: Kind) -> int:
        """Describes a built-in value in place of an instance of a subclass, which it equals."""
        self.converted = True
        return self._describe(equal, node, kind)

    def _inside(self, owner: Any, value: Any, node: Any, kind: Kind) -> int:
        self._enclosing.add(id(owner))
        try:
            return self._describe(value, node, kind)
        finally:
            self._enclosing.discard(id(owner))

    def _derived(self, value: Any, equal: Any, node: Any, kind: Kind, layout: Layout, name: str, role: str) -> int:
        try:
            derive(type(value), equal)
        except TypeError:  # the class is written in C, as numpy's are
            return self._as_equal(equal, node, kind)
        inner = self._inside(value, equal, node, kind.widened)
        self._enclosing.add(id(value))
        try:
            return self._number("derived", name, role, inner, self._attributes(layout, layout.state(value)))
        finally:
            self._enclosing.discard(id(value))

    def _record(self, value: Any, node: Any, kind: Kind, layout: Layout, name: str, role: str) -> int:
        self._check_hidden(name, kind)
        state = layout.state(value)
        self._enclosing.add(id(value))
        try:
            fields = [
                self._entry(field, state.pop(field), node, key, field_kind)
                for field, (field_kind, key, _, _) in layout.fields.items()
                if field in state
            ]
            extra = _extras(value, layout)
            extras = [self._entry(key, part, node, key, layout.extras) for key, part in extra.items()]
            attributes = self._attributes(layout, state) if state else ()
        except Lost as lost:
            return self._validated(value, node, kind, name, role, lost)
        finally:
            self._enclosing.discard(id(value))
        unset: tuple[str, ...] = ()
        all_set = not layout.model or (not extra and layout.fields.keys() <= value.__pydantic_fields_set__)
        if not all_set or len(fields) < len(layout.fields):
            given = {entry[0] for entry in (*fields, *extras)}
            if layout.model:
                given &= value.__pydantic_fields_set__
            unset = tuple(field for field in (*layout.fields, *extra) if field not in given)
        parts = [tuple(fields), tuple(extras), attributes, unset]
        while parts and not parts[-1]:
            parts.pop()
        return self._number("record", name, role, *parts)

    def _entry(self, name: str, value: Any, node: Any, key: str | int | None, kind: Kind) -> tuple[Any, ...]:
        if type(node) is dict and key is not None:
            part = node.get(key, _MISSING)
            cls = type(value)
            if cls is type(part) and key == name and cls in kind.scalars and value == part:
                return name, hints.PLAIN
        elif type(node) is list and type(key) is int and key < len(node):
            part = node[key]
        else:
            part = node if key is None else _MISSING
        if part is _MISSING:
            _check_secret(name, value)
        number = self._part(name, value, part, kind)
        return (name, number) if key == name else (name, number, key)

    def _attributes(self, layout: Layout, state: dict[str, Any]) -> tuple[tuple[str, int], ...]:
        outer = self._hidden
        self._hidden = True
        try:
            return tuple(entry for name, part in state.items() for entry in self._attribute(layout, name, part))
        finally:
            self._hidden = outer

    def _attribute(self, layout: Layout, name: str, value: Any) -> Iterator[tuple[str, int]]:
        """Yields nothing for a private attribute that has no JSON form, if its default will do."""
        try:
            _check_secret(name, value)
            yield name, self._part(name, value, _MISSING, layout.attribute(name).widened)
        except Lost:
            if name not in layout.private or not any(same(value, fresh) for fresh in fresh_private(layout, name)):
                raise

    def _validated(self, value: Any, node: Any, kind: Kind, name: str, role: str, lost: Lost) -> int:
        """Lets pydantic rebuild a value, provided that pydantic turns the JSON into an equal value."""
        self.unusual = True
        if node is _MISSING:
            raise lost
        if self._comes_back(type(value), value, node):
            return self._number("validated", name, role)
        if role == hints.SENT or self._comes_back(kind.annotation, value, node):
            return self._number("validate")
        raise lost

    def _comes_back(self, annotation: Any, value: Any, node: Any) -> bool:
        with contextlib.suppress(Exception):  # a validator of the user's can raise anything
            return same(value, self._validate(annotation, node))
        return False


@functools.lru_cache(maxsize=4096)
def _place(cls: type, kind: Kind) -> tuple[Layout, str, str, bool]:
    """Returns the layout, name and role of a class, and whether the kind names it beyond doubt."""
    rivals = {option.origin for option in kind.options if option.origin.__module__ != "builtins"}
    role = hints.SOLE if rivals == {origin_of(cls)} else hints.CHOSEN
    if not any(option.covers(cls) for option in kind.options):
        role = hints.STRAY
    declared = declared_layouts(kind).get(name_of(cls))
    return layout_of(cls, kind), name_of(cls), role, declared is not None and declared.cls is cls


def _is_subtype(value: Any, kind: Kind) -> bool:
    """Returns whether a value is a bool for an int, or a dict with more keys than its TypedDict."""
    if type(value) is bool:
        return kind.allows(int(value))
    return type(value) is dict and kind.values(dict, value, spare=True) is not None


def _has_shape(value: Any, kind: Kind) -> bool:
    """Returns whether a tuple has the length, or a mapping the keys, that its kind asks for."""
    if type(value) is tuple:
        return kind.items(tuple, len(value)) is not None
    return kind.values(type(value), value) is not None


def _check_secret(name: str, value: Any) -> None:
    """Raises Lost for a credential that its class keeps out of the JSON, so that the hints do not record it either."""
    if value and isinstance(value, str | bytes) and SECRET.search(name):
        lost = Lost("is left out of the JSON, and has the name of a credential")
        lost.place.append(name)
        raise lost


def _collapsed(numbers: Iterator[int]) -> int | tuple[int, ...]:
    listed = tuple(numbers)
    return listed if len(set(listed)) > 1 else next(iter(listed), hints.PLAIN)
