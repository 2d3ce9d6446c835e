"""Events made fit for the log: clean, and small enough for Paperclip's 64 Ki characters a chunk."""

import difflib
import itertools
import json
from dataclasses import replace
from typing import Any

from ..contract.events import (
    Event,
    Failed,
    FileChange,
    Finished,
    Notice,
    SessionReady,
    ToolFinished,
    ToolStarted,
)
from .redaction import Redactor

_NAME = 300
_MESSAGE = 3000
_ARGUMENT = 1500
_ARGUMENTS = 6000
_OUTPUT = 6000
_FILE = 100_000
_DIFF = 6000
_DEEPEST = 4
_MOST_ITEMS = 12


def fit(event: Event, redactor: Redactor) -> Event:
    def name(text: str) -> str:
        return " ".join(redactor.excerpt(text, _NAME).split())

    match event:
        case SessionReady():
            return replace(event, session_id=name(event.session_id), model=name(event.model))
        case ToolStarted():
            return ToolStarted(name(event.call_id), name(event.title), _arguments(event.arguments, redactor))
        case ToolFinished():
            changes = tuple(
                FileChange(name(c.path), redactor.excerpt(c.old_text, _FILE), redactor.excerpt(c.new_text, _FILE))
                for c in event.changes[:_MOST_ITEMS]
            )
            output = redactor.excerpt(event.output, _OUTPUT)
            return ToolFinished(name(event.call_id), name(event.title), event.failed, output, changes)
        case Notice():
            return replace(event, text=redactor.excerpt(event.text, _MESSAGE))
        case Failed():
            return replace(event, message=redactor.excerpt(event.message, _MESSAGE))
        case Finished():
            return Finished(name(event.stop_reason))
    return event


def unified_diff(changes: tuple[FileChange, ...]) -> str:
    lines = []
    for change in changes:
        old, new = change.old_text.splitlines()[:2000], change.new_text.splitlines()[:2000]
        hunks = itertools.islice(difflib.unified_diff(old, new, lineterm=""), 2, None)
        lines += [f"file {change.path}", *hunks]
    diff = "\n".join(lines)
    return diff if len(diff) <= _DIFF else f"{diff[:_DIFF]}\n[... the rest of the diff is left out ...]"


def _arguments(value: object, redactor: Redactor) -> object:
    pruned = _prune(value, redactor, _DEEPEST)
    written = json.dumps(pruned, ensure_ascii=False)
    return pruned if len(written) <= _ARGUMENTS else redactor.excerpt(written, _ARGUMENTS)


def _prune(value: object, redactor: Redactor, depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "..."
    if isinstance(value, dict):
        fields = itertools.islice(value.items(), _MOST_ITEMS)
        return {redactor.excerpt(key, _NAME): _prune(item, redactor, depth - 1) for key, item in fields}
    if isinstance(value, list):
        return [_prune(item, redactor, depth - 1) for item in value[:_MOST_ITEMS]]
    if isinstance(value, float) and value - value != 0:
        return None  # NaN and infinity are not JSON.
    return redactor.excerpt(value, _ARGUMENT) if isinstance(value, str) else value
