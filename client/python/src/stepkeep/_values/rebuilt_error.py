"""Rebuilds a recorded error as an exception that is both a StepError and an instance of the original class.

Classes are found by name among those that exist already, and none of their constructors runs.
"""

import concurrent.futures
import contextlib
import enum
import functools
import inspect
import json
import sys
import types
from typing import Any

import pydantic

from stepkeep import _pb as pb
from stepkeep._errors import Denied, Expired, Rejected, StepError, TimedOut
from stepkeep._values.chain import CAUSE_OF, MEMBER_OF, fields_of
from stepkeep._values.classes import name_of, short_name, subclasses
from stepkeep._values.scalars import FORMS

_BY_CODE = {"timeout": TimedOut, "denied": Denied, "expired": Expired, "rejected": Rejected}
# A rebuilt error may derive from only these SDK errors. The others, and those in _SIGNALS, control an execution, and a
# step's error must never be mistaken for one of them.
_OWN_OUTCOMES = {
    *("StepkeepError", "StepError", "TimedOut", "Denied", "Expired", "Rejected", "WorkflowError"),
    *("Failure", "NotDone", "Invalid", "NotFound", "Conflict"),
}
_SIGNALS = (StopIteration, StopAsyncIteration, concurrent.futures.CancelledError)
# How many classes of one name an error derives from at most, besides those on the caller's stack.
_MAX_SAME_NAME = 64


class _Rebuilt(Exception):
    """Comes first among the bases, and overrides whatever would need the state that was not recorded."""

    _arguments: tuple[Any, ...]

    def __init_subclass__(cls) -> None:
        """Does nothing, so that the original class's own hook does not run."""

    def __getattribute__(self, name: str) -> Any:
        """Looks up a recorded field before a property or slot of the same name."""
        fields = super().__getattribute__("__dict__")
        return fields[name] if name in fields else BaseException.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this {type(self).__name__} has no {name!r}: a recorded error keeps only scalar fields")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or name == "args":
            BaseException.__setattr__(self, name, value)
        else:
            vars(self)[name] = value

    def __str__(self) -> str:
        return str(self._text)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __bool__(self) -> bool:
        return True

    def __del__(self) -> None:
        """Nothing was opened, so there is nothing to close."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _link_of, self._arguments

    __eq__ = object.__eq__
    __hash__ = object.__hash__


def step_error(step_id: str, code: str, message: str, details: Any) -> StepError:
    return _BY_CODE.get(code, StepError)(step_id, code, message, details)


def parts(error: pb.Error) -> tuple[str, str, Any]:
    return error.code, error.message, json.loads(error.details_json or "null")


def recorded_error(step_id: str, error: pb.Error) -> StepError:
    """Returns the exception that a step's recorded error is raised as."""
    if error.chain:
        return _link_of(step_id, error, 0)
    raised = step_error(step_id, *parts(error))
    raised._recorded = error
    return raised


def _link_of(step_id: str, error: pb.Error, wanted: int) -> StepError:
    """Rebuilds a chain from its end, since a group needs its members. Each link is an error of the same step."""
    known = [cls for cls in subclasses([Exception]) if _Rebuilt not in cls.__mro__]
    causes: dict[Any, StepError] = {}
    members: dict[Any, list[StepError]] = {}
    for index in reversed(range(wanted, len(error.chain))):
        link = error.chain[index]
        fields = fields_of(link)
        code, message, details = parts(error) if index == 0 else ("", link.message, None)
        classes = _classes(list(link.types), known)
        raised = _instantiate(_BY_CODE.get(code, StepError), classes, message, members.get(index, []))
        own, args = _values(fields) if classes else ({}, [])
        state = {"code": code, "message": message, "details": details} | own
        state |= {name: value for name, value in (("code", code), ("details", details)) if value}
        state |= {"step_id": step_id, "_recorded": error, "_link": link, "_arguments": (step_id, error, index)}
        vars(raised).update(state, _text=f'step "{step_id}" failed: {message}')
        raised.args = tuple(args) if classes else (step_id, code, message, details)
        if index in causes:
            raised.__cause__ = causes[index]
        if isinstance(fields.get(MEMBER_OF), int):
            members.setdefault(fields[MEMBER_OF], []).insert(0, raised)
        else:
            causes[fields[CAUSE_OF] if isinstance(fields.get(CAUSE_OF), int) else index - 1] = raised
    return raised


