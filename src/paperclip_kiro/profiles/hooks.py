"""A profile's hooks, in v3's form."""

import math
from fnmatch import fnmatchcase

from ..contract.errors import profile_error
from ..contract.events import Warn
from ..contract.loose import Json, amount_at, list_at, text_at
from .names import SPELLINGS, V3_IDS_OF, V3_TAG_OF, listing, v2_name

_TOOL_TRIGGERS = ("preToolUse", "postToolUse")
_ONLY_ON_V2 = ("max_output_size", "cache_ttl_seconds")
_LONGEST_WILDCARD = 40
MOST_HOOKS = 500


def hooks_for_v3(hooks: Json | list[Json], origin: str, warn: Warn) -> list[Json]:
    if isinstance(hooks, list):
        return hooks
    if sum(len(list_at(hooks, trigger)) for trigger in hooks) > MOST_HOOKS:
        raise profile_error(f"{origin} has more than {MOST_HOOKS} hooks", "Remove some.")
    items = []
    for trigger, entries in hooks.items():
        if not isinstance(entries or [], list) or not all(text_at(entry, "command") for entry in entries or []):
            raise profile_error(
                f"In {origin}, hooks.{trigger} must be a list of objects, each with a command", "Correct that field."
            )
        each = [(entry, name) for entry in entries or [] for name in _matchers(trigger, text_at(entry, "matcher"))]
        items += [_item(f"{trigger}-{index}", trigger, *pair) for index, pair in enumerate(each)]
    if any(hooks.get(trigger) for trigger in _TOOL_TRIGGERS):
        warn(
            f"The hooks of {origin} are written for v2. On v3 a script is given v3's tool_name, tool_input and "
            "hook_event_name, so one that looks for v2's may let a call pass."
        )
    if unknown := [
        key for entries in hooks.values() for entry in entries or [] for key in _ONLY_ON_V2 if entry.get(key)
    ]:
        warn(f"In the hooks of {origin}, {listing(unknown)} is dropped: Kiro's v3 engine has no such setting.")
    return items


def _item(name: str, trigger: str, entry: Json, matcher: str) -> Json:
    item: Json = {"name": name, "trigger": trigger, **({"matcher": matcher} if matcher else {})}
    item["action"] = {"type": "command", "command": entry["command"]}
    if milliseconds := amount_at(entry, "timeout_ms"):
        item["timeout"] = math.ceil(milliseconds / 1000)
    return item


def _matchers(trigger: str, matcher: str) -> list[str]:
    """A wildcard such as `fs_*` stands for v2's names, and v3 would try it on its own."""
    if matcher in ("", "*", "@builtin"):
        return [matcher]
    if matcher == "execute_bash":
        # v3 runs a background command with a tool of its own, which would get past a guard.
        return list(V3_IDS_OF[matcher]) if trigger == "preToolUse" else [matcher]
    name = v2_name(matcher)
    if ("*" in name or "?" in name) and len(name) <= _LONGEST_WILDCARD:
        matched = dict.fromkeys(v2_name(tool) for tool in SPELLINGS if fnmatchcase(tool, name))
        return [_v3_matcher(tool) for tool in matched] or [matcher]
    return [_v3_matcher(name)]


def _v3_matcher(name: str) -> str:
    return V3_TAG_OF.get(name) or V3_IDS_OF.get(name, (name,))[0]
