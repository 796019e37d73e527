"""A slow link: a TCP proxy on loopback that takes data at once and passes it on at a set rate."""

import socket
import threading
import time
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from dkde.common.rpc.address import Address


class SlowLink(ExitStack):
    """Leads from `address` to `target`. `backlog` is the most bytes that it has had to hold."""

    def __init__(self, target, bytes_a_second):
        super().__init__()
        self.target, self.rate, self.backlog = target, bytes_a_second, 0
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = Address(*self._listener.getsockname())
        _start(self._accept)

    def _accept(self):
        while True:
            near = self.enter_context(self._listener.accept()[0])
            far = self.enter_context(socket.create_connection((self.target.host, self.target.port)))
            for source, sink in [(near, far), (far, near)]:
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                held, sizes = SimpleQueue(), [0, 0]  # taken, and passed on
                _start(self._take, source, held, sizes)
                _start(self._pass_on, held, sink, sizes)

    def _take(self, source, held, sizes):
        while piece := source.recv(self.rate // 100):
            held.put(piece)
            sizes[0] += len(piece)
            self.backlog = max(self.backlog, sizes[0] - sizes[1])
        held.put(b"")

    def _pass_on(self, held, sink, sizes):
        while piece := held.get():
            time.sleep(len(piece) / self.rate)
            sizes[1] += len(piece)
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)


def _start(work, *arguments):
    def run():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
