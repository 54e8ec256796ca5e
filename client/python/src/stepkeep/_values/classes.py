"""The user's classes: their names, their fields, and which of them an annotation reaches."""

import collections.abc
import dataclasses
import functools
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pydantic
from pydantic.fields import FieldInfo

from stepkeep._values.annotation import ANYTHING, Kind, Option, kind_of, member_types, origin_of, substitute

SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)

# What Python and pydantic keep on an instance for themselves.
_INTERNAL = {"__dict__", "__weakref__", "__orig_class__", "__pydantic_initialized__", *pydantic.BaseModel.__slots__}


def name_of(cls: type) -> str:
    """Returns the name under which a class is recorded in hints and in error chains."""
    return f"{_recorded_module(cls.__module__)}:{cls.__qualname__}"


@functools.lru_cache(maxsize=1024)
def _recorded_module(module: str) -> str:
    """Leaves the layer out of the SDK's own modules, so that a module can change layers without changing records."""
    return re.sub(r"^stepkeep\._\w+\.", "stepkeep._", str(module))


def short_name(name: str) -> str:
    """Returns a class's name without its module, its enclosing scopes and its type arguments."""
    return name.partition("[")[0].rpartition(":")[2].rpartition(".")[2]


def subclasses(roots: Iterable[type]) -> list[type]:
    """Returns the classes and all that derive from them so far. A class that was defined again comes first."""
    found: dict[type, None] = dict.fromkeys(roots)
    pending = list(found)
    for cls in pending:
        direct: list[type] = type.__subclasses__(cls)
        for derived in reversed(direct):
            if derived not in found:
                found[derived] = None
                pending.append(derived)
    return pending


def is_record(cls: type) -> bool:
    """Returns whether a class is a model, a dataclass or a named tuple."""
    named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return named_tuple or dataclasses.is_dataclass(cls) or issubclass(cls, pydantic.BaseModel)


class Field(NamedTuple):
    kind: Kind
    # Where the JSON has it: under a key, at an index, or as the whole document if this is None.
    key: str | int | None
    # Makes its default, given the other fields. It is None if the field is required.
    default: Callable[[dict[str, Any]], Any] | None
    # False if the class excludes the field from its JSON.
    shown: bool = True


class Layout:
    """The state that the instances of a class have."""

    def __init__(self, cls: type, args: tuple[Any, ...]) -> None:
        self.cls = cls
        self.model = issubclass(cls, pydantic.BaseModel)
        self.root_model = issubclass(cls, pydantic.RootModel)
        self.record = is_record(cls)
        self.named_tuple = self.record and issubclass(cls, tuple)
        self.takes_extras = self.model and getattr(cls, "model_config", {}).get("extra") == "allow"
        self.private: dict[str, Any] = getattr(cls, "__private_attributes__", {})
        self._args = args
        members = {name: member for owner in reversed(cls.__mro__) for name, member in vars(owner).items()}
        self.slots = {
            name: member
            for name, member in members.items()
            if isinstance(member, types.MemberDescriptorType)
            and "__slots__" in vars(member.__objclass__)
            and name not in _INTERNAL
        }
        self._skipped = _INTERNAL | {
            n for n, member in members.items() if isinstance(member, functools.cached_property)
        }
        self.fields = self._fields(cls)

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        return member_types(self.cls, self._args)

    def _fields(self, cls: Any) -> dict[str, Field]:
        if self.named_tuple:
            defaults = {name: _constant(default) for name, default in cls._field_defaults.items()}
            return {name: Field(self.attribute(name), i, defaults.get(name)) for i, name in enumerate(cls._fields)}
        if self.model and cls is not pydantic.BaseModel:
            if not getattr(cls, "__pydantic_fields_complete__", True):
                cls.model_rebuild(raise_errors=False)
            generic = cls.__pydantic_generic_metadata__
            bindings = dict(zip(generic["parameters"], self._args, strict=False))
            return {
                name: Field(
                    kind_of(substitute(info.rebuild_annotation(), bindings)),
                    None if self.root_model else info.serialization_alias or name,
                    _model_default(info),
                    not info.exclude,
                )
                for name, info in cls.model_fields.items()
            }
        infos = getattr(cls, "__pydantic_fields__", {})
        return {
            field.name: Field(
                self.attribute(field.name),
                getattr(infos.get(field.name), "serialization_alias", None) or field.name,
                _dataclass_default(field),
            )
            for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
        }

    def attribute(self, name: str) -> Kind:
        """Returns the kind that the class declares for an attribute."""
        return kind_of(self._annotations.get(name, Any))

    @functools.cached_property
    def extras(self) -> Kind:
        """The kind of a model's extra fields."""
        options = self.attribute("__pydantic_extra__").options
        return options[0].argument(1) if options else ANYTHING

    def state(self, instance: Any) -> dict[str, Any]:
        """Returns an instance's fields and other attributes, except a model's extra fields."""
        state = dict(getattr(instance, "__dict__", ()))
        if self.named_tuple:
            state.update(zip(self.fields, instance, strict=True))
        for name, slot in self.slots.items():
            try:
                state[name] = slot.__get__(instance)
            except AttributeError:
                continue
        if self.model and instance.__pydantic_private__:
            state.update(instance.__pydantic_private__)
        for name in self._skipped.intersection(state):
            del state[name]
        return state

    def restore(self, instance: Any, state: dict[str, Any]) -> None:
        """Sets a new instance's state, bypassing `__setattr__` and properties."""
        if not (self.slots or self.private):
            if state:
                vars(instance).update(state)
            return
        for name, value in state.items():
            if name in self.slots:
                self.slots[name].__set__(instance, value)
            elif name in self.private:
                instance.__pydantic_private__[name] = value
            else:
                vars(instance)[name] = value


