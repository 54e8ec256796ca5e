"""Other loopback addresses for a sidecar, which a test can cut, stall or slow down."""

import contextlib
import math
import socket
import threading
import time


class Relay:
    def __init__(self, target):
        host, port = target.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock, self._sockets = threading.Lock(), []
        self.bytes_per_second = math.inf
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                with self._lock:
                    if self.is_cut:
                        near.close()
                        continue
                    far = socket.create_connection(self._target)
                    self._sockets += near, far
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 15):
                with self._lock:
                    self._allowance -= len(data)
                    if self._allowance < 0:
                        return
                time.sleep(len(data) / self.bytes_per_second)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Ends every connection, and each new one until it is mended."""
        with self._lock:
            self.is_cut = True
            for each in self._sockets:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def stall(self, after=0):
        """Lets so many more bytes pass, and is then like a frozen process."""
        with self._lock:
            self._allowance = after

    def mend(self):
        self.is_cut, self._allowance = False, math.inf

    def close(self):
        self.cut()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        for each in (self._listener, *self._sockets):
            each.close()
