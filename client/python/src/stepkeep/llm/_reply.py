"""The recorded form of a response, which docs/llm.md describes: a step's result, or the details of its error."""

import base64
import contextlib
import email.utils
import re
import time
from dataclasses import dataclass, replace
from typing import Any

import httpx2

from stepkeep.llm._request import Secrets

# Leaves room, in the details of an error, for JSON's escapes.
MAX_FAILURE_BODY = 16 << 10
# The longest Retry-After, in seconds, that every library waits for.
_MAX_RETRY_DELAY = 60

# Any other header might be a credential.
_KEPT_HEADER = re.compile(
    r"content-(type|disposition)|location|retry-after(-ms)?|x-should-retry|(x-)?request-id"
    r"|openai-(processing|poll-after)-ms|(x|anthropic)-ratelimit-.*"
)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes = b""
    # The step whose result is the body, in a failure that has no room for it.
    body_step: str = ""

    def document(self) -> dict[str, Any]:
        head = {"status": self.status, "headers": self.headers}
        if self.body_step:
            return {**head, "body_step": self.body_step}
        if not re.search(rb"[\0-\x08\x0b\x0c\x0e-\x1f]", self.body):
            with contextlib.suppress(UnicodeDecodeError):
                return {**head, "body": self.body.decode()} if self.body else head
        return {**head, "body_base64": base64.b64encode(self.body).decode()}

    def without_delay(self) -> "Reply":
        """Has a library retry at once. Some take a delay of 0 for none given."""
        if self.status < 400 or self.headers.get("x-should-retry") == "false":
            return self
        return replace(self, headers={**self.headers, "retry-after-ms": "1", "retry-after": "0"})


def reply_in(document: Any) -> Reply | None:
    match document:
        case {"status": int(status)}:
            body = document.get("body", "").encode() + base64.b64decode(document.get("body_base64", ""))
            return Reply(status, document.get("headers", {}), body, document.get("body_step", ""))
    return None


def head_of(response: httpx2.Response, secrets: Secrets) -> Reply:
    headers = {name: secrets.hide_in(value) for name, value in response.headers.items() if _KEPT_HEADER.fullmatch(name)}
    # A library that gave up at a long delay would try again once a replay had removed it.
    if response.status_code >= 400 and _delay(headers) > _MAX_RETRY_DELAY:
        headers["x-should-retry"] = "false"
    return Reply(response.status_code, headers)


def _delay(headers: dict[str, str]) -> float:
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with contextlib.suppress(KeyError, ValueError):
        return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0
