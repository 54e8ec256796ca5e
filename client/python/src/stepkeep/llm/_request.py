"""What identifies a request, and what of it must never be stored."""

import base64
import contextlib
import hashlib
import json
import re
from typing import Any
from urllib.parse import quote_plus, unquote_to_bytes

import httpx2

from stepkeep._values.credential import CREDENTIAL, MASK, hide_in_urls, note_in_path

# The shortest secret that is hidden. A local server is often given an ordinary word as its key, and that word must not
# vanish from a model's answer.
IN_ERROR = 8
IN_RESULT = 20


class Secrets:
    def __init__(self, request: httpx2.Request) -> None:
        found: list[bytes] = []
        for name, value in request.headers.raw:
            if CREDENTIAL.search(name.decode()):  # the words of "Bearer KEY" or "a=KEY; b=KEY"
                found += re.split(rb'[\s;,="]+', value)
                if value.startswith(b"Basic "):
                    with contextlib.suppress(ValueError):
                        found.append(base64.b64decode(value[6:]).partition(b":")[2])
        for parameter, text in request.url.params.multi_items():
            if CREDENTIAL.search(parameter):
                found += [text.encode(), quote_plus(text).encode()]
        self._longest_first = sorted(found, key=len, reverse=True)
        self._key_in_path = self._find_in(request.url.raw_path.partition(b"?")[0]).decode()
        if self._key_in_path:
            note_in_path(self._key_in_path)

    def _find_in(self, path: bytes) -> bytes:
        """Returns the secret that a path has, as it is written there."""
        for secret in self._longest_first:
            if len(secret) < IN_ERROR:
                break
            if secret in path:
                return secret
            for part in path.split(b"/"):
                if secret in unquote_to_bytes(part):
                    return part
        return b""

    def restore_in(self, location: str) -> str:
        """Puts the secret back into a replayed redirect, so that the next request has its original path."""
        path, mark, query = location.partition("?")
        return path.replace(MASK, self._key_in_path or MASK) + mark + query

    def hide(self, text: bytes, shortest: int) -> bytes:
        for secret in self._longest_first:
            if len(secret) >= shortest:
                text = text.replace(secret, MASK.encode())
        if shortest == IN_ERROR:  # in an answer, a signed link is what was asked for
            text = hide_in_urls(text.decode("latin-1")).encode("latin-1")
        return text

    def hide_in(self, message: str) -> str:
        return self.hide(message.encode(errors="replace"), IN_ERROR).decode(errors="replace")


def fingerprint(request: httpx2.Request) -> dict[str, Any]:
    """Returns the input of a request's step. The host, the headers and credentials may change between executions."""
    params = request.url.params
    return {
        "method": request.method,
        "path": request.url.raw_path.partition(b"?")[0].decode(),
        "query": {name: params.get_list(name) for name in params if not CREDENTIAL.search(name)},
        **_body(request.content, request.headers.get("content-type", "")),
    }


def _body(body: bytes, content_type: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        text = json.dumps(json.loads(body.decode()), ensure_ascii=False, allow_nan=False)
        return {"json": json.loads(re.sub("[\ud800-\udfff]", "\ufffd", text))}
    boundary = re.search(r'boundary="?([^";]+)', content_type)
    if boundary:
        return {"parts": _parts(body, boundary[1].encode())}
    return {"sha256": hashlib.sha256(body).hexdigest()}


def _parts(body: bytes, boundary: bytes) -> dict[str, list[str]]:
    """Returns a multipart body without its field order, file names and file types, which vary between runs."""
    fields: dict[str, list[str]] = {}
    for part in body.split(b"--" + boundary):
        head, blank, content = part.partition(b"\r\n\r\n")
        if blank:
            name = re.search(r'; *name="([^"]*)"', head.decode(errors="replace"), re.IGNORECASE)
            digest = hashlib.sha256(content.removesuffix(b"\r\n")).hexdigest()
            fields.setdefault(name[1] if name else "", []).append(digest)
    return fields
