"""What happens in a run, in the same words for both lanes and both engines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Channel = Literal["reply", "thinking", "subagent"]


@dataclass(frozen=True, slots=True)
class SessionReady:
    session_id: str
    resumed: bool
    lane: str
    engine: str
    model: str


@dataclass(frozen=True, slots=True)
class Text:
    channel: Channel
    text: str


@dataclass(frozen=True, slots=True)
class ToolStarted:
    call_id: str
    title: str
    arguments: object = None


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    old_text: str
    new_text: str


@dataclass(frozen=True, slots=True)
class ToolFinished:
    call_id: str
    title: str
    failed: bool
    output: str = ""
    changes: tuple[FileChange, ...] = ()
    diff: str = ""
    """The changes as the log shows them, once the event is made fit for it."""


@dataclass(frozen=True, slots=True)
class Notice:
    level: Literal["info", "warning", "credits"]
    text: str


@dataclass(frozen=True, slots=True)
class Finished:
    stop_reason: str


@dataclass(frozen=True, slots=True)
class Failed:
    code: str
    message: str
    retryable: bool


Event = SessionReady | Text | ToolStarted | ToolFinished | Notice | Finished | Failed
Emit = Callable[[Event], None]
Warn = Callable[[str], None]
