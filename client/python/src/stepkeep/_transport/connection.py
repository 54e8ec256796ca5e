"""The connection to a sidecar. It resends calls and transfers until they survive any restart of the sidecar."""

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

from stepkeep import _limit as limit
from stepkeep import _pb as pb
from stepkeep._errors import (
    Closed,
    Damaged,
    Forbidden,
    Invalid,
    NoSidecar,
    NoSpace,
    NotFound,
    StepkeepError,
    Unavailable,
    from_refusal,
)
from stepkeep._runtime.cutoff import CutOff, within
from stepkeep._runtime.drive import NEVER, Latch, Operation, Wait, drive, in_thread, pause
from stepkeep._runtime.watchdog import Watchdog
from stepkeep._transport.access import Access, AccessOptions, Addresses
from stepkeep._transport.failover import Failover
from stepkeep._transport.link import MAX_CALL, Link, Route, from_status
from stepkeep._values.delta import Bases
from stepkeep._values.value import Value
from stepkeep.v1 import agent_pb2, memory_pb2, operator_pb2

T = TypeVar("T")

log = logging.getLogger("stepkeep")

RESEND_DELAY = 0.05
_QUIET_WAIT = 0.5
# The least number of seconds between two warnings that calls are being resent.
_REMINDER_DELAY = 10
# A larger value would hold up the other calls on the shared stream.
_MAX_INLINE = 512 << 10
_BLOB_PART = 1 << 20

