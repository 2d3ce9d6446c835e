"""Lends every agent one tool. Install it beside paperclip-kiro[mcp], then run `paperclip-kiro install` again."""

from collections.abc import Callable
from datetime import datetime
from zoneinfo import ZoneInfo

from paperclip_kiro import hookimpl


def current_time(zone: str = "UTC") -> str:
    """The date and time in an IANA time zone, such as Europe/Paris."""
    return datetime.now(ZoneInfo(zone)).isoformat(timespec="seconds")


@hookimpl
def host_tools() -> list[Callable[..., str]]:
    return [current_time]
