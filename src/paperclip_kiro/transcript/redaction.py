"""Keep known secrets, and characters that would steer a terminal, out of everything we write."""

from collections.abc import Iterable
from typing import Any

from .controls import printable, split_off_unfinished
from .discovery import SHORTEST_SECRET, secrets_in, secrets_in_arguments, secrets_in_url
from .needles import Needles, Span
from .spellings import WIDEST_SPELLING, PlainForm, plain_forms

__all__ = [
    "MASK",
    "SHORTEST_SECRET",
    "Redactor",
    "StreamRedactor",
    "printable",
    "secrets_in",
    "secrets_in_arguments",
    "secrets_in_url",
]

MASK = "***REDACTED***"
# So much of a secret is masked even without the rest: a line of a key file, or a stream's last words.
_TELLING_PART = 16
_HARMLESS_PART = 3
# An excerpt reads this many times what it needs, since terminal escapes may make up most of it.
_ROOM_FOR_ESCAPES = 4


class Redactor:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._raw = Needles(())
        self._plain: Needles | None = None
        self._any_has_a_space = False

    def add(self, secrets: Iterable[str]) -> None:
        whole = {secret for secret in map(str.strip, secrets) if len(secret) >= SHORTEST_SECRET}
        lines = {line.strip() for secret in whole if "\n" in secret for line in secret.split("\n")}
        if new := (whole | {line for line in lines if len(line) >= _TELLING_PART}) - self._secrets:
            self._secrets |= new
            self._raw, self._plain = Needles(map(printable, self._secrets)), None
            self._any_has_a_space |= any(" " in secret for secret in new)

    def clean(self, text: str) -> str:
        return self.mask(printable(text))

    def clean_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.clean_json(key): self.clean_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean_json(item) for item in value]
        return self.clean(value) if isinstance(value, str) else value

    def mask(self, text: str) -> str:
        return _masked(text, self.spans(text), 0, len(text))

    def excerpt(self, text: str, limit: int) -> str:
        """A clean head and tail of a text of any size. A cut never leaves half a secret."""
        if len(text) <= limit:
            return self.clean(text)
        reach = self._reach
        read = (limit + reach) * _ROOM_FOR_ESCAPES
        if is_whole := len(text) <= 2 * read:
            head = tail = printable(text)
            if len(head) <= limit:
                return self.mask(head)
        else:
            head, tail = printable(split_off_unfinished(text[:read])[0]), printable(text[-read:])
        head = StreamRedactor(self).feed(head[: limit * 2 // 3])
        # The tail is read from a secret's length before its cut, to see what lies across that.
        tail = tail[max(len(tail) - limit // 3 - reach, 0) :]
        tail = _masked(tail, self.spans(tail), max(len(tail) - limit // 3, 0 if is_whole else reach), len(tail))
        return f"{head}\n[... about {len(text) - limit:,} characters left out ...]\n{tail}"

    def spans(self, text: str) -> list[Span]:
        """Where secrets stand, in order. Those that touch are joined."""
        found = self._raw.spans(text)
        if self._may_hold_escapes(text):
            plain = PlainForm(text)
            spelled = _joined(self._plain_needles.spans(plain.text))
            found += [(plain.origin(start), plain.origin(end)) for start, end in spelled]
        return _joined(found) if found else found

    def undecided_from(self, text: str) -> int:
        """Where the end of `text` starts that may yet turn out to be the start of a secret."""
        start = self._raw.undecided_from(text)
        if not self._may_hold_escapes(text):
            return start
        skipped = max(len(text) - self._reach, 0)
        plain = PlainForm(text[skipped:], is_unfinished=True)
        return min(start, skipped + plain.origin(self._plain_needles.undecided_from(plain.text)))

    def is_telling(self, start: str) -> bool:
        """Whether this start of a secret is long, or most of it."""
        plain = PlainForm(start, is_unfinished=True).text
        return len(plain) >= _TELLING_PART or self._plain_needles.any_is_mostly(plain)

    def _may_hold_escapes(self, text: str) -> bool:
        return bool(self._secrets) and ("%" in text or "\\" in text or (self._any_has_a_space and "+" in text))

    @property
    def _reach(self) -> int:
        return self._raw.longest * WIDEST_SPELLING

    @property
    def _plain_needles(self) -> Needles:
        """Made when the first escape is seen, which many runs never come to."""
        self._plain = self._plain or Needles(plain_forms(self._secrets))
        return self._plain


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if not joined or start > joined[-1][1]:
            joined.append((start, end))
        elif end > joined[-1][1]:
            joined[-1] = (joined[-1][0], end)
    return joined


def _masked(text: str, spans: list[Span], start: int, end: int) -> str:
    """`text[start:end]`, with a mask for each span that reaches into it."""
    shown = []
    for span_start, span_end in spans:
        if span_end > start and span_start < end:
            shown.append(text[start:span_start])
            start = span_end
    return MASK.join([*shown, text[start:end]])


class StreamRedactor:
    """Cleans text that arrives in pieces, holding back any end that may yet become a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._unfinished_sequence = ""
        self._held = ""
        self._dealt_with = 0
        """How much of what is held has been shown or masked already, and is kept only to know what follows it."""
        self._ends_in_mask = False

    def feed(self, piece: str) -> str:
        piece, self._unfinished_sequence = split_off_unfinished(self._unfinished_sequence + piece)
        text = self._held + printable(piece)
        return self._release(text, self._redactor.undecided_from(text))

    def pause(self) -> str:
        """Something else is to be logged. Release a few held letters, but go on watching what follows them."""
        if len(self._held) > _HARMLESS_PART or not (released := self._held[self._dealt_with :]):
            return ""
        self._dealt_with, self._ends_in_mask = len(self._held), False
        return released

    def finish(self) -> str:
        if self._held and self._redactor.is_telling(self._held):
            rest = "" if self._ends_in_mask else MASK
        else:
            text = self._held + printable(self._unfinished_sequence)
            rest = self._release(text, len(text))
        self._unfinished_sequence, self._held, self._dealt_with, self._ends_in_mask = "", "", 0, False
        return rest

    def _release(self, text: str, undecided: int) -> str:
        start = self._dealt_with
        end = max(start, undecided)
        if spans := [span for span in self._redactor.spans(text) if span[1] > start and span[0] <= end]:
            end = max(end, spans[-1][1])
        ready = _masked(text, spans, start, end)
        if ready:
            if self._ends_in_mask and spans and spans[0][0] <= start:
                ready = ready[len(MASK) :]
            self._ends_in_mask = bool(spans) and spans[-1][1] == end
        self._held, self._dealt_with = text[undecided:], end - undecided
        return ready
