"""What a type annotation allows, worked out without running any validator."""

from __future__ import annotations

import collections
import collections.abc
import contextlib
import functools
import operator
import re
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date, datetime
from typing import Any, TypeVar

import pydantic
from pydantic.fields import FieldInfo

JSON_SCALARS = frozenset({str, int, float, bool, type(None)})

_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
# These pydantic classes stand for a check. Their values belong to the class on the right.
_STAND_INS: dict[type, type] = {
    **dict.fromkeys((pydantic.AwareDatetime, pydantic.NaiveDatetime), datetime),
    **dict.fromkeys((pydantic.PastDatetime, pydantic.FutureDatetime), datetime),
    **dict.fromkeys((pydantic.PastDate, pydantic.FutureDate), date),
}
# The constraints of pydantic and annotated_types, by the attribute that holds their bound.
_CONSTRAINTS: dict[str, Callable[[Any, Any], Any]] = {
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "multiple_of": lambda value, bound: value % bound == 0,
    "min_length": lambda value, bound: len(value) >= bound,
    "max_length": lambda value, bound: len(value) <= bound,
    "pattern": lambda value, bound: re.search(bound, value),
}


def origin_of(cls: type) -> type:
    """Returns Page for the class that pydantic makes of Page[int], and any other class as it is."""
    generic = getattr(cls, "__pydantic_generic_metadata__", None)
    return (generic and generic["origin"]) or cls


def substitute(annotation: Any, bindings: Mapping[Any, Any]) -> Any:
    """Replaces the type variables in an annotation."""
    if not bindings:
        return annotation
    if isinstance(annotation, TypeVar):
        return bindings.get(annotation, annotation)
    if isinstance(annotation, type):
        parameters = getattr(annotation, "__pydantic_generic_metadata__", {}).get("parameters", ())
    else:
        parameters = getattr(annotation, "__parameters__", ())
    if not parameters:
        return annotation
    generic: Any = annotation
    return generic[tuple(bindings.get(parameter, parameter) for parameter in parameters)]


