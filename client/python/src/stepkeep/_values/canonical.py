"""Canonical JSON: RFC 8785, except that an integer keeps all its digits."""

import json
from decimal import Decimal
from typing import Any

_plain = json.JSONEncoder(ensure_ascii=False).encode


def canonical(tree: Any) -> str:
    """Writes what json.loads gave in the one form that is hashed."""
    if isinstance(tree, dict):
        keys = sorted(tree, key=lambda key: key.encode("utf-16-be"))
        return "{" + ",".join(f"{_plain(key)}:{canonical(tree[key])}" for key in keys) + "}"
    if isinstance(tree, list):
        return "[" + ",".join(map(canonical, tree)) + "]"
    if isinstance(tree, float):
        return _as_ecmascript(tree)
    return _plain(tree)


def _as_ecmascript(number: float) -> str:
    if number == 0:
        return "0"
    shortest = Decimal(repr(number))
    if 1e-6 <= abs(number) < 1e21:
        return f"{shortest:f}".removesuffix(".0")
    return f"{shortest:e}"
