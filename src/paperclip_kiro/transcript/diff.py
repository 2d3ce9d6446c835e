"""What a tool changed in files, as a short diff."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

from ..contract.events import FileChange
from .redaction import Redactor, common_length

_DIFF_CHARS = 6000
_MOST_FILES = 12
_CONTEXT_LINES = 3
_MOST_LINES_SHOWN = 500
# difflib can take seconds beyond this, on the event loop that all runs share.
_MOST_LINE_PAIRS = 400 * 400


def unified_diff(changes: Sequence[FileChange], redactor: Redactor) -> str:
    lines = [line for change in changes[:_MOST_FILES] for line in _file_diff(change)]
    if len(changes) > _MOST_FILES:
        lines.append(f"[... {len(changes) - _MOST_FILES} more files ...]")
    return redactor.excerpt("\n".join(lines), _DIFF_CHARS)


def _file_diff(change: FileChange) -> Iterator[str]:
    old, new = change.old_text.splitlines(), change.new_text.splitlines()
    head = common_length(old, new)
    tail = common_length(reversed(old[head:]), reversed(new[head:]))
    head, tail = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    yield f"file {change.path}"
    if len(old) * len(new) > _MOST_LINE_PAIRS:
        yield f"[... changes between lines {head + 1} and {head + len(new)}, too far apart or too many to show ...]"
        return
    rows = itertools.islice(difflib.unified_diff(old, new, lineterm="", n=_CONTEXT_LINES), 2, None)
    for row in itertools.islice(rows, _MOST_LINES_SHOWN):
        yield re.sub(r"(?<= [-+])\d+", lambda start: str(int(start[0]) + head), row) if row[0] == "@" else row
    if next(rows, None):
        yield "[... the rest is left out ...]"
