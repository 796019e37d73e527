"""Long messages as streams of chunks, with heartbeats while they are being made.

Heartbeats keep an even pace, so they show nothing of the work. A `Watchdog` ends work that stalls.
"""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue

from dkde.common import limits, memory
from dkde.common.errors import UnreachableError, expect
from dkde.proto.site_pb2 import Chunk

# A chunk is heard only when it is whole. This takes 2 s at 30 kB/s, and smaller ones cost time on
# a fast link.
CHUNK_BYTES = 2**16
HEARTBEAT_SECONDS = 0.2
# Others may take the memory while a message arrives, so it is asked for again this often.
_COUNTED_BYTES = 2**20

Progress = Callable[[str], None]


def split(content: bytes) -> Iterator[Chunk]:
    """Cut a message into chunks. The first gives the size of the whole."""
    yield Chunk(data=content[:CHUNK_BYTES], size=len(content))
    for start in range(CHUNK_BYTES, len(content), CHUNK_BYTES):
        yield Chunk(data=content[start : start + CHUNK_BYTES])


def join(chunks: Iterable[Chunk], progress: Progress | None = None) -> bytes:
    """Read one message, and nothing after it."""
    received = io.BytesIO()
    lacking = None
    for chunk in chunks:
        if lacking is None and chunk.HasField("size"):
            require_size(chunk.size)
            memory.require(3 * chunk.size, "receive a message")
            lacking = chunk.size
        if lacking is None:
            if progress and chunk.progress:
                progress(chunk.progress)
            continue
        lacking -= received.write(chunk.data)
        if received.tell() % _COUNTED_BYTES == 0:
            memory.require(2 * _COUNTED_BYTES, "receive a message")
        expect(lacking >= 0, "a message is longer than it says")
        if not lacking:
            return received.getvalue()
    raise UnreachableError("the connection ended in the middle of a message")


def require_size(size: int) -> None:
    """Raise `LimitError` if a message of this many bytes is too long."""
    advice = "use a budget or a larger tolerance"
    limits.require("bytes in a message", size, limits.MESSAGE_BYTES, advice)


def stream_result(work: Callable[[Progress], bytes]) -> Iterator[Chunk]:
    """Run `work` on a thread. Yield its progress and heartbeats, and then what it returns."""
    news: SimpleQueue[Chunk | bytes | Exception] = SimpleQueue()

    def run() -> None:
        try:
            news.put(work(lambda text: news.put(Chunk(progress=text))))
        except Exception as error:
            news.put(error)

    threading.Thread(target=run, name="dkde-work", daemon=False).start()
    while True:
        try:
            item = news.get(timeout=HEARTBEAT_SECONDS)
        except Empty:
            item = Chunk()
        if isinstance(item, Exception):
            raise item
        if isinstance(item, bytes):
            yield from split(item)
            return
        yield item
