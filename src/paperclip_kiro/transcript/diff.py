"""What a tool changed in files, as a short diff. Its work is bounded, since all runs share the event loop."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import Match, SequenceMatcher

from ..contract.events import FileChange
from .redaction import Redactor

_DIFF_CHARS = 6000
_PATH_CHARS = 1000
_MOST_FILES = 12
_CONTEXT_LINES = 3
_MOST_LINES_SHOWN = 500
_MOST_LINE_PAIRS = 400 * 400


@dataclass
class _Allowance:
    """What the files of one tool call may still cost."""

    chars: int = 128 * 1024
    comparisons: int = 200_000


class _Matcher(SequenceMatcher[str]):
    """difflib takes cubic time over repeated lines. Past the allowance, what is left counts as replaced whole."""

    def __init__(self, old: list[str], new: list[str], allowance: _Allowance) -> None:
        super().__init__(None, old, new)
        self._allowance = allowance
        times = Counter(new)
        self._work_before = [0, *itertools.accumulate(1 + times[line] for line in old)]

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        work = self._work_before[ahi or 0] - self._work_before[alo]
        if work > self._allowance.comparisons:
            return Match(alo, blo, 0)
        self._allowance.comparisons -= work
        return super().find_longest_match(alo, ahi, blo, bhi)


def unified_diff(changes: Sequence[FileChange], redactor: Redactor) -> str:
    allowance = _Allowance()
    lines = [line for change in changes[:_MOST_FILES] for line in _file_diff(change, redactor, allowance)]
    if len(changes) > _MOST_FILES:
        lines.append(f"[... {len(changes) - _MOST_FILES} more files ...]")
    return redactor.excerpt("\n".join(lines), _DIFF_CHARS)


def _file_diff(change: FileChange, redactor: Redactor, allowance: _Allowance) -> Iterator[str]:
    yield f"file {redactor.excerpt(change.path, _PATH_CHARS)}"
    skipped, old, new = _changed_span(change.old_text, change.new_text)
    if _line_count(old) * (length := _line_count(new)) > _MOST_LINE_PAIRS:
        yield f"[... changes between lines {skipped + 1} and {skipped + length}, too far apart or too many to show ...]"
        return
    # Masked before it is cut into lines and marked, which would part a secret of several lines.
    limit = max(allowance.chars // 2, _DIFF_CHARS // 2)
    allowance.chars -= min(len(old), limit) + min(len(new), limit)
    old_lines, new_lines = (redactor.excerpt(side, limit).splitlines() for side in (old, new))
    rows = _hunks(old_lines, new_lines, skipped, allowance)
    yield from itertools.islice(rows, _MOST_LINES_SHOWN)
    if next(rows, None):
        yield "[... the rest is left out ...]"


def _hunks(old: list[str], new: list[str], skipped: int, allowance: _Allowance) -> Iterator[str]:
    def place(start: int, end: int) -> str:
        first = skipped + start + (end > start)
        return str(first) if end - start == 1 else f"{first},{end - start}"

    for hunk in _Matcher(old, new, allowance).get_grouped_opcodes(_CONTEXT_LINES):
        yield f"@@ -{place(hunk[0][1], hunk[-1][2])} +{place(hunk[0][3], hunk[-1][4])} @@"
        for kind, old_start, old_end, new_start, new_end in hunk:
            yield from (f"{' ' if kind == 'equal' else '-'}{line}" for line in old[old_start:old_end])
            if kind != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _changed_span(old: str, new: str) -> tuple[int, str, str]:
    """How many lines come before it, and its whole lines in each text, with those of context."""
    shortest = min(len(old), len(new))
    start = _common_length(shortest, lambda low, high: old[low:high] == new[low:high])
    alike = _common_length(shortest - start, lambda low, high: old[-high : -low or None] == new[-high : -low or None])
    end = len(old) - alike
    for _ in range(_CONTEXT_LINES + 1):
        start = max(old.rfind("\n", 0, start), 0)
        end = old.find("\n", end) + 1 or len(old)
    start += start > 0
    return old.count("\n", 0, start), old[start:end], new[start : end + len(new) - len(old)]


def _common_length(most: int, agree_between: Callable[[int, int], bool]) -> int:
    """By halves, so that the characters are compared in C."""
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if agree_between(low, middle) else (low, middle - 1)
    return low


def _line_count(text: str) -> int:
    return text.count("\n") + (text[-1:] not in "\n")
