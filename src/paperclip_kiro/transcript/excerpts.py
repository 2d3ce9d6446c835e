"""Events made fit for the log: clean, and small enough for Paperclip's 64 Ki characters a chunk."""

import itertools
import json
from dataclasses import replace
from typing import Any

from ..contract.events import (
    Event,
    Failed,
    Finished,
    Notice,
    SessionReady,
    ToolFinished,
    ToolStarted,
)
from .diff import unified_diff
from .redaction import Redactor

_NAME = 300
_MESSAGE = 3000
_ARGUMENT = 1500
_ARGUMENTS = 6000
_OUTPUT = 6000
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
            output, diff = redactor.excerpt(event.output, _OUTPUT), unified_diff(event.changes, redactor)
            return ToolFinished(name(event.call_id), name(event.title), event.failed, output, diff=diff)
        case Notice():
            return replace(event, text=redactor.excerpt(event.text, _MESSAGE))
        case Failed():
            return replace(event, message=redactor.excerpt(event.message, _MESSAGE))
        case Finished():
            return Finished(name(event.stop_reason))
    return event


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
