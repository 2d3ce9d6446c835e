"""Lines about the adapter itself, for whoever runs it. Each names its run and holds none of that run's secrets.

They travel through `logging`, so a Python host gets them in its own handlers. Only our programs call `configure`.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .transcript.redaction import Redactor

DEBUG_VARIABLE = "PAPERCLIP_KIRO_DEBUG"
_OFF = ("", "0", "false", "off")


@dataclass
class Subject:
    """A task keeps the subject that it was started under. So one that serves many runs has its `run_id` set anew."""

    run_id: str | None
    redactor: "Redactor"
    outer: "Subject | None" = None
    """The run that this one was started in."""

    def masks(self) -> "Redactor":
        """Ours must not learn the outer runs' secrets: it may be a session's, which outlives them and masks replies."""
        outer = self.outer
        if outer is None or (around := outer.masks().known.secrets) <= self.redactor.known.secrets:
            return self.redactor
        both = copy(self.redactor)
        both.add(around)
        return both


_subject: ContextVar[Subject | None] = ContextVar("subject", default=None)
_loggers: set[logging.Logger] = set()
_is_debugging = False


@contextmanager
def about_run(run_id: str | None, redactor: "Redactor") -> Iterator[Subject]:
    """Covers the lines of this block and of the tasks started in it. The secrets of a run around it still apply."""
    token = _subject.set(subject := Subject(run_id, redactor, _subject.get()))
    try:
        yield subject
    finally:
        subject.outer = None  # Else runs that each start the next would form an endless chain.
        _subject.reset(token)


def about_agent(redactor: "Redactor") -> AbstractContextManager[Subject]:
    """For work that is no run. If a run asks for it, that run's id and secrets apply, to tasks that outlive it too."""
    if outer := _subject.get():
        redactor.add(outer.masks().known.secrets)
    return about_run(outer.run_id if outer else None, redactor)


def get_logger(name: str) -> logging.Logger:
    """A logger whose records are stamped and masked before any handler sees them, a host's included."""
    logger = logging.getLogger(name)
    logger.addFilter(_stamp_and_mask)
    _loggers.add(logger)
    if _is_debugging:
        logger.setLevel(logging.DEBUG)
    return logger


def debug(event: str, /, **fields: object) -> None:
    """A few fixed words, and the values apart. It costs next to nothing while debug lines are off."""
    if _debug_logger.isEnabledFor(logging.DEBUG):
        _debug_logger.debug(event, extra={"fields": fields}, stacklevel=2)


def configure(prefix: str = "") -> None:
    """Send warnings to stderr, each after `prefix`, and debug lines too if the environment asks for them."""
    global _is_debugging
    wanted = os.environ.get(DEBUG_VARIABLE, "").strip().lower()
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(_stamp_and_mask)
    handler.setFormatter(_Plain(f"{prefix}%(message)s") if wanted in _OFF else _Structured(as_json=wanted == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    if _is_debugging := wanted not in _OFF:
        # Ours and the plugins' alone: the libraries' debug lines hold requests and their headers.
        for logger in _loggers:
            logger.setLevel(logging.DEBUG)


def _stamp_and_mask(record: logging.LogRecord) -> bool:
    """The traceback becomes text here, as a handler that got the exception itself would show it unmasked."""
    if hasattr(record, "is_masked"):
        return True
    subject = _subject.get() or _outside_a_run()
    masks = subject.masks()
    clean = masks.clean
    trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
    vars(record).update(
        wording=clean(str(record.msg)) if record.args else None,
        msg=clean(_message(record)),
        args=(),
        exc_info=None,
        exc_text=trace and clean(trace),
        fields=masks.clean_json({name: _plain(v) for name, v in getattr(record, "fields", {}).items()}),
        run_id=subject.run_id and clean(subject.run_id),
        is_masked=True,
    )
    return True


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError):  # A plugin's mistake, which `logging` itself would not raise either.
        return f"{record.msg} {record.args!r}"


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int | float | None) else str(value)


def _outside_a_run() -> Subject:
    from .transcript.redaction import Redactor, secrets_in

    redactor = Redactor()
    redactor.add(secrets_in(os.environ))
    return Subject(None, redactor)


class _Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        run_id = vars(record)["run_id"]
        return super().formatMessage(record) + (f" (run {run_id})" if run_id else "")


class _Structured(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        return self._structlog.format(record)

    @cached_property
    def _structlog(self) -> logging.Formatter:
        """Loaded with the first line: the import takes as long as a whole short command."""
        import structlog

        def add_what_was_stamped(_logger: object, _method: str, line: Any) -> Any:
            stamped = vars(line["_record"])
            trace = {"exception": stamped["exc_text"]} if stamped["exc_text"] else {}
            return stamped["fields"] | line | {"run_id": stamped["run_id"]} | trace

        render = structlog.processors.JSONRenderer() if self._as_json else structlog.dev.ConsoleRenderer(colors=False)
        return structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                add_what_was_stamped,
            ],
            processor=render,
        )


_debug_logger = get_logger("paperclip_kiro")
