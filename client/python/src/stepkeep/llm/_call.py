"""Runs one HTTP request as a step. Its coroutines serve both APIs, and suspend only under asyncio."""

import collections
import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import httpx2

from stepkeep import _limit as limit
from stepkeep._errors import Halt, Invalid, StepError, StepkeepError
from stepkeep._execution import loop_hooks
from stepkeep._execution.position import Position
from stepkeep._failure import Failure
from stepkeep._runtime.drive import Latch, Operation, Wait
from stepkeep._values.value import Value
from stepkeep.llm import _held
from stepkeep.llm._attachment import attach, attached
from stepkeep.llm._estimate import NEVER_LEFT
from stepkeep.llm._exchange import without_tokens
from stepkeep.llm._reply import MAX_FAILURE_BODY, Reply, head_of, reply_in
from stepkeep.llm._request import IN_ERROR, IN_RESULT, Secrets, fingerprint
from stepkeep.llm._stream import Stream, parse
from stepkeep.llm._usage import Ending, Usage, asking_for_usage, refuses_usage, without_usage

T = TypeVar("T")

# The code of a whole reply that reports an error.
_REPLY = "llm_reply"
# What a caller gets for the other codes. "timeout" is from the Go SDK.
_ERRORS: dict[str, Callable[[str], Exception]] = {
    "llm_connection": httpx2.NetworkError,
    "llm_timeout": httpx2.ReadTimeout,
    "timeout": httpx2.ReadTimeout,
}


class Wire(Protocol):
    """The blocking or the asyncio way to make one request."""

    async def run(self, operation: Operation[T]) -> T: ...

    async def send(self, request: httpx2.Request) -> httpx2.Response: ...

    async def receive(self) -> bytes | None:
        """Returns the next of the decoded body, or None at its end."""

    async def hang_up(self) -> None: ...

    def spawn(self, work: Operation[None]) -> Callable[[], object]:
        """Runs `work` beside the caller, and returns what cancels it, where that can be done."""


