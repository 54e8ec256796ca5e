"""Rebuilds a value from its JSON and its hints, without running the user's validators or constructors."""

import collections
import collections.abc
import enum
import itertools
import json
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pydantic
from pydantic_core import PydanticUndefined

from stepkeep._values import hints
from stepkeep._values.annotation import ANYTHING, Kind
from stepkeep._values.classes import Layout, Reach, declared_layouts, is_record, layout_of, short_name
from stepkeep._values.scalars import FORMS

# A function that has pydantic build a value of an annotation's type from a JSON tree.
Validate = Callable[[Any, Any], Any]

_CLASS_FORMS = ("record", "enum", "derived", "validated")
# The built-in classes whose subclasses can be rebuilt, each before its own bases.
BASES: tuple[type, ...] = (
    *(collections.OrderedDict, collections.Counter, collections.defaultdict, collections.deque),
    *(str, int, float, bytes, list, tuple, dict, set, frozenset, Decimal, datetime, date),
)


class Misfit(Exception):
    """A record is not of the type that the code asks for. The message never quotes the record's data."""

    def __init__(self, why: str, *place: object) -> None:
        super().__init__(why)
        self.why = why
        self.place = list(place)

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))}: {self.why}" if self.place else self.why


def derive(cls: type, value: Any) -> Any:
    """Returns a built-in value as an instance of a subclass, without calling that."""
    base: Any = type(value)
    if base is datetime:
        day = (value.year, value.month, value.day)
        clock = (value.hour, value.minute, value.second, value.microsecond)
        return base.__new__(cls, *day, *clock, value.tzinfo, fold=value.fold)
    if base is date:
        return base.__new__(cls, value.year, value.month, value.day)
    if not issubclass(type(value), (list, dict, set, collections.deque)):
        return base.__new__(cls, value)
    instance = base.__new__(cls)
    if base is collections.defaultdict:
        base.__init__(instance, value.default_factory, value)
    elif base is collections.deque:
        base.__init__(instance, value, value.maxlen)
    elif base is collections.OrderedDict:
        for key, part in value.items():
            base.__setitem__(instance, key, part)
    else:
        (dict if isinstance(value, dict) else base).__init__(instance, value)
    return instance


def _each(shapes: int | list[int]) -> Iterable[int]:
    return itertools.repeat(shapes) if isinstance(shapes, int) else shapes