def _values(fields: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Returns the attributes and the args that a link's fields stand for."""
    values = {name: _typed(value, fields.get(f"{name}.type")) for name, value in fields.items()}
    args: list[Any] = []
    while (name := f"args.{len(args)}") in values:
        args.append(values[name])
    return {name: value for name, value in values.items() if name.isidentifier() and name[:2] != "__"}, args


def _typed(value: Any, name: Any) -> Any:
    if not isinstance(name, str):
        return value
    with contextlib.suppress(Exception):  # the text may have been cut, or the member removed
        if name in FORMS:
            return FORMS[name].read(value)
        enums = [cls for cls in subclasses([enum.Enum]) if cls.__name__ == short_name(name)]
        exact = [cls for cls in enums if name_of(cls) == name]
        return (_on_stack(exact) or exact or enums)[0](value)
    return value


def _classes(names: list[str], known: list[type]) -> list[list[type]]:
    """Returns the classes for each of a link's names that this program has, the likeliest first."""
    wanted = {short_name(name) for name in names if ":" in name}
    candidates = [cls for cls in known if cls.__name__.partition("[")[0] in wanted and _may_derive(cls)]
    found = []
    for index, name in enumerate(names):
        matches = [cls for cls in candidates if name_of(cls) == name]
        # The class may have moved, or its module may be __main__ in only one process.
        matches = matches or [cls for cls in candidates if ":" in name and _has_moved(cls, names[index:])]
        if len(matches) > 1:
            # A function defines its local class anew on each call, and any of them may be the handler's.
            matches = list(dict.fromkeys([*_on_stack(matches), *matches[:_MAX_SAME_NAME]]))
        if matches:
            found.append(matches)
    return found


def _has_moved(cls: type, names: list[str]) -> bool:
    """Returns whether `cls` is the recorded class in a new module.

    A library's class can move only within its package, because two libraries may each have an APIError.
    """
    lineage = [base.__name__ for base in cls.__mro__ if issubclass(base, Exception)]
    if lineage != [short_name(name) for name in names]:
        return False
    package = cls.__module__.partition(".")[0]
    installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    same_package = package == names[0].partition(":")[0].partition(".")[0]
    return same_package or not (installed or package in sys.stdlib_module_names)


def _may_derive(cls: type) -> bool:
    steering = any(
        base.__module__.startswith("stepkeep.") and base.__name__ not in _OWN_OUTCOMES for base in cls.__mro__
    )
    return not steering and not issubclass(cls, _SIGNALS)


def _on_stack(classes: list[type]) -> list[type]:
    """Returns those of some classes that a calling function has in a variable."""
    found: list[type] = []
    frame = inspect.currentframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("stepkeep."):
            found += [
                value for value in frame.f_locals.copy().values() if issubclass(type(value), type) and value in classes
            ]
        frame = frame.f_back
    return found


def _instantiate(kind: type, classes: list[list[type]], message: str, members: list[StepError]) -> StepError:
    """Derives from as many of the classes as Python allows."""
    for first in range(len(classes)):
        everything = [cls for same_name in classes[first:] for cls in same_name]
        for bases in (everything, [same_name[0] for same_name in classes[first:]]):
            with contextlib.suppress(Exception):  # a class may be final, and a metaclass can raise anything
                return _new(_derived(kind, tuple(bases)), message, members)
    return _new(kind, message, members)


@functools.lru_cache(maxsize=256)
def _derived(kind: type, classes: tuple[type, ...]) -> type:
    wanted = dict.fromkeys((kind, *classes))
    inherited = {base for cls in wanted for base in cls.__mro__[1:]}
    bases = [cls for cls in wanted if cls not in inherited]
    named = next((cls for cls in classes if cls not in kind.__mro__), kind)
    namespace = {"__module__": named.__module__, "__qualname__": named.__qualname__}
    return types.new_class(named.__name__, (_Rebuilt, *bases), exec_body=lambda body: body.update(namespace))


def _new(cls: Any, message: str, members: list[StepError]) -> StepError:
    """Allocates an instance with the __new__ of the built-in class that decides its layout."""
    builtin = cls
    while not isinstance(vars(builtin).get("__new__"), types.BuiltinFunctionType):
        builtin = builtin.__base__
    arguments: tuple[Any, ...] = ()
    if issubclass(cls, BaseExceptionGroup):
        arguments = (message, members)
    elif issubclass(cls, pydantic.ValidationError):
        arguments = (message, [])
    error: StepError = builtin.__new__(cls, *arguments)
    return error
