"""Keep `acpx` lines valid JSON through Paperclip's log redactor.

That redactor works on the line as text, and takes quotes and backslashes along with what it
masks. So the same kinds of credential are masked here, value by value, and then whatever would
set it off is spelled with a JSON escape. The parsed line is the same.
"""

import json
import re
from typing import Any

from ..transcript.redaction import MASK

_WORD = (
    "api[-_]?key|private[-_]?key|token|jwt|authorization|bearer"
    "|secret|passwd|password|credential|cookie|connectionstring"
)
_NAME = rf"(?:{_WORD})[\w-]{{0,100}}"
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s"'`]+)"""
_SECRET_KEY = re.compile(_WORD, re.I)
_AFTER_A_NAME = re.compile(
    rf"""(authorization[\w-]{{0,100}}["']?[ \t]*[:=][ \t]*(?:[a-z]+[ \t]+)?"""
    rf"""|\bbearer[ \t]+|{_NAME}[ \t]*=[ \t]*|{_NAME}["'][ \t]*:[ \t]*"""
    rf"""|(?<![\w-])--?[\w-]{{0,100}}?{_NAME}[ \t]+){_VALUE}""",
    re.I,
)
_BY_ITS_SHAPE = re.compile(r"\b(?:sk-[\w-]{12,}|gh[pousr]_\w{20,}|eyJ[\w-]{5,}(?:\.[\w-]{8,}){2,3})", re.A)
# Each match ends with the one character that gets escaped.
_TRIGGER = re.compile(rf"{_WORD}|(?<=[\w-]{{8}})\.(?=[\w-]{{8}})|sk-|gh[pousr]_", re.I | re.A)


def guard(chunk: str) -> str:
    if not chunk.startswith('{"type":"acpx.') or not _TRIGGER.search(chunk):
        return chunk
    return "".join(_guard_line(line) + "\n" for line in chunk.split("\n") if line)


def _guard_line(line: str) -> str:
    masked = json.dumps(_mask(json.loads(line)), ensure_ascii=False, separators=(",", ":"))
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda string: _TRIGGER.sub(_escape_last, string[0]), masked)


def _escape_last(trigger: re.Match[str]) -> str:
    return f"{trigger[0][:-1]}\\u{ord(trigger[0][-1]):04x}"


def _mask(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: MASK if _SECRET_KEY.search(k) and isinstance(v, str) else _mask(v) for k, v in value.items()}
    if isinstance(value, list):
        return [_mask(item) for item in value]
    return _BY_ITS_SHAPE.sub(MASK, _AFTER_A_NAME.sub(rf"\1{MASK}", value)) if isinstance(value, str) else value
