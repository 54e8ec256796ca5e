"""What a saver last saw of its threads, which spares it the reads before a save."""

import threading
from collections import OrderedDict
from typing import NamedTuple

MAX_NAMES = 4096


class Seen(NamedTuple):
    """The newest record of a name, when the saver last read or saved one."""

    name: str
    request_id: str
    number: int = 0
    # For a record "newest", the checkpoint that it points to, and that one's digest if the saver knows it.
    checkpoint_id: str = ""
    checkpoint_sha256: bytes = b""


class Cache:
    """Any entry may be out of date. A call that relies on one says so, and the sidecar refuses it if that is wrong.

    The entries that were written longest ago go first. Every method is safe in any thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: OrderedDict[tuple[str, str], Seen] = OrderedDict()

    def get(self, workflow_id: str, name: str) -> Seen | None:
        with self._lock:
            return self._seen.get((workflow_id, name))

    def put(self, workflow_id: str, name: str, seen: Seen) -> None:
        with self._lock:
            self._seen[workflow_id, name] = seen
            self._seen.move_to_end((workflow_id, name))
            if len(self._seen) > MAX_NAMES:
                self._seen.popitem(last=False)

    def drop(self, workflow_id: str, name: str) -> None:
        with self._lock:
            self._seen.pop((workflow_id, name), None)
