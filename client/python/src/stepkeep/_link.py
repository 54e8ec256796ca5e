"""The Attach stream, which all of a client's calls share."""

import itertools
import queue
from collections.abc import Callable, Iterator

import grpc

from stepkeep import _pb as pb
from stepkeep._drive import Latch, Wait

# With the largest call on top, a batch stays under gRPC's 4 MiB.
MAX_CALL = 2 << 20
_FULL_BATCH = 1 << 20


class Link:
    """One stream. Its own threads serve it, so nothing that the caller does can stall it."""

    def __init__(self) -> None:
        self.up: Latch[None] = Latch()
        self.broken: Latch[None] = Latch()
        # Whether the client has said that it waits for this link.
        self.awaited = False
        # The sidecar's words, if it did not let the token in.
        self.forbidden = ""
        self._ids = itertools.count(1)
        self._outbox: queue.SimpleQueue[pb.Call | None] = queue.SimpleQueue()
        self._replies: dict[int, Latch[pb.Reply]] = {}

    def serve(
        self,
        channel: grpc.Channel,
        changed: Callable[[str], None],
        metadata: tuple[tuple[str, str], ...],
        *,
        patient: bool,
    ) -> grpc.RpcError | None:
        """Runs the stream until it breaks, and tells `changed` of the leases that the sidecar names."""
        # Only a sidecar answers this, though with a refusal.
        self._outbox.put(pb.Call(id=next(self._ids), renew_lease=pb.RenewLeaseRequest()))
        try:
            attach: grpc.StreamStreamMultiCallable[pb.AttachRequest, pb.AttachResponse] = channel.stream_stream(
                "/stepkeep.v1.AgentService/Attach", pb.AttachRequest.SerializeToString, pb.AttachResponse.FromString
            )
            for response in attach(self._batches(), metadata=metadata, wait_for_ready=patient):
                self.up.set(None)
                for reply in response.replies:
                    if (caller := self._replies.get(reply.id)) is not None:
                        caller.set(reply)
                for lease in response.changed_leases:
                    changed(lease)
        except grpc.RpcError as error:
            return error
        except ValueError:  # the channel is closed
            pass
        finally:
            self._outbox.put(None)
        return None

    def _batches(self) -> Iterator[pb.AttachRequest]:
        calls, size = [], 0
        while (call := self._outbox.get()) is not None:
            calls.append(call)
            size += call.ByteSize()
            if size >= _FULL_BATCH or self._outbox.empty():
                yield pb.AttachRequest(calls=calls)
                calls, size = [], 0

    async def exchange(self, call: pb.Call) -> pb.Reply | None:
        """Sends a call once. There is no reply if the stream broke first."""
        call.id = next(self._ids)
        reply = self._replies[call.id] = Latch[pb.Reply]()
        try:
            self._outbox.put(call)
            await Wait(reply, self.broken)
        except BaseException:
            self._outbox.put(pb.Call(id=call.id, abandon=True))
            raise
        finally:
            del self._replies[call.id]
        return reply.value if reply else None