class Call:
    """One request. The caller reads `head`, then `unread`, then `error`. While the call is `live`, more may arrive."""

    def __init__(self, wire: Wire, request: httpx2.Request) -> None:
        self.head: Reply | None = None
        self.unread: collections.deque[bytes] = collections.deque()
        self.error: BaseException | None = None
        # The Location header of a live reply. Unlike the recorded one, it has no hidden credentials, so it can be
        # followed.
        self._location: str | None = None
        # The body of a live reply whose record has its tokens hidden.
        self._with_tokens: bytes | None = None
        self._wire = wire
        self._request = request
        self._secrets = Secrets(request)
        self._usage = Usage(request)
        # What is sent in place of the request, to get usage that the caller did not ask for.
        self._with_usage = asking_for_usage(request)
        self._stream: Stream | None = None
        self._passed: list[bytes] = []
        self._size = 0
        # The step that has the body of the failure or the cut-off, if that is too long for its details.
        self._body_step = ""
        self._ending = False
        # The status of the live response, once there is one.
        self._status: int | None = None
        self._never_left = False
        # Whether it replays a stream that the workflow cut off, and has yet to come to that point.
        self._is_cut_off = False
        self._ended: Latch[None] = Latch()
        self._changed: Latch[None] = Latch()

    async def begin(self, name: str, position: Position) -> None:
        self._frame = position.frame
        try:
            beginning = _held.begin(name, fingerprint(self._request), self._progress, self._usage.prompt_tokens)
            self._held = await self._wire.run(beginning)
        except StepkeepError as error:
            await self._give_failure(error)
            self.head = self.head and self.head.without_delay(self._request.headers.get("user-agent", ""))
            return
        so_far = reply_in(self._held.progress)
        if so_far is not None:
            self.head = so_far
            self.unread.append(await self._body_of(so_far))
            self._is_cut_off = True
        elif self._held.step is None:
            self._answer(self._held.result)
        else:
            await self._advance(self._send())
        if self.live():
            assert self._held.step is not None
            self._frame.held[self._held.step.id] = self._outlast
            self._cancel = self._wire.spawn(self._pump())

    async def _give_failure(self, error: StepkeepError) -> None:
        seen = reply_in(error.details) if isinstance(error, StepError) else None
        self.failed(error)
        if seen is not None and seen.body_step:
            self.unread.append(await self._body_of(seen))

    async def _body_of(self, seen: Reply) -> bytes:
        return await self._wire.run(attached(self._frame.execution, seen.body_step)) if seen.body_step else seen.body

    async def _fitted(self, seen: Reply) -> Reply:
        """An operation that returns a reply as the details of an error can hold it."""
        if len(seen.body) <= MAX_FAILURE_BODY:
            return seen
        assert self._held.step is not None
        self._body_step = await attach(self._frame.execution, self._held.step.id, seen.body)
        return replace(seen, body=b"", body_step=self._body_step)

    def headers(self) -> dict[str, str]:
        assert self.head is not None
        headers = dict(self.head.headers)
        if "location" in headers:
            headers["location"] = self._location or self._secrets.restore_in(headers["location"])
        return headers

    def _progress(self) -> dict[str, Any] | None:
        seen = self._seen() if self._stream is not None else None
        if seen is None or (len(seen.body) > MAX_FAILURE_BODY and not self._body_step):
            return None
        return replace(seen, body_step=self._body_step).document()

    def live(self) -> bool:
        return self._stream is not None and not self._ended

    async def _pump(self) -> None:
        """Reads the stream without waiting for the caller, so that it is recorded even if nobody reads it."""
        with contextlib.suppress(BaseException):  # it is in self.error
            while self.live():
                await self._advance(self._relay())
                changed = self._changed
                self._changed = Latch()
                changed.set(None)
            await self._wire.hang_up()

    async def wait(self, *, to_the_end: bool) -> None:
        """An operation that waits for something to read, or for the step to end.

        An interruption gives the stream up.
        """
        if self._is_cut_off:
            self._is_cut_off = False
            try:
                await self._held.reach_cut_off()
            except StepkeepError as error:
                self.failed(error)
        try:
            while self.live():
                changed = Latch() if to_the_end else self._changed
                if self.unread and not to_the_end:
                    return
                assert self._held.step is not None
                cutoff = self._held.step._cutoff
                await Wait(self._ended, changed, *cutoff.latches, until=cutoff.until)
                self._held.step.check()
        except BaseException as error:
            await self.leave(error)
            raise

    async def leave(self, why: BaseException | None) -> None:
        """An operation that gives a stream's step up, unless it has an outcome."""
        if self._is_cut_off:
            self._is_cut_off = False
            await self._held.abandon(why)
        elif self.live() and not self._ending:
            self.error = Invalid("the stream was given up")
            self._ending = True
            self._ended.set(None)
            # The caller gets no more than it has read, and nor does a replay.
            del self._passed[len(self._passed) - len(self.unread) :]
            self.unread.clear()
            is_cut_off = self._held.is_cut_off_by(why)
            try:
                with contextlib.suppress(StepkeepError, Halt):
                    if is_cut_off and (seen := self._seen()):
                        await self._fitted(seen)
                    await self._spend(Ending.BROKE_OFF)
            finally:
                self._cancel()
                await self._held.abandon(why)

    async def _outlast(self) -> None:
        """Waits for a stream that is still open when the enclosing function returns."""
        with contextlib.suppress(Halt, TimeoutError):
            await self.wait(to_the_end=True)

    def failed(self, error: StepkeepError) -> None:
        """Sets the response for a failure that is recorded, or for a call that was refused."""
        code, seen = (error.code, reply_in(error.details)) if isinstance(error, StepError) else ("", None)
        if code in _ERRORS:
            self.error = _ERRORS[code](str(error))
            self.error.__cause__ = error
        elif code != _REPLY or seen is None:
            self.error = error
        if seen is None and self.head is None and self.error is error:
            seen = self._refusal(error)
            self.error = None if seen else error
        if seen is not None and self.head is None:
            self.head = seen
            self.unread.append(seen.body)

    def _refusal(self, error: StepkeepError) -> Reply | None:
        """Returns a refusal as a 400 response for libraries that would retry an exception but obey a response."""
        if "x-stainless-retry-count" not in self._request.headers:
            return None
        body = json.dumps({"error": {"type": "stepkeep", "message": str(error)}}).encode()
        return Reply(400, {"content-type": "application/json", "x-should-retry": "false"}, body)

    def _answer(self, result: Value) -> None:
        self.head = reply_in(parse(result.data))
        if self.head is None:
            self.failed(Invalid("the recorded result of a model call is not a reply; give the transport another step"))
        else:
            self.unread.append(self._with_tokens or self.head.body)

    async def _advance(self, work: Operation[Reply | None]) -> None:
        """Ends the step if `work` returns a reply or raises."""
        ending: Reply | BaseException | None
        try:
            with loop_hooks.ignored():
                ending = await work
        except Failure as failure:
            ending = failure
        except Exception as error:
            self._never_left = isinstance(error, NEVER_LEFT)
            ending = self._broken(error)
        except BaseException as interruption:
            ending = interruption
        if ending is not None and self._ending:  # The stream was given up meanwhile.
            await self._wire.hang_up()
        elif ending is not None:
            try:
                await self._end(ending)
            except BaseException as error:
                self.error = error
                raise
            finally:
                self._ended.set(None)
                await self._wire.hang_up()

    async def _end(self, ending: Reply | BaseException) -> None:
        self._ending = True
        run = self._wire.run
        stream = self._stream
        how_far = self._how_far(ending)
        if isinstance(ending, BaseException):
            self._held.note(ending)
        try:
            # This comes first, since no step begins once the budget is spent.
            if isinstance(ending, Failure) and ending.details is not None:
                ending.details = (await run(self._fitted(ending.details))).document()
        except BaseException as halt:
            ending = halt
        try:
            await run(self._spend(how_far))
        except BaseException as halt:
            ending = halt
        try:
            if isinstance(ending, BaseException):
                await run(self._held.fail(ending))
            else:
                result = await run(self._held.succeed(Value(json.dumps(ending.document()).encode(), True)))
                if stream is None:
                    self._answer(result)
        except StepkeepError as error:
            if stream is None:
                await self._give_failure(error)
            else:
                self.failed(error)
        if stream is not None and self.error is None:
            self.unread.append(self._last())

    def _how_far(self, ending: Reply | BaseException) -> Ending:
        if self._status is None:
            return Ending.REFUSED if self._never_left else Ending.LOST
        if self._status >= 300:
            return Ending.REFUSED
        if isinstance(ending, Reply):
            return Ending.ANSWERED
        return Ending.LOST if self._stream is None else Ending.BROKE_OFF

    async def _spend(self, ending: Ending) -> None:
        cost = self._usage.cost(ending)
        if cost is not None:
            await self._held.spend(*cost)

    async def _read(self) -> bytes | None:
        assert self._held.step is not None
        self._held.step.check()
        chunk = await self._wire.receive()
        self._size += len(chunk or b"")
        if self._size > limit.VALUE:
            raise self._failure("too_large", f"the reply is over the limit of {limit.VALUE >> 20} MiB", self._seen())
        return chunk

    async def _send(self) -> Reply | None:
        self._status = None
        response = await self._wire.send(self._with_usage or self._request)
        self._status = response.status_code
        head = head_of(response, self._secrets)
        self._location = response.headers.get("location")
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        lines = media_type == "application/x-ndjson"
        if head.status < 300 and (lines or media_type == "text/event-stream"):
            self.head = head
            self._stream = Stream(self._usage.note, lines=lines)
            return None
        chunks = []
        while (chunk := await self._read()) is not None:
            chunks.append(chunk)
        body = b"".join(chunks)
        if self._with_usage and refuses_usage(head.status, body):
            self._with_usage = None
            await self._wire.hang_up()
            return await self._send()
        if head.status >= 400:
            seen = replace(head, body=self._secrets.hide(body, IN_ERROR))
            raise self._failure(_REPLY, f"the reply has status {head.status}", seen)
        if head.status >= 300:  # its body may repeat its location
            return replace(head, body=self._secrets.hide(body, IN_ERROR))
        message = parse(body)
        if message is None and self._request.method == "POST" and media_type == "application/json" and body[:1] == b"{":
            raise EOFError("the reply's JSON is not whole")
        self._usage.note(message or {})
        self._usage.note_array(body)
        hidden = without_tokens(message or {})
        if hidden:
            self._with_tokens = body
            body = hidden
        return replace(head, body=self._secrets.hide(body, IN_RESULT))

    async def _relay(self) -> Reply | None:
        assert self._stream is not None and self.head is not None
        chunk = await self._read()
        if self._ending:
            return None
        for event in self._stream.feed(chunk):
            as_asked = without_usage(event) if self._with_usage else event
            self._passed.append(self._secrets.hide(as_asked, IN_RESULT))
            self.unread.append(self._passed[-1])
        if self._stream.last is None:
            return None
        last = self._last()
        if not self._stream.failed:
            return replace(self.head, body=b"".join(self._passed) + last)
        raise self._failure(_REPLY, f"the stream ended with an error event{self._stream.reason}", self._seen(last))

    def _last(self) -> bytes:
        assert self._stream is not None
        return self._secrets.hide(self._stream.last or b"", IN_ERROR if self._stream.failed else IN_RESULT)

    def _seen(self, last: bytes = b"") -> Reply | None:
        """Returns what the caller has been given."""
        return self.head and replace(self.head, body=b"".join(self._passed) + last)

    def _broken(self, error: Exception) -> Failure:
        code = "llm_timeout" if isinstance(error, httpx2.TimeoutException | TimeoutError) else "llm_connection"
        return self._failure(code, f"{type(error).__name__}: {error}", self._seen())

    def _failure(self, code: str, message: str, seen: Reply | None) -> Failure:
        """Returns a failure whose details are a Reply, until `_end` converts them to JSON that fits the limit."""
        return Failure(self._secrets.hide_in(message), code=code, details=seen)