def _constant(default: Any) -> Callable[[dict[str, Any]], Any]:
    return lambda _: default


def _model_default(info: FieldInfo) -> Callable[[dict[str, Any]], Any] | None:
    if info.is_required():
        return None
    return lambda others: info.get_default(call_default_factory=True, validated_data=others)


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[dict[str, Any]], Any] | None:
    if isinstance(field.default, FieldInfo):
        return _model_default(field.default)
    factory = field.default_factory
    if factory is not dataclasses.MISSING:
        return lambda _: factory()
    return None if field.default is dataclasses.MISSING else _constant(field.default)


_cached_layout = functools.lru_cache(maxsize=4096)(Layout)


def layout_of(cls: type, kind: Kind = ANYTHING) -> Layout:
    """Returns the layout of a class, with the type arguments that `kind` gives it or a base of it."""
    args: tuple[Any, ...] = ()
    for option in kind.options:
        given = option.args or getattr(option.cls, "__pydantic_generic_metadata__", {}).get("args", ())
        if given and is_record(option.origin) and option.covers(cls):
            bindings = dict(zip(getattr(option.origin, "__parameters__", ()), given, strict=False))
            args = tuple(bindings.get(parameter, parameter) for parameter in getattr(cls, "__parameters__", ()))
            break
    try:
        return _cached_layout(cls, args)
    except TypeError:  # an annotation need not be hashable
        return Layout(cls, args)


def _parts(option: Option, kind: Kind) -> Iterator[Kind]:
    yield from (kind_of(arg) for arg in option.args if arg is not ...)
    if option.typed_dict:
        yield from option.members.values()
    elif is_record(option.cls):
        yield from (field.kind for field in layout_of(option.cls, kind).fields.values())


@functools.lru_cache(maxsize=1024)
def _named_by(root: Kind) -> list[type]:
    """Returns the classes that an annotation names at any depth, except built-in ones."""
    found: dict[type, None] = {}
    seen = {repr(root.annotation)}
    pending = [root]
    for kind in pending:
        for option in kind.options:
            if option.origin.__module__ not in ("builtins", "collections.abc", "typing"):
                found[option.origin] = None
            for part in _parts(option, kind):
                text = repr(part.annotation)
                if text not in seen:
                    seen.add(text)
                    pending.append(part)
    return list(found)