class Reader:
    """Reads one value. Where the hints do not fit the annotation, pydantic converts that part or refuses it.

    A `lenient` reader takes the JSON as it is where Any hides a class. A `foreign` one also
    takes a base for a subclass that this program lacks, and skips fields that its classes lack.
    """

    def __init__(
        self, recorded: hints.Hints, kind: Kind, validate: Validate, *, foreign: bool = False, lenient: bool = False
    ) -> None:
        self._recorded = recorded
        self._kind = kind
        self._validate = validate
        self._foreign = foreign
        self._lenient = lenient or foreign
        self._reach = Reach(kind)
        self._classes: dict[tuple[str, str, Kind], Layout | None] = {}
        # Whether the part being read was validated before it was recorded. A value that was only sent, such as a
        # signal, was not.
        self._validated = recorded.typed

    def read(self, tree: Any) -> Any:
        return self._read(self._recorded.root, tree, self._kind)

    def _read(self, number: int, node: Any, kind: Kind) -> Any:
        if number == hints.PLAIN:
            return node if self._validated and kind.accepts(node) else self._convert(node, kind)
        shape = self._recorded.shapes[number - 1]
        form = shape[0]
        parts = shape[1:]
        if form in _CLASS_FORMS:
            return self._instance(form, parts, node, kind)
        if form in FORMS:
            if kind.metadata and not self._validated:
                return self._convert(node, kind)
            return self._checked(FORMS[form].read(node, *parts), node, kind)
        if form in hints.ARRAYS:
            return self._array(hints.ARRAYS[form], parts, node, kind)
        if form in hints.MAPPINGS:
            return self._mapping(hints.MAPPINGS[form], parts, node, kind)
        match form:
            case "parsed":
                key = self._read(parts[0], json.loads(node), ANYTHING)
                return key if kind.allows(key) else self._convert_key(node, kind)
            case "own":
                return self._read(parts[1], json.loads(parts[0]), kind)
            case "any":
                return self._read(parts[0], node, kind.widened)
            case "partial":
                return self._read(parts[1], node, kind)
            case "validate":
                return self._validate(kind.annotation, node)
            case "lost":
                raise Misfit(parts[0])
        raise Misfit("its hints are those of a newer SDK")

    def _part(self, place: object, number: int, node: Any, kind: Kind) -> Any:
        if number == hints.PLAIN and self._validated and type(node) in kind.scalars:
            return node
        try:
            return self._read(number, node, kind)
        except Misfit as misfit:
            misfit.place.insert(0, place)
            raise

    def _convert(self, node: Any, kind: Kind) -> Any:
        if kind.anything and not kind.options:
            return node
        return self._validate(kind.bare if self._validated else kind.annotation, node)

    def _convert_key(self, text: str, kind: Kind) -> Any:
        mapping: Any = dict
        return next(iter(self._validate(mapping[kind.bare, None], {text: None})))

    def _checked(self, value: Any, node: Any, kind: Kind) -> Any:
        return value if kind.allows(value) else self._convert(node, kind)

    def _array(self, cls: type, parts: list[Any], node: list[Any], kind: Kind) -> Any:
        array = kind.array(cls, len(node))
        if array is None:
            return self._convert(node, kind)
        wanted, kinds = array
        items = list(map(self._part, itertools.count(), _each(parts[0]), node, kinds))
        if wanted is collections.abc.Generator:
            return (item for item in items)
        made = wanted(items, *parts[1:]) if wanted is cls else wanted(items)
        if len(made) < len(items):
            raise Misfit("a set would lose some of its items")
        return self._checked(made, node, kind)

    def _mapping(self, cls: type, parts: list[Any], node: dict[str, Any], kind: Kind) -> Any:
        key_kind = kind.keys(cls)
        keys = [self._key(number, text, key_kind) for number, text in zip(_each(parts[0]), node, strict=False)]
        kinds = kind.values(cls, keys, spare=kind.anything)
        if kinds is None:
            return self._convert(node, kind)
        values = map(self._part, node, _each(parts[1]), node.values(), kinds)
        mapping = dict(zip(keys, values, strict=True))
        if cls is collections.defaultdict:
            return self._checked(cls(hints.FACTORIES[parts[2]], mapping), node, kind)
        return self._checked(mapping if cls is dict else cls(mapping), node, kind)

    def _key(self, number: int, text: str, kind: Kind) -> Any:
        if number == hints.PLAIN:
            return text if kind.allows(text) else self._convert_key(text, kind)
        return self._read(number, text, kind)

    def _instance(self, form: str, parts: list[Any], node: Any, kind: Kind) -> Any:
        name, role, *parts = parts
        try:
            layout = self._classes[name, role, kind]
        except KeyError:
            layout = self._choose(form, name, role, kind)
            self._classes[name, role, kind] = layout
        if layout is None:
            return self._validate(kind.annotation, node)
        if form == "validated":
            return self._validate(layout.cls, node)
        outer = self._validated
        self._validated = True
        try:
            if form == "enum":
                return self._member(layout.cls, self._read(parts[0], node, ANYTHING), kind)
            if form == "derived":
                return self._derived(layout, parts, node, kind)
            return self._record(layout, node, *parts)
        finally:
            self._validated = outer

    def _choose(self, form: str, name: str, role: str, kind: Kind) -> Layout | None:
        """Returns the layout of the class to make, or None if pydantic is to convert the JSON."""
        layout = declared_layouts(kind).get(name)
        if layout is not None and layout.record and form == "record":
            return layout
        cls = self._reach.find(name, kind)
        if cls is not None and _has_form(cls, form):
            return layout_of(cls, kind)
        rivals = list(dict.fromkeys(option.cls for option in kind.options if _has_form(option.cls, form)))
        if role == hints.SOLE and len(rivals) == 1 and form in ("record", "enum"):
            return layout_of(rivals[0], kind)
        if role == hints.STRAY and kind.anything and not self._lenient:
            raise Misfit(f"it holds a {short_name(name)} where the annotation says Any; name that class in it")
        if role != hints.SENT and rivals and not self._foreign and not kind.anything:
            raise Misfit(f"it is a {short_name(name)}, and no class of that name is, or derives from, {kind}")
        return None

    def _member(self, cls: Any, value: Any, kind: Kind) -> Any:
        try:
            member = cls(value)
        except ValueError:
            raise Misfit(f"{cls.__name__} has no member with its value") from None
        if not kind.allows(member):
            raise Misfit(f"it is not {kind}")
        return member

    def _derived(self, layout: Layout, parts: list[Any], node: Any, kind: Kind) -> Any:
        instance = derive(layout.cls, self._read(parts[0], node, kind.widened))
        layout.restore(instance, self._attributes(layout, parts[1]))
        return instance

    def _attributes(self, layout: Layout, entries: Iterable[list[Any]]) -> dict[str, Any]:
        return {name: self._part(name, number, None, layout.attribute(name).widened) for name, number in entries}

    def _record(
        self,
        layout: Layout,
        node: Any,
        fields: Iterable[list[Any]] = (),
        extras: Iterable[list[Any]] = (),
        attributes: Iterable[list[Any]] = (),
        unset: Iterable[str] = (),
    ) -> Any:
        state: dict[str, Any] = {}
        extra: dict[str, Any] = {}
        for entry in (*fields, *extras):
            name = entry[0]
            number = entry[1]
            key = entry[2] if len(entry) > 2 else name
            part = node.get(key) if type(node) is dict and key is not None else _under(node, key)
            field = None if name in state else layout.fields.get(name)
            if field is None:  # the field may have another name now, and the same place in the JSON
                renamed = (item for item in layout.fields.items() if item[1].key == key and item[0] not in state)
                name, field = next(renamed, (name, None))
            if field is not None:
                plain = number == hints.PLAIN and type(part) in field.kind.scalars
                state[name] = part if plain else self._part(name, number, part, field.kind)
            elif layout.takes_extras:
                extra[name] = self._part(name, number, part, layout.extras)
            elif not self._foreign:
                raise Misfit(f"{layout.cls.__name__} has no such field", name)
        given = {*state, *extra}.difference(unset) if layout.model else set()
        if len(state) < len(layout.fields):
            state = _with_defaults(layout, state, unset)
        others = self._attributes(layout, attributes) if attributes else {}
        if layout.named_tuple:
            instance: Any = tuple.__new__(layout.cls, [state.pop(name) for name in layout.fields])
        else:
            instance = object.__new__(layout.cls)
        if layout.model:
            _prepare_model(instance, layout, given, extra, others)
        layout.restore(instance, state | others if others else state)
        return instance


