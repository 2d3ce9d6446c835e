"""Keep known secrets, and characters that would steer a terminal, out of everything we write."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any
from urllib.parse import quote

MASK = "***REDACTED***"
SHORTEST_SECRET = 8

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|credential|cookie|auth(?!or(?!iz))|(^|_)(pat|pass)$", re.I
)
_ABOUT_A_SECRET = re.compile(r"_(sock|file|path|dir|mode|provider|base_url)$", re.I)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def secrets_in(variables: Mapping[str, object]) -> list[str]:
    """The values of an environment or of HTTP headers that look secret."""
    found: list[str] = []
    for name, value in variables.items():
        if not isinstance(value, str):
            continue
        if _SECRET_NAME.search(name) and not _ABOUT_A_SECRET.search(name):
            found.append(re.sub(r"^(Bearer|Basic) ", "", value))
        # A password such as "postgres" is also a word, and is a secret only where it stands as one.
        found += [f":{word}@" if word.isalpha() and word.islower() else word for word in _URL_PASSWORD.findall(value)]
    return found


def common_length(one: Iterable[str], other: Iterable[str]) -> int:
    """How many characters, or lines, the two begin with alike."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def printable(text: str) -> str:
    """Also drops what JSON can carry but UTF-8 and PostgreSQL cannot: lone surrogates and NUL."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


class Redactor:
    def __init__(self) -> None:
        self._secrets: list[str] = []

    def add(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling
            for secret in (printable(secret).strip() for secret in secrets)
            for spelling in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""), *_long_lines(secret))
            if len(secret) >= SHORTEST_SECRET
        }
        self._secrets = sorted({*self._secrets, *spellings}, key=len, reverse=True)

    def clean(self, text: str) -> str:
        return self.mask(printable(text))

    def clean_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.clean(key): self.clean_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean_json(item) for item in value]
        return self.clean(value) if isinstance(value, str) else value

    def mask(self, text: str) -> str:
        edges = [0, *(edge for span in self._spans(text) for edge in span), len(text)]
        return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def excerpt(self, text: str, limit: int) -> str:
        """A clean head and tail of a text of any size. A cut never leaves half a secret."""
        if len(text) <= limit:
            return self.clean(text)
        # Each end is read a secret's length past its cut, to see what lies across it.
        margin = len(self._secrets[0]) if self._secrets else 0
        head = printable(text[: limit * 2 // 3 + margin])
        tail = printable(text[-(limit // 3 + margin) :])
        head = head[: self._secret_across(head, max(len(head) - margin, 0))[1]]
        tail = tail[self._secret_across(tail, margin)[0] :]
        return f"{self.mask(head)}\n[... about {len(text) - limit:,} characters left out ...]\n{self.mask(tail)}"

    def settled(self, text: str) -> int:
        """How much of `text` will be masked the same way whatever comes after it."""
        undecided = max((_overlap(text, secret) for secret in self._secrets), default=0)
        return self._secret_across(text, len(text) - undecided)[0] if undecided else len(text)

    def _secret_across(self, text: str, position: int) -> tuple[int, int]:
        return next((span for span in self._spans(text) if span[0] < position < span[1]), (position, position))

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where secrets stand, with overlaps joined. A regular expression would stay in `re`'s cache after the run."""
        spans: list[tuple[int, int]] = []
        for start, end in sorted(
            span for secret in self._secrets if secret in text for span in _find_all(secret, text)
        ):
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(spans[-1][1], end))
            else:
                spans.append((start, end))
        return spans


def _find_all(secret: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(secret, end)) >= 0:
        end = start + len(secret)
        yield start, end


def _long_lines(secret: str) -> list[str]:
    """The lines of a key file, which tools print one by one."""
    return [line for line in secret.split("\n") if len(line) >= 2 * SHORTEST_SECRET]


def _overlap(text: str, secret: str) -> int:
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) - start if start >= 0 else 0


class StreamRedactor:
    """Cleans text that arrives in pieces, holding back any end that may yet become a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = ""
        self._already_shown = ""

    def feed(self, piece: str) -> str:
        text = self._held + printable(piece)
        cut = self._redactor.settled(text)
        ready, self._held = self._redactor.mask(text[:cut]), text[cut:]
        shown = common_length(self._already_shown, ready + self._held)
        self._already_shown = self._already_shown[len(ready) : shown]
        return ready[shown:]

    def pause(self) -> str:
        """Something else is to be logged. Release a few held letters, but go on watching what follows them."""
        if len(self._held) >= SHORTEST_SECRET:
            return ""
        released, self._already_shown = self._held[len(self._already_shown) :], self._held
        return released

    def finish(self) -> str:
        is_telling = len(self._held) >= 2 * SHORTEST_SECRET or self._redactor.mask(self._held) != self._held
        rest = MASK if is_telling else self._held[len(self._already_shown) :]
        self._held = self._already_shown = ""
        return rest
