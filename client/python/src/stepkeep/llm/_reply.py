"""The recorded form of a response: a step's result, or the details of its error.

docs/integrations/model-calls.md describes the format.
"""

import base64
import contextlib
import email.utils
import math
import re
import time
from dataclasses import dataclass, replace
from typing import Any

import httpx2

from stepkeep.llm._request import Secrets

# Leaves room, in the details of an error, for JSON's escapes.
MAX_FAILURE_BODY = 16 << 10
# The longest Retry-After, in seconds, that a library waits for by default. At a longer one it gives up.
_LONGEST_DELAYS = {"OpenAI": 120, "Anthropic": math.inf}
_LONGEST_DELAY_OF_OTHERS = 60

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

    def without_delay(self, user_agent: str) -> "Reply":
        """Returns the reply with its retry delay shortened, so that a library retries at once during a replay.

        A delay so long that the library may have given up is kept, so that it gives up again. The delay is never 0,
        which some libraries treat as absent.
        """
        longest = next((n for name, n in _LONGEST_DELAYS.items() if name in user_agent), _LONGEST_DELAY_OF_OTHERS)
        if self.status < 400 or self.headers.get("x-should-retry") == "false" or _delay(self.headers) > longest:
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
    # A date will have passed on a replay, where a library that gave up at it would then try again.
    with contextlib.suppress(KeyError, ValueError):
        seconds = email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
        if seconds > 0:
            headers.setdefault("retry-after-ms", str(round(seconds * 1000)))
    return Reply(response.status_code, headers)


def _delay(headers: dict[str, str]) -> float:
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    return 0
