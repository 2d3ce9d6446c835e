"""A Python host's conversation: all of it for a fresh session, only what is new for a resumed one."""

import hashlib
import html
from collections.abc import Sequence

from ..contract.request import Message
from ..contract.session import HistoryMark


def render_history(messages: Sequence[Message]) -> str:
    if not messages:
        return ""
    # Escaped, so that no text can close its tag or open another.
    tagged = (f'<message role="{m.role}">{html.escape(m.text, quote=False)}</message>' for m in messages)
    lead = "Earlier messages of this conversation follow, as a record. Your task comes after them."
    return "\n".join([lead, "<history>", *tagged, "</history>"])


def mark_history(history: Sequence[Message], prompt: str, reply: str) -> HistoryMark:
    exchange = [Message(role="user", text=prompt), Message(role="assistant", text=reply)]
    return HistoryMark(len(history), _digest(history), tuple(_digest([message]) for message in exchange))


def unseen_messages(history: Sequence[Message], mark: HistoryMark | None) -> Sequence[Message] | None:
    """None if the host has rewritten what the session saw."""
    if mark is None or not history:
        return history
    if _digest(history[: mark.count]) != mark.digest:
        return None
    unseen = history[mark.count :]
    # The host has probably appended the last prompt and its reply, and Kiro remembers both.
    for known in mark.last_exchange:
        if unseen and _digest(unseen[:1]) == known:
            unseen = unseen[1:]
    return unseen


def _digest(messages: Sequence[Message]) -> str:
    return hashlib.sha256(ascii([(m.role, m.text.strip()) for m in messages]).encode()).hexdigest()[:16]
