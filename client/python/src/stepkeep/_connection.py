"""The connection to a sidecar: calls and transfers that ride out its restarts."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import hashlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar, Unpack

import grpc
from google.protobuf import message_factory
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._access import Access, AccessOptions
from stepkeep._cutoff import CutOff, within
from stepkeep._drive import NEVER, Latch, Rule, Wait, drive, offload, pause
from stepkeep._errors import (
    Closed,
    Damaged,
    Forbidden,
    Invalid,
    NoSidecar,
    NoSpace,
    StepkeepError,
    Unavailable,
    from_refusal,
    refused,
)
from stepkeep._link import MAX_CALL, Link
from stepkeep._value import Value
from stepkeep.v1 import agent_pb2, memory_pb2, operator_pb2

T = TypeVar("T")

log = logging.getLogger("stepkeep")

RESEND_DELAY = 0.05
_QUIET_WAIT = 0.5
# A larger value would hold up the other calls on the shared stream.
_MAX_INLINE = 512 << 10
_BLOB_PART = 1 << 20
_MAX_TRANSFERS = 4

_OPTIONS = [
    # A restarted sidecar keeps a local stream's leases for only two seconds.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_metadata_size", 1 << 20),
]

_CALL_FIELDS = {field.message_type.name: field.name for field in pb.Call.DESCRIPTOR.fields if field.message_type}
_METHODS = {
    method.input_type.name: method
    for file in (agent_pb2, memory_pb2, operator_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Holder(Protocol):
    """What holds a lease."""

    def renew_soon(self) -> None: ...
    def halt(self, reason: StepkeepError) -> StepkeepError: ...


def _trailers(error: grpc.RpcError) -> dict[str, Any]:
    trailers: Any = error.trailing_metadata() or ()
    return dict(trailers)


def _from_status(error: grpc.RpcError) -> StepkeepError:
    message = error.details() or error.code().name
    for detail in status_pb2.Status.FromString(_trailers(error).get("grpc-status-details-bin", b"")).details:
        info = error_details_pb2.ErrorInfo()
        if detail.Unpack(info) and info.domain == "stepkeep":
            return refused(info.reason, message, info.metadata.get("park_reason", ""))
    cut_off = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
    return Unavailable(message) if cut_off else StepkeepError(message)


class Connection:
    """Connects on first use. Every method is safe in any thread and on any event loop."""

    def __init__(
        self, address: str | None = None, first_contact: limit.Seconds = 3, **access: Unpack[AccessOptions]
    ) -> None:
        self.address = (address or os.environ.get("STEPKEEP_ADDR") or "127.0.0.1:7420").strip()
        self.owner = limit.printable(f"pid {os.getpid()} on {socket.gethostname()}")
        self.holders: dict[str, Holder] = {}
        self.closed: Latch[None] = Latch()
        self.access = Access(self.address, access)
        self._first_contact = limit.seconds("first_contact", first_contact)
        self._contacted = False
        self._trouble = ""
        # Set by a call that waits for the link. After a token is refused, only that tries it again.
        self._wanted = threading.Event()
        self._link = Link()
        self._transfers = threading.Semaphore(_MAX_TRANSFERS)
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._chores: set[asyncio.Task[None]] = set()

    def _start(self) -> None:
        with self._lock:
            if self._threads or self.closed:
                return
            self._pid = os.getpid()
            self._channel = self.access.channel(_OPTIONS)
            self._loop = asyncio.new_event_loop()
            jobs = (self._keep_linked, self._do_chores)
            self._threads = [threading.Thread(target=job, name="stepkeep", daemon=True) for job in jobs]
            for thread in self._threads:
                thread.start()
            atexit.register(self.close)

    def close(self) -> None:
        with self._lock:
            if self.closed:
                return
            self.closed.set(None)
            self._wanted.set()
        for holder in self.holders.copy().values():
            holder.halt(Closed("the Stepkeep client is closed"))
        if self._threads and self._pid == os.getpid():
            atexit.unregister(self.close)
            self._channel.close()
            for thread in self._threads:
                thread.join()

    def _keep_linked(self) -> None:
        while not self.closed:
            link, spacing = self._link, pause(RESEND_DELAY, self.closed)
            # Until the first contact a failure must show, since it names the cause.
            error = link.serve(self._channel, self._renew, self.access.metadata, patient=self._contacted)
            if error and not link.up:
                self._note(link, error)
            self._link = Link()
            self._link.awaited = link.awaited and not link.up
            link.broken.set(None)
            for lease in self.holders.copy():
                self._renew(lease)  # to claim it on the next stream
            spacing.block()
            if link.forbidden and not self.closed:
                self._wanted.wait()

    def _note(self, link: Link, error: grpc.RpcError) -> None:
        """Takes in why a stream did not come up."""
        refusal = _from_status(error)
        self._trouble = str(refusal)
        if isinstance(refusal, Forbidden):
            self._wanted.clear()
            link.forbidden = str(refusal)
        elif "grpc-status-details-bin" in _trailers(error):  # a sidecar at a limit is worth waiting for
            self._contacted = True
            if not link.awaited:
                link.awaited = True
                log.warning("waiting for the Stepkeep sidecar at %s: %s", self.address, refusal)

    def _renew(self, lease: str) -> None:
        if holder := self.holders.get(lease):
            holder.renew_soon()

    def _do_chores(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(Wait(self.closed).drive())

    def background(self, rule: Callable[[], Rule[None]], until: Latch[Any]) -> None:
        """Runs a rule on the connection's own thread, until it ends or the latch is set."""

        async def chore() -> None:
            with contextlib.suppress(CutOff, Closed):
                await drive(within(Wait(until), rule()))

        def start() -> None:
            task = self._loop.create_task(chore())
            self._chores.add(task)
            task.add_done_callback(self._chores.discard)

        with self._lock:
            if not self.closed:
                self._loop.call_soon_threadsafe(start, context=contextvars.Context())

    async def connect(self) -> Link:
        """Returns the link once it is up. Only a sidecar that has never answered is given up on."""
        if not self._threads:
            self._start()
        began = time.monotonic()
        while not self.closed:
            if self._pid != os.getpid():
                raise Invalid("a Stepkeep client does not survive a fork; create it in the process that uses it")
            link, waited = self._link, time.monotonic() - began
            if link.up:
                self._contacted = True
                return link
            if not self._contacted and waited >= self._first_contact:
                advice = f"{self.access.advice(self._trouble)} ({self._trouble or 'no reply'})"
                raise NoSidecar(f"no Stepkeep sidecar answers at {self.address}; {advice}")
            if waited >= _QUIET_WAIT and not link.awaited:
                link.awaited = True
                log.warning("waiting for the Stepkeep sidecar at %s", self.address)
            longest = min(NEVER if link.awaited else _QUIET_WAIT, NEVER if self._contacted else self._first_contact)
            self._wanted.set()
            await Wait(link.up, link.broken, self.closed, until=began + longest)
            if link.forbidden:
                raise Forbidden(link.forbidden)
        raise Closed("the Stepkeep client is closed")

    async def _persist(self, attempt: Callable[[Link], Rule[T]], *passing: type[StepkeepError]) -> T:
        told, passing = False, (Unavailable, *passing)
        while True:
            try:
                return await attempt(await self.connect())
            except passing as error:
                if not told and str(error) and not self.closed:
                    told = True
                    log.warning("waiting for the Stepkeep sidecar at %s: %s", self.address, error)
            await pause(RESEND_DELAY, self.closed)

    async def call(self, request: Message, sending: Callable[[], None] = lambda: None) -> Any:
        """Sends the request of any unary call until it is answered. Every call is safe to repeat."""
        limit.check_size("the request", request.ByteSize(), MAX_CALL)
        field = _CALL_FIELDS.get(request.DESCRIPTOR.name)
        if field is None:
            return await self._aside(lambda: self.method(request)(request))

        async def exchange(link: Link) -> Any:
            call = pb.Call()
            getattr(call, field).MergeFrom(request)
            sending()
            reply = await link.exchange(call)
            if reply is None:
                raise Unavailable
            if reply.HasField("refusal"):
                raise from_refusal(reply.refusal)
            return getattr(reply, field)

        return await self._persist(exchange)

    def method(self, request: Message) -> Any:
        """Returns the gRPC callable that takes requests of this type."""
        method = _METHODS[request.DESCRIPTOR.name]
        shape = "_".join("stream" if many else "unary" for many in (method.client_streaming, method.server_streaming))
        call = getattr(self._channel, shape)(
            f"/{method.containing_service.full_name}/{method.name}",
            type(request).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )
        return functools.partial(call, metadata=self.access.metadata)

    async def _aside(self, rpc: Callable[[], T]) -> T:
        """Makes a call that the link does not carry.

        It waits out a full disk too, since a value may be the only record of an effect.
        """

        def attempt() -> T:
            try:
                with self._transfers:
                    return rpc()
            except grpc.RpcError as error:
                raise _from_status(error) from None
            except ValueError:
                if self.closed:
                    raise Unavailable from None
                raise

        return await self._persist(lambda _: offload(attempt), NoSpace)

    async def first_reply(self, request: Message) -> Any:
        """Returns the first message of a stream that may be silent for long."""

        async def attempt(_: Link) -> Any:
            stream = self.method(request)(request)
            try:
                return await offload(lambda: next(stream))
            except grpc.RpcError as error:
                raise _from_status(error) from None
            finally:
                stream.cancel()

        return await self._persist(attempt)

    async def write_blob(self, workflow_id: str, value: Value) -> pb.BlobRef:
        first = pb.WriteBlobRequest(workflow_id=workflow_id, json=value.json)

        def parts() -> Iterator[pb.WriteBlobRequest]:
            yield first
            for start in range(0, len(value.data), _BLOB_PART):
                yield pb.WriteBlobRequest(data=value.data[start : start + _BLOB_PART])

        written: pb.WriteBlobResponse = await self._aside(lambda: self.method(first)(parts()))
        return written.blob

    async def send(self, workflow_id: str, value: Value) -> pb.Value:
        """Returns a value as a message carries it, after uploading it if it is large."""
        if len(value.data) > _MAX_INLINE:
            return pb.Value(blob=await self.write_blob(workflow_id, value))
        return pb.Value(json=value.data.decode()) if value.json else pb.Value(data=value.data)

    async def fetch(self, workflow_id: str, value: pb.Value) -> Value:
        """Returns the bytes of a value, after downloading them if it is large."""
        if value.HasField("json"):
            return Value(value.json.encode(), True)
        if not value.HasField("blob"):
            return Value(value.data, False)
        request = pb.ReadBlobRequest(workflow_id=workflow_id, blob=value.blob)

        def read() -> Value:
            data = b"".join(part.data for part in self.method(request)(request))
            if hashlib.sha256(data).digest() != value.blob.sha256:
                raise Damaged(f'a value of workflow "{workflow_id}" arrived with another digest')
            return Value(data, value.blob.json)

        return await self._aside(read)
