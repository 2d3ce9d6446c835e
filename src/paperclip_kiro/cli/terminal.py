"""What the commands share: reading a configuration, printing, and failing."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console

from ..contract.errors import ErrorCode, KiroError
from ..contract.loose import Json, object_at
from ..files import read_json_object
from ..transcript.redaction import printable

# Brackets and colons in users' text are text, not markup.
console = Console(markup=False, highlight=False, emoji=False)
_errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def fail(message: str, *, as_json: bool = False) -> NoReturn:
    if as_json:
        print_json({"error": message})
    _errors.print(printable(message), style="red", soft_wrap=True)
    raise typer.Exit(1)


@contextmanager
def failing_cleanly(expected: type[Exception] = KiroError, *, as_json: bool) -> Iterator[None]:
    try:
        yield
    except expected as error:
        fail(str(error), as_json=as_json)


def read_agent_config(path: Path | None) -> Json:
    """Takes the configuration itself, or a whole agent as Paperclip's API returns it."""
    written = read_json_object(path, ErrorCode.CONFIG_INVALID) if path else {}
    return object_at(written, "adapterConfig") if "adapterConfig" in written else written
