"""Canonical JSON: RFC 8785, except that an integer keeps all its digits."""

from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

_CONSTANTS = {None: "null", True: "true", False: "false"}


def canonical(tree: Any) -> str:
    """Writes what json.loads gave in the one form that is hashed."""
    kind = type(tree)
    if kind is str:
        return encode_basestring(tree)
    if kind is int:
        return str(tree)
    if kind is dict:
        members = [f"{encode_basestring(key)}:{canonical(tree[key])}" for key in _sorted_keys(tree)]
        return "{" + ",".join(members) + "}"
    if kind is list:
        return "[" + ",".join(map(canonical, tree)) + "]"
    if kind is float:
        return _as_ecmascript(tree)
    return _CONSTANTS[tree]


def _sorted_keys(tree: dict[str, Any]) -> list[str]:
    """Sorts by UTF-16 code units. For ASCII that is Python's own order."""
    if all(map(str.isascii, tree)):
        return sorted(tree)
    return sorted(tree, key=lambda key: key.encode("utf-16-be"))


def _as_ecmascript(number: float) -> str:
    if number == 0:
        return "0"
    shortest = Decimal(repr(number))
    if 1e-6 <= abs(number) < 1e21:
        return f"{shortest:f}".removesuffix(".0")
    return f"{shortest:e}"
