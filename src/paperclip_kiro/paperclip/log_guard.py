"""Get a run's log through Paperclip's redactor whole.

That redactor works on each write as text. It takes quotes and backslashes along with what it
masks, which breaks an `acpx` line. So the same kinds of credential are masked here, value by
value, and then whatever would set it off is spelled with a JSON escape, which parses the same.
"""

import json
import re
from typing import Any

from ..transcript.redaction import MASK

_ACPX = '{"type":"acpx.'
_WORD = (
    "api[-_]?key|private[-_]?key|token|jwt|authorization|bearer"
    "|secret|passwd|password|credential|cookie|connectionstring"
)
# The server counts these too, but only as the name of a field with a quoted value.
_FIELD_WORD = f"{_WORD}|auth|browser[-_]?code|login[-_]?url"
_REST = r"[\w-]{0,100}"
_QUOTE = r"""\\?["']"""
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|\\(?P<quote>["']).*?(?:\\(?P=quote)|$))"""
_INTRODUCTIONS = (
    rf"authorization{_REST}(?:{_QUOTE})?[ \t]*(?:[:=][ \t]*)?(?:(?:basic|bearer)[ \t]+|(?={_QUOTE}(?:basic|bearer)))",
    rf"authorization{_REST}[ \t]*:[ \t]*(?:[a-z]+[ \t]+)?",
    rf"(?:{_WORD}){_REST}\s*=\s*(?:(?:basic|bearer)[ \t]+)?",
    rf"(?:{_FIELD_WORD}){_REST}(?:{_QUOTE})?\s*:\s*(?={_QUOTE})",
    rf"(?<![\w-])-{_REST}?(?:{_WORD}){_REST}\s+(?:(?:basic|bearer)[ \t]+)?",
    r"\bbearer[ \t]+",
)
_AFTER_A_NAME = re.compile(
    rf"""({"|".join(_INTRODUCTIONS)})(?:bearer[ \t]+)*(?:{_QUOTED}|[^\s"'`]+)""", re.I | re.M | re.A
)
_BY_ITS_SHAPE = re.compile(r"\bsk-[\w-]{12,}|\bgh[pousr]_\w{20,}|(?<![\w-])[\w-]{8,}(?:\.[\w-]{8,}){2,}", re.A)
_SECRET_NAME = re.compile(_FIELD_WORD, re.I | re.A)
# Each match ends with the one character that gets escaped.
_TRIGGER = re.compile(rf"{_FIELD_WORD}|(?<=[\w-]{{8}})\.(?=[\w-]{{8}})|sk-|gh[pousr]_", re.I | re.A)
_UP_TO_A_RISKY_END = re.compile(rf".*?(?:{_FIELD_WORD})[^\n]*|.+", re.I | re.A | re.S)


def safe_writes(chunk: str) -> list[str]:
    """A text log is left to the server, which can mask on to the end of a write: so that is where such a line ends."""
    return [guard(chunk)] if chunk.startswith(_ACPX) else _UP_TO_A_RISKY_END.findall(chunk)


def guard(chunk: str) -> str:
    if not chunk.startswith(_ACPX) or not _TRIGGER.search(chunk):
        return chunk
    return "".join(_guard_line(line) + "\n" for line in chunk.split("\n") if line)


def _guard_line(line: str) -> str:
    masked = json.dumps(_mask(json.loads(line)), ensure_ascii=False, separators=(",", ":"))
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda string: _TRIGGER.sub(_escape_last, string[0]), masked)


def _escape_last(trigger: re.Match[str]) -> str:
    return f"{trigger[0][:-1]}\\u{ord(trigger[0][-1]):04x}"


def _mask(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            _mask(name): MASK if isinstance(item, str) and _SECRET_NAME.search(name) else _mask(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_mask(item) for item in value]
    return _BY_ITS_SHAPE.sub(MASK, _AFTER_A_NAME.sub(rf"\1{MASK}", value)) if isinstance(value, str) else value
