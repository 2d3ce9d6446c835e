"""Unbuffered output that threads can share."""

import contextlib
import json
import os
import threading
import time
from typing import Any, NoReturn

Json = dict[str, Any]

_stdout_lock = threading.Lock()


def out(data: str | bytes) -> None:
    with _stdout_lock:
        _write(1, data)


def out_json(value: object) -> None:
    out(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def err(text: str) -> None:
    _write(2, text)


def err_line(text: str) -> None:
    err(text if text.endswith("\n") else text + "\n")


def hang() -> NoReturn:
    while True:
        time.sleep(1)


def _write(descriptor: int, data: str | bytes) -> None:
    rest = memoryview(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
    with contextlib.suppress(BrokenPipeError):
        while rest:
            rest = rest[os.write(descriptor, rest) :]
