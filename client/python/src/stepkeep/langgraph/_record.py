"""How a thread is laid out in a workflow. Stored threads depend on every byte of this.

A record is one of the workflow's checkpoints, and the word keeps it apart from LangGraph's.
The sidecar finds the newest record of a name in constant time, so the names are the index:

    thread               the first record
    checkpoint /NS ID    a checkpoint of LangGraph with its metadata
    newest /NS           the ID of the checkpoint that a namespace goes on from
    behind /NS ID        that checkpoint came after one with a greater ID (see _history.py)
    writes /NS ID        what one task wrote after that checkpoint, and the number of
                         the record of this name before it

A record is one line of JSON, then the serializer's bytes as they are. Bytes that repeat
from one checkpoint to the next are what lets the sidecar store them once.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, unquote

from stepkeep._errors import Invalid

FORMAT = "langgraph/1"

# In bytes. With them every workflow ID and name is within the sidecar's 256.
_THREAD_LIMIT = 246
_NAMESPACE_LIMIT = 140
_CHECKPOINT_ID_LIMIT = 100

_NOTE_CHARACTERS = 100

# Spelled out, since what Unicode calls printable changes between versions of Python.
_UNSAFE = re.compile(r"[%#\x00-\x20\x7f-\x9f\ud800-\udfff]")

Serialized = tuple[str, bytes]
"""A value as LangGraph's serializer gives it: a type and bytes."""


@dataclass(frozen=True)
class Record:
    header: dict[str, Any]
    values: Sequence[Serialized] = ()

    def encode(self) -> bytes:
        line = json.dumps({**self.header, "values": [(kind, len(data)) for kind, data in self.values]})
        return b"".join([line.encode(), b"\n", *(data for _, data in self.values)])

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        """Raises ValueError for bytes that encode did not make."""
        try:
            offset = encoded.index(b"\n") + 1
            header = json.loads(encoded[:offset])
            values = []
            for kind, size in header.pop("values"):
                values.append((kind, encoded[offset : offset + size]))
                offset += size
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            raise ValueError("it has no header") from error
        if offset != len(encoded):
            raise ValueError(f"it has {len(encoded)} bytes, and its header says {offset}")
        return cls(header, values)


def workflow_id(thread_id: str) -> str:
    return "langgraph/" + _word(thread_id, _THREAD_LIMIT)


def newest_name(namespace: str) -> str:
    return f"newest /{_word(namespace, _NAMESPACE_LIMIT)}"


def checkpoint_name(namespace: str, checkpoint_id: str) -> str:
    return checkpoint_prefix(namespace) + _whole_word(checkpoint_id)


def checkpoint_prefix(namespace: str | None) -> str:
    """What the names of a namespace's checkpoints start with, or with None those of all."""
    return "checkpoint /" if namespace is None else f"checkpoint /{_word(namespace, _NAMESPACE_LIMIT)} "


BEHIND_PREFIX = "behind /"


def behind_name(namespace: str, checkpoint_id: str) -> str:
    return f"{BEHIND_PREFIX}{_word(namespace, _NAMESPACE_LIMIT)} {_whole_word(checkpoint_id)}"


def checkpoint_marked_by(behind: str) -> str:
    """Returns the name of the checkpoint that a record "behind" is about."""
    return checkpoint_prefix(None) + behind.removeprefix(BEHIND_PREFIX)


def writes_name(namespace: str, checkpoint_id: str) -> str:
    return f"writes /{_word(namespace, _NAMESPACE_LIMIT)} {_whole_word(checkpoint_id)}"


def checkpoint_id_in(name: str) -> str:
    return unquote(name.rpartition(" ")[2], errors="surrogatepass")


def note(text: str) -> str:
    """Fits text for the column "after step" of a list. It is for people, and never read back."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in "%# " else "?", text[:_NOTE_CHARACTERS])


def _word(text: str, limit: int) -> str:
    """Gives any text a spelling of its own that has no spaces and fits in limit bytes.

    Text that is too long keeps its start, then "#" and its hash. No other spelling has a "#".
    """
    escaped = _escape(text).encode()
    if len(escaped) <= limit:
        return escaped.decode()
    ending = "#" + hashlib.sha256(escaped).hexdigest()
    return escaped[: limit - len(ending)].decode(errors="ignore") + ending


def _whole_word(checkpoint_id: str) -> str:
    """A checkpoint ID is never shortened, since a history is sorted by the IDs in the names."""
    escaped = _escape(checkpoint_id)
    size = len(escaped.encode())
    if size > _CHECKPOINT_ID_LIMIT:
        raise Invalid(f"the checkpoint ID is {size} bytes when escaped, over the limit of {_CHECKPOINT_ID_LIMIT}")
    return escaped


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: quote(found[0], errors="surrogatepass"), text)
