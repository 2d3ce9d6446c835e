"""One run's log and status line: events go in at once, and reach the host in few, bounded writes."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from ..contract.events import Channel, Event, Notice, Text, ToolFinished, ToolStarted
from ..contract.loose import Json
from ..contract.request import Controls
from .excerpts import fit
from .redaction import Redactor, StreamRedactor

logger = logging.getLogger(__name__)

HOST_CALLBACK_SECONDS = 30.0
_STATUS_SECONDS = 0.08
_STATUSES_PER_WRITE = 3
# Paperclip's live view shows no more of a write than this.
_WRITE_CHARS = 8000
_BACKLOG_CHARS = 128 * 1024
_SNIPPET_CHARS = 160
_FAREWELL_SECONDS = 3.0
_CLOSING_LINES = 2  # The error and the credits.
_CUT_SHORT = "Part of the log is left out: the run was stopped while the host was behind in reading it."


class LogFormat(Protocol):
    def render(self, event: Event) -> list[str]: ...

    def end_text(self) -> list[str]: ...


class RunLog:
    def __init__(self, controls: Controls, log_format: LogFormat, redactor: Redactor) -> None:
        self.redactor = redactor
        self._controls = controls
        self._format = log_format
        self._streams: dict[Channel, StreamRedactor] = {}
        self._channel: Channel | None = None
        self._pieces: list[str] = []
        self._lines: deque[str] = deque()
        self._backlog = 0
        self._status: Json | None = None
        self._snippet = ""
        self._warned: set[int] = set()
        self._given_up: list[object] = []
        self._news = asyncio.Event()
        self._hurry = asyncio.Event()
        self._has_room = asyncio.Event()
        self._closed = self._is_cut_short = False
        self._writer = asyncio.create_task(self._write_until_closed())

    def emit(self, event: Event) -> None:
        if self._is_cut_short and self.is_backed_up and isinstance(event, Text | ToolStarted | ToolFinished):
            self.warn(_CUT_SHORT)
            return
        if isinstance(event, Text):
            if event.channel != self._channel:
                self._end_text()
                self._channel = event.channel
            self._pieces.append(event.text)
            self._backlog += len(event.text)
        else:
            self._end_text()
            event = fit(event, self.redactor)
            self._queue(self._format.render(event))
            if isinstance(event, ToolStarted):
                self._set_status(f"Using {event.title}", currentToolName=event.title)
            elif isinstance(event, ToolFinished):
                self._set_status("Kiro is working", currentToolName=None)
        self._news.set()

    def warn(self, text: str) -> None:
        """Each distinct warning is logged once."""
        if hash(text) not in self._warned:
            self._warned.add(hash(text))
            self.emit(Notice("warning", text))

    def note(self, text: str) -> None:
        self.emit(Notice("info", text))

    @property
    def is_backed_up(self) -> bool:
        return self._backlog > _BACKLOG_CHARS

    async def wait_for_room(self) -> None:
        """Readers of Kiro's output wait here, so a slow host slows Kiro instead of filling memory."""
        while self.is_backed_up and not self._is_cut_short:
            self._has_room.clear()
            self._hurry.set()
            await self._has_room.wait()

    def cut_short(self) -> None:
        """The run is being stopped, which must not wait for a slow host to read all that Kiro had to say."""
        self._is_cut_short = True
        self._has_room.set()

    async def tell_host(self, callback: Callable[[Json], Awaitable[object]] | None, payload: Json) -> None:
        if callback:
            await self._call(callback, self.redactor.clean_json(payload))

    async def close(self) -> None:
        self._end_text()
        for channel, stream in self._streams.items():
            self._queue(self._format.render(Text(channel, stream.finish())) + self._format.end_text())
        self._closed = True
        self._news.set()
        self._hurry.set()
        await asyncio.wait([self._writer], timeout=_FAREWELL_SECONDS if self._is_cut_short else None)
        if not self._writer.done():
            ending = list(self._lines)[-_CLOSING_LINES:]
            self._lines = deque([*self._format.render(Notice("warning", _CUT_SHORT)), *ending])
            await asyncio.wait([self._writer], timeout=_FAREWELL_SECONDS)

    def abandon(self) -> None:
        self._writer.cancel()

    async def _write_until_closed(self) -> None:
        while not self._closed:
            await self._news.wait()
            for _ in range(_STATUSES_PER_WRITE):
                self._news.clear()
                await self._send_status()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STATUS_SECONDS):
                        await self._hurry.wait()
                if self._hurry.is_set():
                    break
            self._hurry.clear()
            await self._write_lines()
        await self._write_lines()

    async def _send_status(self) -> None:
        self._merge_pieces()
        status, self._status = self._status, None
        if status:
            await self._call(self._controls.on_progress, status)

    async def _write_lines(self) -> None:
        self._merge_pieces()
        while self._lines:
            batch = [self._lines.popleft()]
            size = len(batch[0]) + 1
            while self._lines and size + len(self._lines[0]) < _WRITE_CHARS:
                batch.append(self._lines.popleft())
                size += len(batch[-1]) + 1
            await self._call(self._controls.on_log, "stdout", "\n".join(batch) + "\n")
            self._backlog -= size
            await self._send_status()
        self._has_room.set()

    def _merge_pieces(self) -> None:
        if not self._pieces or self._channel is None:
            return
        raw = "".join(self._pieces)
        self._pieces.clear()
        self._backlog -= len(raw)
        text = self._streams.setdefault(self._channel, StreamRedactor(self.redactor)).feed(raw)
        self._queue(self._format.render(Text(self._channel, text)))
        if self._channel == "reply":
            self._snippet = (self._snippet + text)[-_SNIPPET_CHARS:]
            self._set_status("Kiro is replying", lastAssistantSnippet=" ".join(self._snippet.split()))
        else:
            self._set_status("Kiro is thinking")

    def _end_text(self) -> None:
        if self._channel is None:
            return
        self._merge_pieces()
        released = self._streams[self._channel].pause()
        self._queue(self._format.render(Text(self._channel, released)) + self._format.end_text())
        self._channel, self._snippet = None, ""

    def _set_status(self, message: str, **details: str | None) -> None:
        self._status = {"phase": "adapter_startup", "message": message, **details}

    def _queue(self, lines: list[str]) -> None:
        self._lines += lines
        self._backlog += sum(map(len, lines)) + len(lines)

    async def _call(self, callback: Callable[..., Awaitable[object]] | None, *arguments: object) -> None:
        """A host callback that fails or hangs costs the run its output there, never its result."""
        if callback is None or callback in self._given_up:
            return
        try:
            async with asyncio.timeout(HOST_CALLBACK_SECONDS):
                await callback(*arguments)
        except TimeoutError:
            self._given_up.append(callback)
            logger.warning("A host callback did not return, and will not be called again in this run.")
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            logger.warning("A host callback failed: %s", self.redactor.clean(repr(error)))