def _under(node: Any, key: str | int | None) -> Any:
    """Returns None for a part that the JSON lacks, whose shape then has its own."""
    if key is None:
        return node
    try:
        return node[key]
    except (LookupError, TypeError):
        return None


def _has_form(cls: type, form: str) -> bool:
    if form == "record":
        return is_record(cls)
    if form == "enum":
        return issubclass(cls, enum.Enum)
    return not is_record(cls) and cls.__module__ != "builtins"


def _with_defaults(layout: Layout, state: dict[str, Any], unset: Iterable[str]) -> dict[str, Any]:
    """Adds defaults for fields that the class has gained.

    A field that was missing when it was recorded stays missing.
    """
    whole: dict[str, Any] = {}
    for name, field in layout.fields.items():
        if name in state:
            whole[name] = state[name]
        elif name in unset:
            continue
        elif field.default is None:
            raise Misfit(f"{layout.cls.__name__} requires this field, and the record lacks it", name)
        else:
            whole[name] = field.default(whole)
    return whole


def _prepare_model(
    instance: pydantic.BaseModel, layout: Layout, given: set[str], extra: dict[str, Any], others: dict[str, Any]
) -> None:
    object.__setattr__(instance, "__pydantic_fields_set__", given)
    if layout.root_model and not layout.private:
        return
    private = {name: fresh for name in layout.private if name not in others for fresh in fresh_private(layout, name)}
    object.__setattr__(instance, "__pydantic_extra__", extra if layout.takes_extras else None)
    object.__setattr__(instance, "__pydantic_private__", private if layout.private else None)


def fresh_private(layout: Layout, name: str) -> list[Any]:
    """Returns a list of the default of a private attribute, which is empty if it has none."""
    attribute = layout.private[name]
    default = attribute.default_factory() if attribute.default_factory else attribute.get_default()
    return [] if default is PydanticUndefined else [default]
