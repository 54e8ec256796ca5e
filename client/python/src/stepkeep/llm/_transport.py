"""The transports for httpx2, and the bodies of their responses."""

import asyncio
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TypeVar

import httpx2

from stepkeep._errors import Invalid
from stepkeep._execution.position import Frame, required
from stepkeep._runtime.drive import Operation, block, drive, in_thread
from stepkeep.llm._call import Call, Wire
from stepkeep.llm._exchange import is_exchange
from stepkeep.llm._proxy import default_async_base, default_base

T = TypeVar("T")

# The streams that are closed but still being recorded, by where their steps began.
_closing: weakref.WeakValueDictionary[tuple[Frame, str], "_Exchange"] = weakref.WeakValueDictionary()


class _Exchange(Wire, httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Both ends of a call: the wire to the model, and the body that its caller reads."""

    def __init__(self, request: httpx2.Request) -> None:
        self._call = Call(self, request)
        self._place: tuple[Frame, str] | None = None

    async def open(self, name: str) -> httpx2.Response:
        call = self._call
        try:
            position = required(f"step {name!r}")
            self._place = position.frame, position.key("a step", name)
        except Invalid as error:
            call.failed(error)
        else:
            # The collector closes the stream of a loop that breaks, and cannot wait for its record.
            earlier = _closing.get(self._place)
            if earlier:
                await self.run(earlier._call.wait(to_the_end=True))
            await call.begin(name, position)
        if call.head is None:
            assert call.error is not None
            raise call.error
        headers = [(header.encode(), value.encode()) for header, value in call.headers().items()]
        return httpx2.Response(call.head.status, headers=headers, stream=self)

    async def _next(self) -> bytes | None:
        call = self._call
        if not call.unread:
            await self.run(call.wait(to_the_end=False))
        if call.unread:
            return call.unread.popleft()
        if call.error is not None:
            raise call.error
        return None

    async def _close(self) -> None:
        """Waits for the record, so that the caller goes on only from that, unless it is being interrupted."""
        if self._place is not None and self._call.live():
            _closing[self._place] = self
        if isinstance(sys.exception(), Exception | None):
            await self.run(self._call.wait(to_the_end=True))
        elif not isinstance(sys.exception(), GeneratorExit):  # the collector, on a thread that the record may need
            await self.run(self._call.leave(sys.exception()))


class _Blocking(_Exchange):
    def __init__(self, base: httpx2.BaseTransport, request: httpx2.Request) -> None:
        super().__init__(request)
        self._base = base
        self._response: httpx2.Response | None = None

    async def run(self, operation: Operation[T]) -> T:
        return block(operation)

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        self._response = self._base.handle_request(request)
        self._chunks = self._response.iter_bytes()
        return self._response

    async def receive(self) -> bytes | None:
        return next(self._chunks, None)

    async def hang_up(self) -> None:
        if self._response is not None:
            self._response.close()

    def spawn(self, work: Operation[None]) -> Callable[[], object]:
        in_thread(lambda: block(work))
        return lambda: None  # it stops at its next chunk

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := block(self._next())) is not None:
            yield chunk

    def close(self) -> None:
        block(self._close())


class _Async(_Exchange):
    def __init__(self, base: httpx2.AsyncBaseTransport, request: httpx2.Request) -> None:
        super().__init__(request)
        self._base = base
        self._response: httpx2.Response | None = None

    async def run(self, operation: Operation[T]) -> T:
        return await drive(operation)

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        self._response = await self._base.handle_async_request(request)
        self._chunks = self._response.aiter_bytes()
        return self._response

    async def receive(self) -> bytes | None:
        return await anext(self._chunks, None)

    async def hang_up(self) -> None:
        if self._response is not None:
            await self._response.aclose()

    def spawn(self, work: Operation[None]) -> Callable[[], object]:
        self._task = asyncio.create_task(work)
        return self._task.cancel

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._next()) is not None:
            yield chunk

    async def aclose(self) -> None:
        await self._close()


class Transport(httpx2.BaseTransport):
    """Runs each request as a step of the current workflow, and refuses one outside a workflow.

    `base` sends the requests. `step` names the steps: llm, llm#2 and so on. A request for a credential, such as an
    OAuth exchange, is sent as it is and never recorded.

    A streamed reply arrives as it is sent, except for its last event, which waits until the whole reply is recorded. If
    you close the stream early, the rest is still read and recorded.

    A status of 400 or more, a broken connection and a timeout are recorded as failures, and a replay sees them again.
    The tokens that a reply reports are added to the workflow's spending as "tokens".
    """

    def __init__(self, base: httpx2.BaseTransport | None = None, *, step: str = "llm") -> None:
        self._base = base or default_base()
        self._step = step

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        if is_exchange(request):
            return self._base.handle_request(request)
        return block(_Blocking(self._base, request).open(self._step))

    def close(self) -> None:
        self._base.close()


class AsyncTransport(httpx2.AsyncBaseTransport):
    """The asyncio version of `Transport`. A call that the workflow cancels is recorded as cut off."""

    def __init__(self, base: httpx2.AsyncBaseTransport | None = None, *, step: str = "llm") -> None:
        self._base = base or default_async_base()
        self._step = step

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        if is_exchange(request):
            return await self._base.handle_async_request(request)
        return await _Async(self._base, request).open(self._step)

    async def aclose(self) -> None:
        await self._base.aclose()
