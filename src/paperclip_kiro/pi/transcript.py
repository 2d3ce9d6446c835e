"""pi's messages, which of them Kiro holds, and the prompt that tells it the rest."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ..contract.loose import Json
from ..contract.request import Message
from ..launch.history import render_history

# The open source that Kiro CLI grew from drops those past this many in one prompt. The task's own come last.
MOST_IMAGES = 10
# Another spelling counts only where code is unlikely to have it: `List<Message>` must arrive as it was typed.
_TRANSCRIPT_TAG = re.compile(r"<(?=/?(?:history|message)(?![\w-])|(?i:\s*+(?:/\s*+history\s*+>|message\s++role\s*+=)))")
_GO_ON = "Go on with the task from where the conversation has got to."
_ABORTED = "The user stopped the work on this."
_GIVEN_UP = "The work on this ended before it was done."


class Unfinished(NamedTuple):
    reply: str
    why: str


@dataclass(frozen=True)
class Entry:
    """A message, or one tool call of a message."""

    role: Literal["user", "assistant", "system", "tool"]
    text: str = ""
    images: tuple[str, ...] = ()
    """The ids under which the extension keeps them."""
    call_id: str = ""
    is_error: bool = False
    heading: str = field(default="", compare=False)
    """Which call this is, or answers. It does not count for equality, as JSON's numbers change on the way."""
    unfinished: Unfinished | None = field(default=None, compare=False)
    """The reply to this entry, if it was aborted or given up. pi and Kiro hold different amounts of such a reply."""


def entries_of(messages: Iterable[Json]) -> list[Entry]:
    entries: list[Entry] = []
    for message in messages:
        blocks, role, ending = message["content"], message["role"], message.get("stopReason")
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        images = tuple(block["id"] for block in blocks if block["type"] == "image")
        if role == "toolResult":
            failed = message.get("isError") is True
            heading = f"{'Error' if failed else 'Result'} of {message['toolName']}:"
            entries.append(Entry("tool", "\n".join(texts), images, message["toolCallId"], failed, heading))
        elif role != "assistant":
            entries.append(Entry("user", "\n".join(texts), images))
        elif entries and (ending == "aborted" or message.get("wasGivenUp")):
            why = _ABORTED if ending == "aborted" else _GIVEN_UP
            entries[-1] = replace(entries[-1], unfinished=Unfinished("".join(texts), why))
        elif ending != "error":
            entries += reply_entries("".join(texts), [block for block in blocks if block["type"] == "toolCall"])
    return entries


def reply_entries(text: str, tool_calls: Iterable[Json] = ()) -> list[Entry]:
    calls = [
        Entry("tool", call_id=call["id"], heading=f"Call of {call['name']}: {_as_json(call.get('arguments'))}")
        for call in tool_calls
    ]
    return [Entry("assistant", text.strip()), *calls] if text.strip() else calls


def system_prompt_change(old: str, new: str) -> list[Entry]:
    """Only the paragraphs that differ, where that is shorter: each change of model alters one of them."""
    before, after = (dict.fromkeys(prompt.split("\n\n")) for prompt in (old, new))
    parts = {
        "This is no longer in pi's system prompt:": "\n\n".join(part for part in before if part not in after),
        "This is new in pi's system prompt:": "\n\n".join(part for part in after if part not in before),
    }
    if sum(map(len, parts.values())) > len(new):
        return [Entry("system", new, heading="pi's system prompt has been replaced with this one:")]
    return [Entry("system", text, heading=heading) for heading, text in parts.items() if text]


class Memory:
    """What one Kiro session holds of pi's transcript."""

    def __init__(self) -> None:
        self._held: list[Entry] = []
        self._in_doubt: list[int] = []
        """The places of entries that were in a prompt which has not been answered. Kiro may or may not have them."""

    def added_in(self, entries: Sequence[Entry]) -> Sequence[Entry] | None:
        """None if the transcript has been rewritten, so that Kiro holds something that pi does not."""
        return entries[len(self._held) :] if entries[: len(self._held)] == self._held else None

    def begin_prompt(self, entries: Sequence[Entry]) -> list[Entry]:
        """Returns what the prompt has to tell Kiro, which is nothing if the transcript has been rewritten."""
        if self.added_in(entries) is None:
            return []
        self._in_doubt += range(len(self._held), len(entries))
        self._held = list(entries)
        return [entries[place] for place in self._in_doubt]

    def confirm_prompt(self) -> None:
        self._in_doubt = []

    def add(self, entries: Sequence[Entry]) -> None:
        """These are in doubt with their prompt. Told the task again without its calls, Kiro would repeat them."""
        if self._in_doubt:
            places = enumerate(entries, len(self._held))
            self._in_doubt += [place for place, entry in places if entry.role != "assistant"]
        self._held += entries


def write_prompt(entries: Sequence[Entry]) -> tuple[str, list[str]]:
    """The text and the ids of its images. The user's last messages are the task, and the others a record."""
    cut = len(entries)
    while cut and entries[cut - 1].role == "user" and entries[cut - 1].unfinished is None:
        cut -= 1
    earlier, task = entries[:cut], entries[cut:]
    images = [image for entry in task for image in entry.images]
    older = list(dict.fromkeys(image for entry in earlier for image in entry.images))
    attached = older[max(len(older) + len(images) - MOST_IMAGES, 0) :]
    record = render_history([message for entry in earlier for message in _as_messages(entry, attached)])
    words = as_plain_text("\n\n".join(entry.text for entry in task)) if task else _GO_ON
    return "\n\n".join(filter(None, [record, words])), attached + images


def as_plain_text(text: str) -> str:
    """For text outside the record, where code should arrive as it was typed: only the record's own tags are escaped."""
    return _TRANSCRIPT_TAG.sub("&lt;", text)


def _as_messages(entry: Entry, attached: Sequence[str]) -> Iterator[Message]:
    notes = [
        f"[attached image {attached.index(image) + 1}]" if image in attached else "[an image, not attached]"
        for image in entry.images
    ]
    yield Message(role=entry.role, text="\n".join(filter(None, [entry.heading, entry.text, *notes])))
    if entry.unfinished:
        if entry.unfinished.reply:
            yield Message(role="assistant", text=entry.unfinished.reply)
        yield Message(role="system", text=entry.unfinished.why)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
