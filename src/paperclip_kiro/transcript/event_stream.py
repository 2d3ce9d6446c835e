"""One turn's events on their way to whoever reads them: in order, bounded, and redacted once."""

import asyncio
from collections import defaultdict, deque
from typing import cast

from ..contract.events import Channel, ContextUsed, Notice, Progress, Text, ToolFinished, ToolStarted
from .excerpts import fit
from .redaction import Redactor, StreamRedactor

CUT_SHORT = "Part of the log is left out: the run was stopped while the host was behind in reading it."
BACKLOG_CHARS = 128 * 1024
# Small enough that no reader holds the event loop for long over one piece.
_LONGEST_PIECE = 16 * 1024
_CHARS_OF_OTHER_EVENTS = 2000


class EventStream:
    """Text is redacted as it is read, so a reader who lets pieces merge pays once for many."""

    def __init__(self, redactor: Redactor, *, merge_text: bool = False) -> None:
        self.redactor = redactor
        self._merge_text = merge_text
        self._unread: deque[Progress] = deque()
        self._backlog = 0
        self._voices: dict[tuple[Channel, str], StreamRedactor] = defaultdict(lambda: StreamRedactor(redactor))
        self._channel: Channel | None = None
        self._clean: deque[Progress] = deque()
        self._warned: set[int] = set()
        self._news = asyncio.Event()
        self._has_room = asyncio.Event()
        self._is_closed = self._is_cut_short = False

    def emit(self, event: Progress) -> None:
        if self._is_closed:
            return
        if self._is_cut_short and self.is_backed_up and isinstance(event, Text | ToolStarted | ToolFinished):
            self.warn(CUT_SHORT)
        elif not isinstance(event, Text):
            self._queue(event if isinstance(event, ContextUsed) else cast(Progress, fit(event, self.redactor)))
        elif len(event.text) <= _LONGEST_PIECE:
            self._queue(event, len(event.text))
        else:
            for start in range(0, len(event.text), _LONGEST_PIECE):
                piece = event.text[start : start + _LONGEST_PIECE]
                self._queue(Text(event.channel, piece, event.speaker), len(piece))

    def warn(self, text: str, *, may_recur: bool = False) -> None:
        """Each distinct warning is given once."""
        if hash(text) not in self._warned:
            self._warned.add(hash(text))
            self.emit(Notice("warning", text, may_recur=may_recur))

    def warn_of_setting(self, text: str) -> None:
        """For a cause that each turn finds again, until somebody changes it."""
        self.warn(text, may_recur=True)

    def note(self, text: str) -> None:
        self.emit(Notice("info", text))

    @property
    def is_backed_up(self) -> bool:
        return self._backlog > BACKLOG_CHARS

    async def wait_for_room(self) -> None:
        """Readers of Kiro's output wait here, so a slow host slows Kiro instead of filling memory."""
        while self.is_backed_up and not self._is_cut_short:
            self._has_room.clear()
            await self._has_room.wait()

    def cut_short(self) -> None:
        """The turn is being stopped, which must not wait for a slow host to read all that Kiro had to say."""
        self._is_cut_short = True
        self._has_room.set()

    def close(self) -> None:
        """What is unread can still be read. Anything later is dropped."""
        self._is_closed = True
        self.cut_short()
        self._news.set()

    def __aiter__(self) -> "EventStream":
        return self

    async def __anext__(self) -> Progress:
        while not self._clean:
            if self._unread:
                await self._clean_next()
            elif not self._is_closed:
                self._news.clear()
                await self._news.wait()
            elif self._voices:
                (channel, speaker), voice = self._voices.popitem()
                self._release(channel, voice.finish(), speaker)
            else:
                raise StopAsyncIteration
        return self._clean.popleft()

    async def _clean_next(self) -> None:
        event = self._unread.popleft()
        self._make_room(len(event.text) if isinstance(event, Text) else _CHARS_OF_OTHER_EVENTS)
        if isinstance(event, ContextUsed):
            self._clean.append(event)
        elif not isinstance(event, Text):
            self._change_channel(None)
            self._clean.append(event)
        else:
            text = self._with_those_waiting(event) if self._merge_text else event.text
            self._change_channel(event.channel)
            self._release(event.channel, self._voices[event.channel, event.speaker].feed(text), event.speaker)
            if len(text) >= _LONGEST_PIECE:
                await asyncio.sleep(0)  # More of the same may be waiting, and other turns share the loop.

    def _with_those_waiting(self, first: Text) -> str:
        pieces, size, unread = [first.text], len(first.text), self._unread
        while unread and size < _LONGEST_PIECE:
            later = unread[0]
            if not isinstance(later, Text) or later.channel != first.channel or later.speaker != first.speaker:
                break
            unread.popleft()
            pieces.append(later.text)
            size += len(later.text)
        self._make_room(size - len(first.text))
        return "".join(pieces)

    def _change_channel(self, channel: Channel | None) -> None:
        """The few letters that were held back belong in front of whatever comes next."""
        if self._channel not in (channel, None):
            for (spoken_on, speaker), voice in self._voices.items():
                if spoken_on == self._channel:
                    self._release(spoken_on, voice.pause(), speaker)
        self._channel = channel

    def _release(self, channel: Channel, text: str, speaker: str) -> None:
        if text:
            self._clean.append(Text(channel, text, speaker))

    def _queue(self, event: Progress, size: int = _CHARS_OF_OTHER_EVENTS) -> None:
        if not self._unread:
            self._news.set()
        self._unread.append(event)
        self._backlog += size

    def _make_room(self, size: int) -> None:
        self._backlog -= size
        if self._backlog <= BACKLOG_CHARS:
            self._has_room.set()
