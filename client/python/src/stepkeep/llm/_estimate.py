"""Estimates the cost of a call whose reply does not report it."""

import re
from typing import Any

import httpx2

# This is about right for English and for code.
_BYTES_PER_TOKEN = 4
# The most that an inline file counts as. An image costs far less than its base64 would as text.
_FILE_BYTES = 8000
# The tokens of a reply whose request sets no limit.
_USUAL_OUTPUT = 4096
# More than any model writes. Some requests give a huge limit to mean none.
_MOST_OUTPUT = 1_000_000

_INLINE_FILE = re.compile(rb"[\w:;,+/=.-]+")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict")

# These show that a request was not sent, and so cost nothing.
NEVER_LEFT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
    httpx2.LocalProtocolError,
)


def prompt_tokens(body: bytes) -> int:
    size = len(body)
    for text in body.split(b'"'):
        if len(text) > _FILE_BYTES and _INLINE_FILE.fullmatch(text[:_FILE_BYTES]):
            size -= len(text) - _FILE_BYTES
    return max(1, size // _BYTES_PER_TOKEN)


def output_tokens(path: str, asked: dict[str, Any]) -> float:
    """Returns the most that the model may write."""
    if "embed" in path.lower():
        return 0
    holders = (asked, asked.get("generationConfig"), asked.get("inferenceConfig"), asked.get("options"))
    limits = (holder.get(name) for holder in holders if isinstance(holder, dict) for name in _LIMITS)
    return next((n for n in limits if isinstance(n, int | float) and 0 < n <= _MOST_OUTPUT), _USUAL_OUTPUT)
