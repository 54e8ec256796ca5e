"""Finds what a call has cost, and has a chat stream report that."""

import contextlib
import enum
import hashlib
import json
import re
from typing import Any, NamedTuple

import httpx2

from stepkeep.llm._estimate import output_tokens, prompt_tokens
from stepkeep.llm._stream import parse

# The names that providers give to counts of tokens. A total is used if there is one.
_TOTALS = ("total_tokens", "totalTokens", "totalTokenCount")
_OLLAMA = ("prompt_eval_count", "eval_count")
_COUNTS = (
    *_TOTALS,
    *_OLLAMA,
    *("prompt_tokens", "completion_tokens", "inputTokens", "outputTokens"),
    *("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    *("promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount", "toolUsePromptTokenCount"),
)
_HOLDERS = ("message", "response", "interaction", "x_groq", "delta")

_PROMPTS = ("messages", "prompt", "contents", "content", "input", "inputs", "instances", "requests")
_MODEL_IN_PATH = re.compile(r"/(models?|deployments)/")
# These calls are free, or not priced by the token.
_TOKENLESS_PATH = re.compile(r"(?i)(count[-_]?tokens|input_tokens|tokenize|moderations|audio/speech|images/\w+)$")


class Ending(enum.Enum):
    """How far a call came."""

    # The request was never sent, or its status says that no model worked on it.
    REFUSED = enum.auto()
    # The request was sent, and its reply was not streamed and did not arrive.
    LOST = enum.auto()
    BROKE_OFF = enum.auto()
    ANSWERED = enum.auto()


class Cost(NamedTuple):
    """The sidecar counts each `id` once. With none, the cost is this call's alone."""

    unit: str
    amount: float
    id: str = ""


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _counts_in(value: Any, names: tuple[str, ...] = _COUNTS) -> dict[str, float]:
    return {name: n for name, n in _fields(value).items() if name in names and isinstance(n, int | float)}


def _total(counts: dict[str, float]) -> float:
    return next((counts[name] for name in _TOTALS if name in counts), sum(counts.values()))


class Usage:
    def __init__(self, request: httpx2.Request) -> None:
        path = request.url.path
        asked = parse(request.content) or {}
        has_model = asked.get("model") is not None or bool(_MODEL_IN_PATH.search(path))
        has_prompt = any(asked.get(name) is not None for name in _PROMPTS) or path.endswith("/responses")
        # This is false for a request that only reads or cancels an earlier reply.
        self._creates = request.method == "POST" and not path.endswith("/cancel")
        self._costs_tokens = (has_model and has_prompt and not _TOKENLESS_PATH.search(path)) or path.endswith(
            "/batches"
        )
        self._in_background = asked.get("background") is True
        # These are estimates, and are 0 unless the request costs tokens.
        is_prompt = self._creates and self._costs_tokens
        self.prompt_tokens = prompt_tokens(request.content) if is_prompt else 0
        self._output_tokens = output_tokens(path, asked) if is_prompt else 0
        # The newest value of each count, because a stream reports running totals.
        self._counts: dict[str, float] = {}
        self._iterations: list[Any] = []
        self._messages = 0
        # The ID of a reply that is made in the background, and its newest status.
        self._job = ""
        self._status: Any = None

    def note(self, message: dict[str, Any]) -> None:
        if not message:
            return
        self._messages += 1
        self._counts |= _counts_in(message, _OLLAMA)
        for holder in (message, *(_fields(message.get(name)) for name in _HOLDERS)):
            usage = _fields(holder.get("usage"))
            meta = _fields(holder.get("meta"))
            for counts in (usage, usage.get("billed_units"), meta.get("billed_units"), holder.get("usageMetadata")):
                self._counts |= _counts_in(counts)
            if isinstance(usage.get("iterations"), list):
                self._iterations = usage["iterations"]
        if isinstance(message.get("response"), dict):
            self._note_job(message["response"])
        elif message.get("object") in ("response", "interaction"):
            self._note_job(message)

    def note_array(self, body: bytes) -> None:
        """Gemini streams an array, unless it is asked for events."""
        with contextlib.suppress(ValueError):
            for chunk in json.loads(body) if body.lstrip().startswith(b"[") else ():
                self.note(_fields(chunk))

    def _note_job(self, response: dict[str, Any]) -> None:
        background = response.get("background")
        if background or (background is None and (self._in_background or not self._creates)):
            self._job = str(response.get("id") or "")
            self._status = response.get("status")

    def _tokens(self) -> float:
        """Adds Anthropic's iterations. Its own counts leave out compactions, advisors, and a model that declined."""
        extras = [each for each in self._iterations if _fields(each).get("type") in ("compaction", "advisor_message")]
        with_extras = _total(self._counts) + sum(_total(_counts_in(each)) for each in extras)
        return max(with_extras, sum(_total(_counts_in(each)) for each in self._iterations))

    def cost(self, ending: Ending) -> Cost | None:
        if self._job:
            return self._cost_of_job()
        if not self._creates:
            return None
        tokens: float = 0
        if self._costs_tokens and ending is Ending.BROKE_OFF:  # The output is reported last.
            tokens = (self._tokens() if self._counts else self.prompt_tokens) + self._messages
        elif self._counts:
            tokens = self._tokens()
        elif self._costs_tokens and ending is Ending.ANSWERED:
            return Cost("unmetered_calls", 1)
        elif ending is Ending.LOST:
            tokens = self.prompt_tokens + self._output_tokens
        return Cost("tokens", tokens) if tokens > 0 else None

    def _cost_of_job(self) -> Cost | None:
        """Returns a job's cost under one ID for every call, because each later poll reports the cost again."""
        once = hashlib.sha256(self._job.encode(errors="replace")).hexdigest()
        if self._status in ("queued", "in_progress"):
            estimate = self.prompt_tokens + self._output_tokens
            return Cost("reserved_tokens", estimate, once) if estimate else None
        if self._counts:
            return Cost("tokens", self._tokens(), once)
        return Cost("unmetered_calls", 1, once) if self._status == "completed" else None


def asking_for_usage(request: httpx2.Request) -> httpx2.Request | None:
    """Returns a chat stream's request with include_usage, which such a stream needs to report any.

    It returns None for another request, or one whose body is signed.
    """
    is_signed = "x-amz-date" in request.headers or "content-digest" in request.headers
    if is_signed or not request.url.path.endswith("/completions"):
        return None
    asked = parse(request.content) or {}
    options = _fields(asked.get("stream_options"))
    if asked.get("stream") is not True or options.get("include_usage") is True:
        return None
    body = json.dumps(asked | {"stream_options": options | {"include_usage": True}}).encode()
    headers = request.headers.copy()
    for name in ("content-length", "transfer-encoding"):
        headers.pop(name, None)
    return httpx2.Request(request.method, request.url, headers=headers, content=body, extensions=request.extensions)


def refuses_usage(status: int, body: bytes) -> bool:
    """Returns whether a server has refused a request for having that option."""
    return status in (400, 422) and (b"stream_options" in body or b"include_usage" in body)


def without_usage(event: bytes) -> bytes:
    """Returns an event as it would be without that option. The caller may count on every chunk having a choice."""
    if re.search(rb'"choices":\s*\[\s*\]', event) and re.search(rb'"usage":\s*\{', event):
        return b""
    return re.sub(rb',\s*"usage":\s*null', b"", event)
