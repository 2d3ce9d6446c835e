"""Exact search for many texts at once. A regular expression would be slow to build, and stay in `re`'s cache."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress, count

Span = tuple[int, int]

SHORTEST_NEEDLE = 4
# A longer text is sought part by part. That bounds what a stream holds back, and so its work on each piece.
_LONGEST_NEEDLE = 512
# Beyond this many, one pass over the text in Python beats a pass for each needle in C.
_MOST_SOUGHT_ONE_BY_ONE = 100


class Needles:
    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted({part for text in texts if len(text) >= SHORTEST_NEEDLE for part in _parts(text)})
        self._first_letters = {needle[0] for needle in self._sorted}
        self.longest = max(map(len, self._sorted), default=0)

    def spans(self, text: str) -> list[Span]:
        """In no order, and they may overlap."""
        if len(self._sorted) > _MOST_SOUGHT_ONE_BY_ONE:
            return list(self._spans_in_one_pass(text))
        return [span for needle in self._sorted if needle in text for span in _find_all(needle, text)]

    def undecided_from(self, text: str) -> int:
        """Where the longest end of `text` starts that more text could make a needle."""
        needles, first_letters = self._sorted, self._first_letters
        for start in range(max(len(text) - self.longest + 1, 0), len(text)):
            if text[start] in first_letters:
                after = bisect_right(needles, end := text[start:])
                if after < len(needles) and needles[after].startswith(end):
                    return start
        return len(text)

    def any_is_mostly(self, start: str) -> bool:
        return any(len(needle) < 2 * len(start) and needle.startswith(start) for needle in self._sorted)

    def _spans_in_one_pass(self, text: str) -> Iterator[Span]:
        heads = zip(*(text[offset:] for offset in range(SHORTEST_NEEDLE)), strict=False)
        for start in compress(count(), map(self._heads.__contains__, heads)):
            # What stands here is the last needle that sorts before it, or a needle that begins that one.
            after = bisect_right(self._sorted, text[start : start + self.longest])
            needle = self._sorted[after - 1] if after else ""
            while not text.startswith(needle, start):
                needle = self._beginnings[needle]
            if needle:
                yield start, start + len(needle)

    @cached_property
    def _heads(self) -> set[tuple[str, ...]]:
        return {tuple(needle[:SHORTEST_NEEDLE]) for needle in self._sorted}

    @cached_property
    def _beginnings(self) -> dict[str, str]:
        """For each needle, the longest other one that it begins with."""
        beginnings: dict[str, str] = {}
        last = ""
        for needle in self._sorted:
            while not needle.startswith(last):
                last = beginnings[last]
            beginnings[needle], last = last, needle
        return beginnings


def _parts(text: str) -> list[str]:
    if len(text) <= _LONGEST_NEEDLE:
        return [text]
    starts = range(0, len(text) - _LONGEST_NEEDLE, _LONGEST_NEEDLE)
    return [*(text[start : start + _LONGEST_NEEDLE] for start in starts), text[-_LONGEST_NEEDLE:]]


def _find_all(needle: str, text: str) -> Iterator[Span]:
    """Of repeats that overlap, as in "ababab", enough to cover them all."""
    size, start = len(needle), text.find(needle)
    while start >= 0:
        yield start, start + size
        overlapping = text.rfind(needle, start + 1, start + 2 * size)
        start = overlapping if overlapping >= 0 else text.find(needle, start + size)
