"""Where known secrets stand in a text, in any spelling."""

from functools import cached_property

from .controls import printable
from .needles import Needles, Span
from .spellings import WIDEST_SPELLING, PlainForm, plain_forms

# So much of a secret is masked even without the rest: a line of a key file, or a stream's last words.
TELLING_PART = 16


class KnownSecrets:
    """Never changed, so a thread may search with it while the run learns more."""

    def __init__(self, secrets: frozenset[str]) -> None:
        self.secrets = secrets
        self._raw = Needles(map(printable, secrets))
        self._any_has_a_space = any(" " in secret for secret in secrets)
        self.reach = self._raw.longest * WIDEST_SPELLING
        """How far from a cut a secret that lies across it may start."""

    def spans(self, text: str) -> list[Span]:
        """Where secrets stand, in order. Those that touch are joined."""
        found = self._raw.spans(text)
        if self._may_hold_escapes(text):
            plain = PlainForm(text)
            spelled = _joined(self._plain.spans(plain.text))
            found += [(plain.origin(start), plain.origin(end)) for start, end in spelled]
        return _joined(found) if found else found

    def undecided_from(self, text: str) -> int:
        """Where the end of `text` starts that may yet turn out to be the start of a secret."""
        start = self._raw.undecided_from(text)
        if not self._may_hold_escapes(text):
            return start
        skipped = max(len(text) - self.reach, 0)
        plain = PlainForm(text[skipped:], is_unfinished=True)
        return min(start, skipped + plain.origin(self._plain.undecided_from(plain.text)))

    def is_telling(self, start: str) -> bool:
        """Whether this start of a secret is long, or most of it."""
        plain = PlainForm(start, is_unfinished=True).text
        return len(plain) >= TELLING_PART or self._plain.any_is_mostly(plain)

    def _may_hold_escapes(self, text: str) -> bool:
        return bool(self.secrets) and ("%" in text or "\\" in text or (self._any_has_a_space and "+" in text))

    @cached_property
    def _plain(self) -> Needles:
        """Made when the first escape is seen, which many runs never come to."""
        return Needles(form for secret in self.secrets for form in plain_forms(secret))


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if not joined or start > joined[-1][1]:
            joined.append((start, end))
        elif end > joined[-1][1]:
            joined[-1] = (joined[-1][0], end)
    return joined
