"""Recognizes a request for a credential, and a reply that issues one."""

import json
import re
from typing import Any

import httpx2

from stepkeep._values.credential import MASK
from stepkeep.llm._stream import parse

_PATH = re.compile(
    r"/oauth2?/(v[\d.]+/)?token$|:generateAccessToken$|/realtime/(client_secrets|(transcription_)?sessions)$"
)
_GRANT_IN_FORM = re.compile(rb"([^\s&]*&)*grant_type=")
# The clouds' identity services ask for these.
_IDENTITY_HEADERS = ("metadata", "metadata-flavor", "x-identity-header")
_TOKENS = ("access_token", "accessToken", "refresh_token", "refreshToken", "id_token")


def is_exchange(request: httpx2.Request) -> bool:
    """Returns whether a request is a credential exchange, which is never a step.

    Its reply is a secret that expires, and a library makes it only when its process has no fresh token.
    """
    if _PATH.search(request.url.path) or any(name in request.headers for name in _IDENTITY_HEADERS):
        return True
    asked = parse(request.content)
    if asked is None:
        return bool(_GRANT_IN_FORM.match(request.content))
    return "grant_type" in asked or "grantType" in asked


def without_tokens(message: dict[str, Any]) -> bytes | None:
    """Returns what to record of a reply that issues tokens although its request did not look like an exchange."""
    hidden = {name: MASK for name in _TOKENS if isinstance(message.get(name), str)}
    return json.dumps(message | hidden).encode() if hidden else None