_CALL_FIELDS = {field.message_type.name: field.name for field in pb.Call.DESCRIPTOR.fields if field.message_type}
_METHODS = {
    method.input_type.name: method
    for file in (agent_pb2, memory_pb2, operator_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Holder(Protocol):
    """The holder of a lease, which the connection tells when the lease changes or the client closes."""

    def renew_soon(self) -> None: ...
    def halt(self, reason: StepkeepError) -> StepkeepError: ...


class Connection:
    """Connects on first use. Every method is safe in any thread and on any event loop."""

    def __init__(
        self, address: Addresses = None, first_contact: limit.Seconds = 3, **access: Unpack[AccessOptions]
    ) -> None:
        self.access = Access(address, access)
        self.address = ",".join(endpoint.address for endpoint in self.access.endpoints)
        self.owner = limit.printable(f"pid {os.getpid()} on {socket.gethostname()}")
        self.holders: dict[str, Holder] = {}
        self.closed: Latch[None] = Latch()
        self.watchdog = Watchdog()
        self.bases = Bases()
        self._failover = Failover(self.access, self._renew, self.closed) if len(self.access.endpoints) > 1 else None
        self._first_contact = limit.seconds("first_contact", first_contact)
        self._contacted = False
        self._trouble = ""
        self._quiet_until = -NEVER
        # A call that waits for the link sets this. After a token is refused, only such a call makes the client try
        # again.
        self._wanted = threading.Event()
        self._link = Link()
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._background_tasks: set[asyncio.Task[None]] = set()

    def _start(self) -> None:
        with self._lock:
            if self._threads or self.closed:
                return
            self._pid = os.getpid()
            if not self._failover:
                self._route = Route(self.access.endpoints[0])
            self._loop = asyncio.new_event_loop()
            jobs = (self._keep_linked, self._run_background, self.watchdog.run)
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
            self.watchdog.stop()
        for holder in self.holders.copy().values():
            holder.halt(Closed("the Stepkeep client is closed"))
        if self._threads and self._pid == os.getpid():
            atexit.unregister(self.close)
            if not self._failover:
                self._route.channel.close()
            for thread in self._threads:
                thread.join()

    def _keep_linked(self) -> None:
        while not self.closed:
            link = self._link
            if self._failover:
                spacing = self._failover.connect_next(link)
                if link.forbidden:
                    self._wanted.clear()
            else:
                spacing = pause(RESEND_DELAY, self.closed)
                # Before the first contact, a failed connection must return at once, because its error names the cause.
                ended = link.serve(self._route, self._renew, self.access, wait_for_ready=self._contacted)
                if not link.up:
                    self._note(link, ended)
            self._link = Link()
            self._link.awaited = link.awaited and not link.up
            link.broken.set(None)
            for lease in self.holders.copy():
                self._renew(lease)  # to claim it on the next stream
            spacing.block()
            if link.forbidden and not self.closed:
                self._wanted.wait()

    def _note(self, link: Link, refusal: StepkeepError | str) -> None:
        """Remembers why a stream did not open."""
        self._trouble = str(refusal)
        if isinstance(refusal, Forbidden):
            self._wanted.clear()
            link.forbidden = str(refusal)
        elif isinstance(refusal, StepkeepError):  # a sidecar at a limit is worth waiting for
            self._contacted = True
            if not link.awaited:
                link.awaited = True
                log.warning("waiting for the Stepkeep sidecar at %s: %s", self.address, refusal)

    def _renew(self, lease: str) -> None:
        holder = self.holders.get(lease)
        if holder:
            holder.renew_soon()

    def _run_background(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(Wait(self.closed).drive())

    def background(self, operation: Callable[[], Operation[None]], until: Latch[Any]) -> None:
        """Runs an operation on the connection's own thread, until it ends or the latch is set."""

        async def run_operation() -> None:
            with contextlib.suppress(CutOff, Closed):
                await drive(within(Wait(until), operation()))

        def start() -> None:
            task = self._loop.create_task(run_operation())
            self._background_tasks.add(task)
            task.add_done_callback(self._background_tasks.discard)

        with self._lock:
            if not self.closed:
                self._loop.call_soon_threadsafe(start, context=contextvars.Context())

    def is_up(self) -> bool:
        """Returns whether a call could be sent at once. It is false in a forked process."""
        return bool(self._link.up) and not self.closed and self._pid == os.getpid()

    async def connect(self) -> Link:
        """Returns the link once it is open. It raises NoSidecar only if no sidecar has ever answered."""
        if not self._threads:
            self._start()
        began = time.monotonic()
        while not self.closed:
            if self._pid != os.getpid():
                raise Invalid("a Stepkeep client does not survive a fork; create it in the process that uses it")
            link = self._link
            if link.up:
                self._contacted = True
                return link
            waited = time.monotonic() - began
            # Failover ends the link at each attempt, and logs its own warnings.
            if self._failover:
                self._failover.give_up(late=waited >= self._first_contact)
            longest = NEVER if self._failover else self._check_wait(link, waited)
            self._wanted.set()
            await Wait(link.up, link.broken, self.closed, until=began + longest)
            if link.forbidden:
                raise Forbidden(link.forbidden)
        raise Closed("the Stepkeep client is closed")

    def _check_wait(self, link: Link, waited: float) -> float:
        """For a single sidecar, raises NoSidecar or logs a warning when either is due.

        Returns how many seconds after the start of the wait the next one is due.
        """
        if not self._contacted and waited >= self._first_contact:
            advice = self.access.endpoints[0].advice(self._trouble) or "start one with: stepkeep serve"
            raise NoSidecar(f"no Stepkeep sidecar answers at {self.address}; {advice} ({self._trouble or 'no reply'})")
        if waited >= _QUIET_WAIT and not link.awaited:
            link.awaited = True
            log.warning("waiting for the Stepkeep sidecar at %s", self.address)
        return min(NEVER if link.awaited else _QUIET_WAIT, NEVER if self._contacted else self._first_contact)

    async def _retry(self, attempt: Callable[[Link], Operation[T]], *passing: type[StepkeepError]) -> T:
        passing = (Unavailable, *passing)
        while True:
            try:
                return await attempt(await self.connect())
            except passing as error:
                if str(error) and not self.closed and time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _REMINDER_DELAY
                    log.warning("waiting for the Stepkeep sidecar at %s: %s", self.address, error)
            await pause(RESEND_DELAY, self.closed)

    def call(self, request: Message, sending: Callable[[], None] | None = None) -> Operation[Any]:
        """Sends the request of any unary call until it is answered. Every call is safe to repeat."""
        limit.check_size("the request", request.ByteSize(), MAX_CALL)
        field = _CALL_FIELDS.get(request.DESCRIPTOR.name)
        if field is None:
            return self._call_outside_link(lambda route: self._method(route, request)(request))

        async def exchange(link: Link) -> Any:
            call = pb.Call()
            getattr(call, field).CopyFrom(request)
            if sending is not None:
                sending()
            reply = await link.exchange(call)
            if reply is None:
                raise Unavailable
            if reply.HasField("refusal"):
                raise from_refusal(reply.refusal)
            return getattr(reply, field)

        return self._retry(exchange)

    def _method(self, route: Route, request: Message) -> Any:
        """Returns the gRPC callable that takes requests of this type."""
        method = _METHODS[request.DESCRIPTOR.name]
        shape = "_".join("stream" if many else "unary" for many in (method.client_streaming, method.server_streaming))
        call = getattr(route.channel, shape)(
            f"/{method.containing_service.full_name}/{method.name}",
            type(request).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )
        return functools.partial(call, metadata=self.access.metadata)

    async def _call_in_thread(self, route: Route, rpc: Callable[[], T]) -> T:
        """Runs a blocking gRPC call in a thread. After a failover it is abandoned, because its write may be stuck."""
        ended = in_thread(rpc)
        await Wait(ended, route.left)
        if not ended or (ended.value.error and (route.left or self.closed)):
            raise Unavailable
        try:
            result: T = ended.value.unwrap()
        except grpc.RpcError as error:
            raise from_status(error) from None
        return result

    async def _call_outside_link(self, rpc: Callable[[Route], T]) -> T:
        """Makes a call that the link does not carry.

        It also retries while the disk is full, because a value may be the only record of an effect.
        """

        def attempt(route: Route) -> T:
            with route.transfers:
                return rpc(route)

        return await self._retry(lambda link: self._call_in_thread(link.route, lambda: attempt(link.route)), NoSpace)

    async def first_reply(self, request: Message) -> Any:
        """Returns the first message of a stream that may be silent for long."""

        async def attempt(link: Link) -> Any:
            try:
                stream = self._method(link.route, request)(request)
            except ValueError:  # the channel is closed
                raise Unavailable from None
            try:
                return await self._call_in_thread(link.route, lambda: next(stream))
            finally:
                stream.cancel()

        return await self._retry(attempt)

    async def write_blob(self, workflow_id: str, value: Value) -> pb.BlobRef:
        first = pb.WriteBlobRequest(workflow_id=workflow_id, json=value.json)

        def parts() -> Iterator[pb.WriteBlobRequest]:
            yield first
            for start in range(0, len(value.data), _BLOB_PART):
                yield pb.WriteBlobRequest(data=value.data[start : start + _BLOB_PART])

        written: pb.WriteBlobResponse = await self._call_outside_link(lambda route: self._method(route, first)(parts()))
        return written.blob

    async def send(self, workflow_id: str, value: Value) -> pb.Value:
        """Returns a value as a message carries it, after uploading it if it is large."""
        if len(value.data) > _MAX_INLINE:
            return pb.Value(blob=await self.write_blob(workflow_id, value), hints=value.hints)
        if value.json:
            return pb.Value(json=value.data.decode(), hints=value.hints)
        return pb.Value(data=value.data, hints=value.hints)

    async def record(self, workflow_id: str, value: Value, call: Callable[[pb.Value], Operation[T]]) -> T:
        """Makes a call that records a value, and sends the value as a delta if it resembles an earlier one.

        `call` is given the value as a message carries it. If the sidecar refuses a delta, it is called again.
        """
        carried = self.bases.delta(workflow_id, value)
        if carried is not None:
            try:
                reply = await call(carried)
            except (NotFound, Invalid):
                self.bases.forget(workflow_id)
            else:
                self.bases.remember(workflow_id, value, carried)
                return reply
        carried = await self.send(workflow_id, value)
        reply = await call(carried)
        self.bases.remember(workflow_id, value, carried)
        return reply

    async def fetch(self, workflow_id: str, value: pb.Value) -> Value:
        """Returns the bytes of a value, after downloading them if it is large."""
        if value.HasField("json"):
            return Value(value.json.encode(), True, value.hints)
        if not value.HasField("blob"):
            return Value(value.data, False, value.hints)
        request = pb.ReadBlobRequest(workflow_id=workflow_id, blob=value.blob)

        def read(route: Route) -> Value:
            data = b"".join(part.data for part in self._method(route, request)(request))
            if hashlib.sha256(data).digest() != value.blob.sha256:
                raise Damaged(f'a value of workflow "{workflow_id}" arrived with another digest')
            return Value(data, value.blob.json, value.hints)

        return await self._call_outside_link(read)
