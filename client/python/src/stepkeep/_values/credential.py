"""Knows a credential by its name, so that none is recorded."""

import enum
import re
import threading

MASK = "[hidden]"

# The name of a header or a query parameter that may hold a credential. It leaves
# page_token and the like, which say what is asked for.
CREDENTIAL = re.compile(
    r"auth|cookie|credential|password|secret|signature|key$|^(sig|token)$|(access|api|security|session)[-_]?token$",
    re.IGNORECASE,
)
# The name of an attribute that surely holds one, where hiding `author` or `cache_key` would do harm.
SECRET = re.compile(
    r"authorization$|cookie|credential|passw(or)?d|passphrase|secret|(api|access|private)[-_]?key|(?<!page_)token$",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"idempotency|author(?!i[sz])", re.IGNORECASE)
# It takes in an ampersand as HTML and JSON escape it.
_PARAMETER = re.compile(r"""([?&](?:amp;)?|\\u0026)([\w.-]+)=[^\s&"'<>#\\]+""", re.ASCII)
_PASSWORD = re.compile(r'(://[^\s/:@]*:)[^\s/?#"]+@', re.ASCII)

# Bounds what a process remembers of keys that rotate.
_MAX_KEYS_IN_PATHS = 256
# The newest is last.
_keys_in_paths: tuple[str, ...] = ()
_noting = threading.Lock()


def note_in_path(key: str) -> None:
    """Has `hide_in_urls` hide a key that a request has in its path.

    No name marks it there, and HTTP clients put the URL in errors that the caller may go on to record.
    """
    global _keys_in_paths
    with _noting:
        others = [known for known in _keys_in_paths if known != key]
        _keys_in_paths = (*others, key)[-_MAX_KEYS_IN_PATHS:]


def hide_in_urls(text: str) -> str:
    """The URLs stay URLs, which is why a password gets no brackets."""
    for key in _keys_in_paths:
        text = text.replace(key, MASK)
    text = _PASSWORD.sub(r"\1hidden@", text)
    return _PARAMETER.sub(lambda m: f"{m[1]}{m[2]}={MASK}" if CREDENTIAL.search(m[2]) else m[0], text)


def is_credential(name: str, value: object) -> bool:
    """Reports whether an attribute may hold a credential."""
    if isinstance(value, str | bytes) and not isinstance(value, enum.Enum):
        return bool(value and (SECRET.search(name) or (CREDENTIAL.search(name) and not _HARMLESS.search(name))))
    return type(value) is int and bool(SECRET.search(name))