@functools.lru_cache(maxsize=4096)
def declared_layouts(kind: Kind) -> dict[str, Layout]:
    """Returns the layouts of the classes that are members of a kind, by name. Most instances are of one of these."""
    classes = [option.cls for option in reversed(kind.options) if not option.typed_dict]
    return {name_of(cls): layout_of(cls, kind) for cls in classes if cls.__module__ != "builtins"}


class Reach:
    """Finds a class by its name among those that an annotation names, and those that derive from them.

    It looks only at classes that exist already, so it never imports a module.
    """

    def __init__(self, root: Kind) -> None:
        self._roots = [root]

    def find(self, name: str, kind: Kind) -> type | None:
        """Returns the class for a place of this kind. Where that is Any, the whole annotation counts."""
        layout = declared_layouts(kind).get(name)
        if layout:
            return layout.cls
        declared = [option.cls for option in kind.options if not option.typed_dict]
        roots = [*declared, *map(origin_of, declared)]
        if kind.anything:
            roots += [cls for root in self._roots for cls in _named_by(root)]
        found = _best_match(name, subclasses(roots))
        if found is not None and kind_of(found) not in self._roots:
            self._roots.append(kind_of(found))
        return found


def _best_match(name: str, classes: list[type]) -> type | None:
    """Returns the class that best matches a recorded name.

    The match need not be exact: the class may have moved, or its module may be __main__ in only one process.
    """
    short = short_name(name)
    same_name = [cls for cls in classes if cls.__name__.partition("[")[0] == short]
    for cls in same_name:
        if name_of(cls) == name:
            return cls
    scoped = name.partition("[")[0].partition(":")[2]
    origins = list(dict.fromkeys(map(origin_of, same_name)))
    same_module = [cls for cls in origins if name_of(cls) == name.partition("[")[0]]
    same_scope = [cls for cls in origins if cls.__qualname__ == scoped]
    for matches in (same_module, same_scope, origins):
        if len(set(map(name_of, matches))) == 1:
            variants = [cls for cls in same_name if origin_of(cls) is matches[0]]
            same_arguments = (cls for cls in variants if cls.__name__.partition("[")[2] == name.partition("[")[2])
            return next(same_arguments, variants[0])
    return None


def unrecordable_part(kind: Kind, place: str = "", within: tuple[type, ...] = ()) -> str:
    """Describes a required part of this kind that JSON cannot hold. Returns an empty string if there is none."""
    if any(
        "Serializer" in type(note).__name__ or hasattr(note, "__get_pydantic_core_schema__") for note in kind.metadata
    ):
        return ""
    for option in kind.options:
        cls = option.cls
        if issubclass(cls, SECRETS) or cls in (type, collections.abc.Callable) or _is_arbitrary(option):
            return f"{place or 'it'} is of the type {cls.__name__}"
        if cls in within or _has_serializers(cls):
            continue
        parts = [(place, kind_of(arg)) for arg in option.args if not (is_record(cls) or option.typed_dict)]
        if option.typed_dict:
            parts = [(f"{cls.__name__}.{name}", option.members[name]) for name in sorted(option.required)]
        elif is_record(cls):
            fields = layout_of(cls, kind).fields
            parts = [(f"{cls.__name__}.{name}", field.kind) for name, field in fields.items() if field.default is None]
        for name, part in parts:
            found = unrecordable_part(part, name, (*within, cls))
            if found:
                return found
    return ""


def _has_serializers(cls: type) -> bool:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    encoders = getattr(cls, "model_config", {}).get("json_encoders")
    return bool(encoders or (decorators and (decorators.field_serializers or decorators.model_serializers)))


def _is_arbitrary(option: Option) -> bool:
    """Returns whether a class is one that only `arbitrary_types_allowed` lets a model have."""
    cls = option.cls
    if option.typed_dict or is_record(cls) or cls.__module__ in ("builtins", "collections.abc", "typing"):
        return False
    if issubclass(cls, (str, int, float, bytes, list, tuple, dict, set, frozenset)):
        return False
    try:
        pydantic.TypeAdapter(typing.cast(Any, cls))
    except pydantic.PydanticSchemaGenerationError:
        return True
    return False
