"""Our ends of a child's pipes. asyncio's own read ahead, and wait on grandchildren that hold them."""

import asyncio
import os

_READ_BYTES = 256 * 1024
# A child that asks and asks without reading its answers gets no more than this.
_MAX_UNSENT_BYTES = 128 * 1024 * 1024


class PipeReader:
    """Reads only when asked, so a slow consumer slows the writer."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._readable = asyncio.Event()
        self._writers_gone = False

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        loop = asyncio.get_running_loop()
        await asyncio.sleep(0)  # A writer that never pauses must not starve the other tasks.
        while self._descriptor >= 0:
            try:
                return os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                if self._writers_gone:
                    break
            self._readable.clear()
            loop.add_reader(self._descriptor, self._readable.set)
            try:
                await self._readable.wait()
            finally:
                if self._descriptor >= 0:
                    loop.remove_reader(self._descriptor)
        return b""

    def expect_no_more(self) -> None:
        """End after what the pipe holds, even if a stranger still has it open."""
        self._writers_gone = True
        self._readable.set()

    def close(self) -> None:
        if self._descriptor >= 0:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1
            self._readable.set()


class PipeWriter:
    """Never blocks: what the child has not read yet waits here."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._unsent = bytearray()
        self._closing = False

    @property
    def is_open(self) -> bool:
        return self._descriptor >= 0 and not self._closing

    def write(self, data: bytes) -> None:
        if self.is_open and len(self._unsent) < _MAX_UNSENT_BYTES:
            self._unsent += data
            self._flush()

    def close_when_sent(self) -> None:
        self._closing = True
        if not self._unsent:
            self.close()

    def close(self) -> None:
        if self._descriptor >= 0:
            asyncio.get_running_loop().remove_writer(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1
            self._unsent.clear()

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            del self._unsent[: os.write(self._descriptor, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.close()  # The child closed its end. Its exit tells the story.
            return
        if self._unsent:
            loop.add_writer(self._descriptor, self._flush)
        elif self._closing:
            self.close()
        else:
            loop.remove_writer(self._descriptor)
