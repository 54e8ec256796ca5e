"""The Attach stream, which all of a client's calls share."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from stepkeep import _pb as pb
from stepkeep._errors import StepkeepError, Unavailable, from_refusal, refused
from stepkeep._runtime.drive import Latch, Wait
from stepkeep._runtime.wakeup import waking_together
from stepkeep._transport.access import Access, Endpoint

# A full batch plus the largest call stays under gRPC's limit of 4 MiB.
MAX_CALL = 2 << 20
_FULL_BATCH = 1 << 20
_MAX_TRANSFERS = 4
# While this many steps wait for the sidecar to record them, a batch lingers so that more calls can join it.
_BUSY_FINISHES = 8
_LINGER = 0.001
# The ID of every ping, and of no other call.
_PING = 0

# A proxy that resets a stream, or a sidecar that dies in one, shows as any of these.
_CUT_SHORT = {"UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED", "ABORTED"}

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


def _refusal(error: grpc.RpcError) -> StepkeepError | None:
    trailers: Any = error.trailing_metadata() or ()
    for detail in status_pb2.Status.FromString(dict(trailers).get("grpc-status-details-bin", b"")).details:
        info = error_details_pb2.ErrorInfo()
        if detail.Unpack(info) and info.domain == "stepkeep":
            return refused(info.reason, error.details() or "", info.metadata.get("park_reason", ""))
    return None


def from_status(error: grpc.RpcError) -> StepkeepError:
    message = error.details() or error.code().name
    return _refusal(error) or (Unavailable(message) if error.code().name in _CUT_SHORT else StepkeepError(message))


class Route:
    """A channel to one sidecar, which the link and the calls beside it share."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.channel = endpoint.channel(_OPTIONS)
        self.transfers = threading.Semaphore(_MAX_TRANSFERS)
        # Set when the client goes on with another sidecar.
        self.left: Latch[None] = Latch()


class Link:
    """One Attach stream. It has its own threads, so nothing that the caller does can stall it."""

    route: Route  # set before it is up

    def __init__(self) -> None:
        self.up: Latch[None] = Latch()
        self.broken: Latch[None] = Latch()
        # Whether the client has logged that it is waiting for this link.
        self.awaited = False
        # The sidecar's message, if it rejected the token.
        self.forbidden = ""
        # Set by each batch that arrives.
        self.heard = False
        self._ids = itertools.count(1)
        self._outbox: queue.SimpleQueue[pb.Call | None] = queue.SimpleQueue()
        self._replies: dict[int, Latch[pb.Reply]] = {}
        # The IDs of the FinishStep calls that are under way. Unlike waits, these are sure to be answered soon.
        self._finishes: set[int] = set()

    def ping(self) -> None:
        self._outbox.put(pb.Call(id=_PING, ping=True))

    def serve(
        self,
        route: Route,
        changed: Callable[[str], None],
        access: Access,
        *,
        wait_for_ready: bool,
        fails_over: bool = False,
    ) -> StepkeepError | str:
        """Runs the stream, and tells `changed` of the leases that the sidecar names.

        It returns the sidecar's refusal of the stream or of a ping, or else why the stream broke.
        """
        self.route = route
        channel = route.channel
        # An empty renewal probes the server. Only a sidecar answers it, and the answer is a refusal.
        self._outbox.put(pb.Call(id=next(self._ids), renew_lease=pb.RenewLeaseRequest()))
        try:
            attach: grpc.StreamStreamMultiCallable[pb.AttachRequest, pb.AttachResponse] = channel.stream_stream(
                "/stepkeep.v1.AgentService/Attach", pb.AttachRequest.SerializeToString, pb.AttachResponse.FromString
            )
            metadata = (*access.metadata, ("stepkeep-failover", "true")) if fails_over else access.metadata
            responses = attach(self._batches(), metadata=metadata, wait_for_ready=wait_for_ready)
            for response in responses:
                self.heard = True
                if not self.up:
                    access.pin_store(responses.initial_metadata())
                if len(response.replies) > 1:
                    with waking_together():
                        refusal = self._deliver(response.replies)
                else:
                    refusal = self._deliver(response.replies)
                if refusal is not None:
                    return refusal
                self.up.set(None)
                for lease in response.changed_leases:
                    changed(lease)
        except grpc.RpcError as error:
            return _refusal(error) or str(from_status(error))
        except ValueError:  # the channel is closed
            pass
        finally:
            self._outbox.put(None)
        return "the stream ended"

    def _deliver(self, replies: Iterable[pb.Reply]) -> StepkeepError | None:
        """Gives each reply to its caller. Stops at a ping that was refused, and returns that refusal."""
        for reply in replies:
            if reply.id == _PING and reply.HasField("refusal"):
                return from_refusal(reply.refusal)
            caller = self._replies.get(reply.id)
            if caller is not None:
                caller.set(reply)
        return None

    def _should_linger(self) -> bool:
        """Returns whether this process has enough other work coming that a full batch matters more than a prompt one.

        gRPC spends more CPU on a message than the SDK does on a step. Calls that are sent one at a time are also
        answered one at a time, so without a pause the batches would never grow.
        """
        return len(self._finishes) - self._outbox.qsize() > _BUSY_FINISHES

    def _batches(self) -> Iterator[pb.AttachRequest]:
        calls: list[pb.Call] = []
        size = 0
        while (call := self._outbox.get()) is not None:
            if not calls and self._should_linger():
                time.sleep(_LINGER)
            calls.append(call)
            size += call.ByteSize()
            if size >= _FULL_BATCH or self._outbox.empty():
                yield pb.AttachRequest(calls=calls)
                calls = []
                size = 0

    async def exchange(self, call: pb.Call) -> pb.Reply | None:
        """Sends a call once. Returns None if the stream breaks before the reply."""
        call.id = next(self._ids)
        reply: Latch[pb.Reply] = Latch()
        self._replies[call.id] = reply
        try:
            if call.HasField("finish_step"):
                self._finishes.add(call.id)
            self._outbox.put(call)
            await Wait(reply, self.broken)
        except BaseException:
            self._outbox.put(pb.Call(id=call.id, abandon=True))
            raise
        finally:
            del self._replies[call.id]
            self._finishes.discard(call.id)
        return reply.value if reply else None