def member_types(cls: type, args: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Returns the annotations of a class and its bases, with its type arguments filled in."""
    bindings = {cls: dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))}
    found: dict[str, Any] = {}
    for owner in cls.__mro__:
        own = bindings.get(owner, {})
        for base in vars(owner).get("__orig_bases__", ()):
            origin = typing.get_origin(base)
            if origin:
                given = [substitute(arg, own) for arg in typing.get_args(base)]
                bindings.setdefault(origin, dict(zip(getattr(origin, "__parameters__", ()), given, strict=False)))
        if owner is not pydantic.BaseModel:
            for name, written in getattr(owner, "__annotations__", {}).items():
                found.setdefault(name, substitute(_resolved(written, owner), own))
    return found


def _resolved(written: Any, owner: type) -> Any:
    """Resolves a single annotation of a class, so that an undefined name in another annotation does no harm."""
    holder = type("Holder", (), {"__annotations__": {"it": written}, "__module__": owner.__module__})
    nested = {name: member for name, member in vars(owner).items() if isinstance(member, type)}
    parameters = {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    try:
        names = {owner.__name__: owner, **nested, **parameters}
        return typing.get_type_hints(holder, localns=names, include_extras=True)["it"]
    except (NameError, TypeError, AttributeError):
        return Any


class Option:
    """One member of a union: a class with its type arguments, or a Literal's value."""

    def __init__(self, cls: type, args: tuple[Any, ...], metadata: tuple[Any, ...], literal: Any = ...) -> None:
        self.cls = cls
        self.args = args
        self.metadata = metadata
        self.literal = literal
        self.typed_dict = issubclass(cls, dict) and hasattr(cls, "__required_keys__")
        self.origin = dict if self.typed_dict else origin_of(cls)
        self.constraints = [
            (test, bound)
            for note in metadata
            for name, test in _CONSTRAINTS.items()
            if (bound := getattr(note, name, None)) is not None
        ]

    def covers(self, cls: type) -> bool:
        """Returns whether instances of `cls` have this type.

        A string does not count as a sequence, nor a bool as an int.
        """
        if (cls in (str, bytes) and self.args) or (cls is bool and self.cls is int):
            return False
        try:
            return issubclass(cls, self.origin)
        except TypeError:  # a Protocol cannot be asked
            return self.origin in cls.__mro__

    def allows(self, value: Any) -> bool:
        """Looks at the value itself, and not at its parts."""
        if self.literal is not ...:
            return type(value) is self.cls and bool(value == self.literal)
        whole_float = self.cls is float and type(value) is int and abs(value) <= 2**53
        if not (whole_float or self.covers(type(value))):
            return False
        try:
            return all(test(value, bound) for test, bound in self.constraints)
        except (TypeError, ArithmeticError, re.error):
            return False

    @functools.cached_property
    def members(self) -> dict[str, Kind]:
        """The kinds of a TypedDict's values."""
        return {name: kind_of(written) for name, written in member_types(self.cls, self.args).items()}

    @functools.cached_property
    def required(self) -> frozenset[str]:
        """The keys that a TypedDict must have. `__required_keys__` is wrong for keys whose annotations are strings."""
        written = member_types(self.cls, self.args)
        optional = {name for name in written if "NotRequired" in repr(typing.get_origin(written[name]))}
        return frozenset(vars(self.cls)["__required_keys__"] - optional)

    def argument(self, index: int) -> Kind:
        return kind_of(self.args[index]) if index < len(self.args) else ANYTHING

    def items(self, count: int) -> list[Kind] | None:
        """Returns the kinds of a sequence's items, or None if it cannot have that many."""
        if self.cls is not tuple or not self.args or self.args[-1] is ...:
            return [self.argument(0)] * count
        return [kind_of(arg) for arg in self.args] if len(self.args) == count else None


class Kind:
    """An annotation as a flat union. `anything` is set if it includes Any."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.anything = False
        # True if it goes through a type alias, which may be recursive.
        self.aliased = False
        self.options: list[Option] = []
        # Everything that Annotated attaches to it or to a member.
        self.metadata: list[Any] = []
        self._add(annotation, ())
        self._free = {option.cls for option in self.options if option.literal is ... and not option.constraints}
        # The classes of JSON scalars that it allows whatever their value.
        self.scalars = JSON_SCALARS if self.anything else JSON_SCALARS & self._free

    def _add(self, annotation: Any, metadata: tuple[Any, ...]) -> None:
        origin = typing.get_origin(annotation) or annotation
        args = typing.get_args(annotation)
        if origin is typing.Annotated:
            notes = [part for note in args[1:] for part in _ungrouped(note)]
            self.metadata += notes
            self._add(args[0], (*metadata, *notes))
        elif origin in (typing.Union, types.UnionType) or (args and getattr(origin, "_name", "") in _QUALIFIERS):
            for member in args:
                self._add(member, metadata)
        elif origin is typing.Literal:
            self.options += [Option(type(value), (), (), value) for value in args]
        elif type(origin).__name__ == "TypeAliasType":
            bindings = dict(zip(origin.__type_params__, args, strict=False))
            self.aliased = True
            self._add(substitute(_alias_value(origin), bindings), metadata)
        elif isinstance(origin, typing.NewType):
            self._add(origin.__supertype__, metadata)
        elif isinstance(origin, TypeVar):
            for member in origin.__constraints__ or (origin.__bound__ or Any,):
                self._add(member, metadata)
        elif origin is None:
            self.options.append(Option(type(None), (), ()))
        elif isinstance(origin, type) and origin in _STAND_INS:
            self.metadata.append(origin)
            self.options.append(Option(_STAND_INS[origin], (), metadata))
        elif isinstance(origin, type) and origin not in (Any, object):
            self.options.append(Option(origin, args, metadata))
        else:
            self.anything = True

    def allows(self, value: Any) -> bool:
        """Looks at the value itself, and not at its parts."""
        return self.anything or type(value) in self._free or any(option.allows(value) for option in self.options)

    def accepts(self, tree: Any) -> bool:
        """Returns whether a JSON tree is of this kind all the way down, with no conversion."""
        if self.anything or type(tree) in self.scalars:
            return True
        uniform = self.uniform.get(type(tree))
        if uniform is not None:
            parts = tree if type(tree) is list else tree.values()
            return uniform.anything or uniform.scalars.issuperset(map(type, parts)) or all(map(uniform.accepts, parts))
        if not self.allows(tree):
            return False
        if type(tree) is list:
            items = self.items(list, len(tree))
            return items is not None and all(map(Kind.accepts, items, tree))
        if type(tree) is dict:
            values = self.values(dict, tree)
            if values is None:
                return False
            return all(map(self.keys(dict).accepts, tree)) and all(map(Kind.accepts, values, tree.values()))
        return True

    def array(self, cls: type, count: int) -> tuple[type, list[Kind]] | None:
        """Returns the class of a sequence or a set, which is `cls` if that may be, and the kind of each item."""
        for candidate in (cls, list, tuple, set, frozenset, collections.deque, collections.abc.Generator):
            items = self.items(candidate, count)
            if items is not None:
                return candidate, items
        return None

    def items(self, cls: type, count: int) -> list[Kind] | None:
        """Returns the kind of each item of a sequence or a set, or None if there can be no such thing."""
        ways = [option.items(count) for option in self.options if option.covers(cls)]
        return self._merged([way for way in ways if way is not None], count)

    def keys(self, cls: type) -> Kind:
        """Returns the kind of a mapping's keys."""
        kinds = [ANYTHING if option.typed_dict else option.argument(0) for option in self.options if option.covers(cls)]
        return _either((*kinds, ANYTHING) if self.anything or not kinds else tuple(kinds))

    def values(self, cls: type, keys: Collection[Any], *, spare: bool = False) -> list[Kind] | None:
        """Returns the kind of a mapping's value at each key, or None if there can be no such mapping.

        With `spare`, it may have keys that its TypedDict lacks.
        """
        ways = []
        for option in self.options:
            if not option.covers(cls):
                continue
            if not option.typed_dict:
                ways.append([option.argument(1)] * len(keys))
            elif option.required.issubset(keys) and (spare or all(key in option.members for key in keys)):
                ways.append([option.members.get(key, ANYTHING) for key in keys])
        return self._merged(ways, len(keys))

    def _merged(self, ways: list[list[Kind]], count: int) -> list[Kind] | None:
        """Treats list[A] | list[B] as list[A | B], since the hints say which each item is."""
        if self.anything:
            ways = [*ways, [ANYTHING] * count]
        if len(ways) > 1:
            return [_either(kinds) for kinds in zip(*ways, strict=True)]
        return ways[0] if ways else None

    @functools.cached_property
    def uniform(self) -> dict[type, Kind]:
        """For a list, and a dict with string keys, the one kind of all their items, if nothing else needs checking."""
        found: dict[type, Kind] = {}
        for cls in (list, dict):
            options = [option for option in self.options if option.covers(cls)]
            if len(options) != 1 or options[0].cls is not cls or options[0].constraints:
                continue
            if cls is list or str in options[0].argument(0).scalars:
                found[cls] = options[0].argument(0 if cls is list else 1)
        return found

    @functools.cached_property
    def widened(self) -> Kind:
        """The kind that allows anything, and still names the classes that this one does."""
        if self.anything:
            return self
        widened = Kind(Any)
        widened.options = self.options
        return widened

    @functools.cached_property
    def bare(self) -> Any:
        """The annotation without the validators that are attached to it."""
        if not self.metadata or self.anything:
            return self.annotation
        members = []
        for option in self.options:
            generic: Any = option.cls if option.literal is ... else typing.Literal
            args = option.args if option.literal is ... else (option.literal,)
            notes = [note for note in option.metadata if not hasattr(note, "func")]
            member = generic[args] if args else generic
            members.append(typing.Annotated[member, *notes] if notes else member)
        return typing.Union[tuple(members)]  # noqa: UP007

    @functools.cached_property
    def simple(self) -> bool:
        """True if validation returns any JSON of this kind unchanged, so that the value needs no hints."""
        if self.metadata or self.aliased:
            return False
        return all(
            option.cls in (str, int, bool, type(None), list, dict) and all(kind_of(a).simple for a in option.args)
            for option in self.options
        )

    def __str__(self) -> str:
        names = [option.cls.__name__ if option.literal is ... else repr(option.literal) for option in self.options]
        return " | ".join(names + ["Any"] * self.anything).replace("NoneType", "None")


def _ungrouped(note: Any) -> Iterable[Any]:
    if isinstance(note, FieldInfo):
        return note.metadata
    return note if getattr(note, "__is_annotated_types_grouped_metadata__", False) else (note,)


def _alias_value(alias: Any) -> Any:
    """Returns an alias's value. A recursive alias that is not declared with `type` refers to itself in a string."""
    holder = type("Holder", (), {"__annotations__": {"it": alias.__value__}, "__module__": alias.__module__})
    with contextlib.suppress(NameError, TypeError):
        return typing.get_type_hints(holder, localns={alias.__name__: alias}, include_extras=True)["it"]
    return Any


ANYTHING = Kind(Any)
_cached_kind = functools.lru_cache(maxsize=4096)(Kind)


def kind_of(annotation: Any) -> Kind:
    try:
        return _cached_kind(annotation)
    except TypeError:  # an annotation need not be hashable
        return Kind(annotation)


@functools.lru_cache(maxsize=1024)
def _either(kinds: tuple[Kind, ...]) -> Kind:
    if len(set(kinds)) == 1:
        return kinds[0]
    either = Kind(typing.Union[tuple(kind.annotation for kind in kinds)])  # noqa: UP007
    either.options = [option for kind in kinds for option in kind.options]
    return either
