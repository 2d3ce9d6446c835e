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
from .controls import spelled_out
from .diff import unified_diff
from .redaction import Redactor

_NAME = 300
_MESSAGE = 3000
_ARGUMENT = 1500
_ARGUMENTS = 6000
_OUTPUT = 6000
_ARGUMENTS_READ = 4 * _ARGUMENTS
_DEEPEST = 4
_MOST_ITEMS = 12


class UnshowableError(Exception):
    """To mask a secret in these arguments could hide a part of what they do."""


def fit(event: Event, redactor: Redactor) -> Event:
    def name(text: str) -> str:
        return as_name(text, redactor)

    match event:
        case SessionReady():
            return replace(event, session_id=name(event.session_id), model=name(event.model))
        case ToolStarted():
            arguments = _arguments(event.arguments, redactor)
            return ToolStarted(name(event.call_id), name(event.title), arguments, name(event.kind), name(event.server))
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


def as_name(text: str, redactor: Redactor) -> str:
    return " ".join(redactor.excerpt(text, _NAME).split())


def in_full(arguments: object, redactor: Redactor) -> Any:
    """For whoever is to approve a call: nothing is left out but secrets."""
    if isinstance(arguments, dict):
        shown = {in_full(name, redactor): in_full(item, redactor) for name, item in arguments.items()}
        if len(shown) < len(arguments):  # Two names got the same mask.
            raise UnshowableError
        return shown
    if isinstance(arguments, list):
        return [in_full(item, redactor) for item in arguments]
    if (clean := redactor.mask_only_secrets(spelled_out(str(arguments)))) is None:
        raise UnshowableError
    return arguments if clean == str(arguments) else clean


def _arguments(value: object, redactor: Redactor) -> object:
    """Each text is masked before any of it is encoded."""
    left_to_read = _ARGUMENTS_READ

    def prune(value: object, depth: int, limit: int = _ARGUMENT) -> Any:
        nonlocal left_to_read
        if left_to_read < 0 or (isinstance(value, dict | list) and not depth):
            return "..."
        if isinstance(value, dict):
            fields = itertools.islice(value.items(), _MOST_ITEMS)
            return {prune(key, 0, _NAME): prune(item, depth - 1) for key, item in fields}
        if isinstance(value, list):
            return [prune(item, depth - 1) for item in value[:_MOST_ITEMS]]
        if isinstance(value, float) and value - value != 0:
            return None  # NaN and infinity are not JSON.
        written = value if isinstance(value, str) else str(value)
        left_to_read -= min(len(written), limit) + 1
        clean = redactor.excerpt(written, limit)
        return value if clean == written else clean  # A secret may be all digits, and come as a number.

    pruned = prune(value, _DEEPEST)
    written = json.dumps(pruned, ensure_ascii=False)
    return pruned if len(written) <= _ARGUMENTS else redactor.excerpt(written, _ARGUMENTS)
