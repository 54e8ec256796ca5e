"""Recognizes credentials by their names, so that none is recorded."""

import enum
import re
import threading

MASK = "[hidden]"

# Matches the name of a header or query parameter that may hold a credential. It does not match names such as
# page_token, which are part of what a request asks for.
CREDENTIAL = re.compile(
    r"auth|cookie|credential|password|secret|signature|key$|^(sig|token)$|(access|api|security|session)[-_]?token$",
    re.IGNORECASE,
)
# Matches the name of an attribute that certainly holds a credential. It spares `author` and `cache_key`.
SECRET = re.compile(
    r"authorization$|cookie|credential|passw(or)?d|passphrase|secret|(api|access|private)[-_]?key|(?<!page_)token$",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"idempotency|author(?!i[sz])", re.IGNORECASE)
# Matches a query parameter, including one after an ampersand that HTML or JSON has escaped.
_PARAMETER = re.compile(r"""([?&](?:amp;)?|\\u0026)([\w.-]+)=[^\s&"'<>#\\]+""", re.ASCII)
_PASSWORD = re.compile(r'(://[^\s/:@]*:)[^\s/?#"]+@', re.ASCII)

# Bounds what a process remembers of keys that rotate.
_MAX_KEYS_IN_PATHS = 256
# The newest is last.
_keys_in_paths: tuple[str, ...] = ()
_noting = threading.Lock()


def note_in_path(key: str) -> None:
    """Makes `hide_in_urls` hide a key that appears in a request's path.

    No name identifies the key there, and HTTP clients put the URL in errors that may later be recorded.
    """
    global _keys_in_paths
    with _noting:
        others = [known for known in _keys_in_paths if known != key]
        _keys_in_paths = (*others, key)[-_MAX_KEYS_IN_PATHS:]


def hide_in_urls(text: str) -> str:
    """Hides credentials in any URLs in the text. A password's mask has no brackets, so that the URL stays valid."""
    for key in _keys_in_paths:
        text = text.replace(key, MASK)
    text = _PASSWORD.sub(r"\1hidden@", text)
    return _PARAMETER.sub(lambda m: f"{m[1]}{m[2]}={MASK}" if CREDENTIAL.search(m[2]) else m[0], text)


def is_credential(name: str, value: object) -> bool:
    """Returns whether an attribute may hold a credential."""
    if isinstance(value, str | bytes) and not isinstance(value, enum.Enum):
        return bool(value and (SECRET.search(name) or (CREDENTIAL.search(name) and not _HARMLESS.search(name))))
    return type(value) is int and bool(SECRET.search(name))
