"""Say a v2 profile in v3's terms. A restriction is kept or the run fails; a grant may be dropped."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from ..contract.errors import profile_error
from ..contract.events import Warn
from ..contract.loose import Json, list_at
from .trust import CAPABILITY_OF_TOOL, is_grant

_BUILTIN_CAPABILITIES = ("fs_read", "fs_write", "shell", "web_fetch", "web_search", "subagent", "skill")
# v3 files these under fs_read. Denying that for them is safe; granting it would grant all reading.
_SEARCH_TOOLS = ("grep", "glob")
# v3 mounts tools by their exact ids, and knows these v2 names by others.
_V3_TOOL_IDS = {
    "fs_read": ("read_file", "list_directory"),
    "fs_write": ("str_replace", "fs_append"),
    "grep": ("grep_search",),
    "glob": ("file_search",),
    "web_search": ("remote_web_search",),
}
_SOUNDS_RESTRICTIVE = re.compile(r"den[iy]|block|forbid|exclu|restrict|disallow|available", re.I)
# One step of a regular expression that a glob can follow. Only a star can stand for `some`, and it matches more.
_REGEX_STEP = re.compile(
    r"(?P<any>\.\*)|(?P<some>\.\+?|\\[*?\[\]{}\\])|\\(?P<escaped>\W)|(?P<plain>[^\\^$.|?*+()\[\]{}])"
)


def translate_for_v3(fields: Json, origin: str, trust_everything: bool, warn: Warn) -> Json:
    rules = _Rules(origin, warn)
    rules.grant_tools(fields["allowedTools"])
    if trust_everything:
        rules.grant_tools(["@builtin"])
        rules.add("mcp", "allow")
    for tool, settings in fields.get("toolsSettings", {}).items():
        rules.translate_settings(tool, settings)
    for name, server in fields.get("mcpServers", {}).items():
        if approved := list_at(server, "autoApprove"):
            rules.add("mcp", "allow", match=[f"{name}/{tool}" for tool in approved])
    if fields.get("toolAliases"):
        warn(f"The toolAliases of {origin} are dropped: Kiro's v3 engine has none.")

    kept = {k: v for k, v in fields.items() if k not in ("allowedTools", "toolsSettings", "toolAliases")}
    authored = fields.get("permissions", {})
    permissions = authored | {"rules": authored.get("rules", []) + rules.written}
    return kept | _tool_lists(fields) | {"permissions": permissions}


def _tool_lists(fields: Json) -> Json:
    def spelled_out(tools: list[str], other_ids: dict[str, tuple[str, ...]]) -> list[str]:
        return list(dict.fromkeys(name for tool in tools for name in (tool, *other_ids.get(tool, ()))))

    # To someone who wrote for v3, fs_write is its one tool of that id.
    is_native = fields.keys() & {"permissions", "excludedTools"}
    lists = {"tools": spelled_out(fields["tools"], _V3_TOOL_IDS | ({"fs_write": ()} if is_native else {}))}
    if "excludedTools" in fields:
        lists["excludedTools"] = spelled_out(fields["excludedTools"], _V3_TOOL_IDS)
    return lists


def command_glob(pattern: str, *, may_match_more: bool) -> str | None:
    """The glob for one of v2's anchored command patterns, or None if there is none."""
    body = re.sub(r"^(\^|\\A)|(?<!\\)(\$|\\z)$", "", pattern)
    steps = list(_REGEX_STEP.finditer(body))
    if not body or "".join(step[0] for step in steps) != body:
        return None
    if not may_match_more and any(step["some"] for step in steps):
        return None
    glob = "".join(step["escaped"] or step["plain"] or "*" for step in steps)
    # v3 judges each part of a compound command alone, so a pattern that spans two never matches.
    return None if re.search(r"[|;&]", glob) else re.sub(r"\*+", "*", glob)


@dataclass
class _Rules:
    origin: str
    warn: Warn
    written: list[Json] = field(default_factory=list)

    def add(self, capability: str, effect: str, **scope: list[str]) -> None:
        rule = {
            "capability": capability,
            **{key: globs for key, globs in scope.items() if globs},
            "effect": effect,
        }
        if rule not in self.written:
            self.written.append(rule)

    def grant_tools(self, tools: list[str]) -> None:
        all_builtins = "@builtin" in tools
        reads = any(CAPABILITY_OF_TOOL.get(tool) == "fs_read" for tool in tools)
        for tool in (name.removeprefix("@builtin/") for name in tools):
            if tool == "@builtin":
                for capability in _BUILTIN_CAPABILITIES:
                    self.add(capability, "allow")
            elif tool.startswith("@"):
                self.add("mcp", "allow", match=[tool[1:] if "/" in tool else f"{tool[1:]}/*"])
            elif tool in CAPABILITY_OF_TOOL:
                self.add(CAPABILITY_OF_TOOL[tool], "allow")
            elif not all_builtins and not (reads and tool in _SEARCH_TOOLS):
                self._drop(f"the grant of {tool}")

    def translate_settings(self, tool: str, settings: Json) -> None:
        capability = "fs_read" if tool in _SEARCH_TOOLS else CAPABILITY_OF_TOOL.get(tool, "")
        for key, value in settings.items():
            place = f"toolsSettings.{tool}.{key}"
            if not value or (key == "fallbackAction" and value != "deny"):
                continue
            match capability, key:
                case "fs_read" | "fs_write", "deniedPaths":
                    self.add(capability, "deny", match=self._denied(place, value, _path_globs))
                case "shell", "deniedCommands":
                    self.add(capability, "deny", match=self._denied(place, value, _denied_command_globs))
                case "shell" | "fs_read" | "fs_write", "denyByDefault" | "fallbackAction":
                    self.add(capability, "deny", exclude=self._granted(tool, settings))
                case "subagent", "availableAgents":
                    if "*" not in (agents := self._denied(place, value, lambda name: [name])):
                        self.add(capability, "deny", exclude=agents)
                case ("shell", "allowedCommands") | ("fs_read" | "fs_write", "allowedPaths"):
                    if granted := self._granted(tool, settings):
                        self.add(capability, "allow", match=granted)
                case _ if not is_grant(key) and (key == "fallbackAction" or _SOUNDS_RESTRICTIVE.search(key)):
                    self._refuse(place)
                case _:
                    self._drop(place)

    def _denied(self, place: str, patterns: object, to_globs: Callable[[str], list[str]]) -> list[str]:
        if not isinstance(patterns, list):
            self._refuse(place)
        globs = []
        for pattern in patterns:
            translated = to_globs(pattern) if isinstance(pattern, str) else []
            if not translated:
                self._refuse(f"{pattern!r} in {place}")
            globs += translated
        return globs

    def _granted(self, tool: str, settings: Json) -> list[str]:
        is_shell = CAPABILITY_OF_TOOL.get(tool) == "shell"
        key = "allowedCommands" if is_shell else "allowedPaths"
        globs = []
        for pattern in list_at(settings, key):
            glob = command_glob(str(pattern), may_match_more=False) if is_shell else pattern
            if isinstance(glob, str) and glob and tool not in _SEARCH_TOOLS:
                globs.append(glob)
            else:
                self._drop(f"{pattern!r} in toolsSettings.{tool}.{key}")
        return globs

    def _drop(self, what: str) -> None:
        self.warn(f"In {self.origin}, {what} is dropped: Kiro's v3 engine cannot express it.")

    def _refuse(self, what: str) -> NoReturn:
        raise profile_error(
            f"In {self.origin}, the restriction {what} cannot be expressed on Kiro's v3 engine",
            "Restate it as a deny rule under permissions, with globs, or set agentEngine to v2.",
        )


def _path_globs(path: str) -> list[str]:
    """On v2, denying a folder denies what is in it."""
    return [path] if path.endswith("**") else [path, f"{path.rstrip('/')}/**"]


def _denied_command_globs(pattern: str) -> list[str]:
    glob = command_glob(pattern, may_match_more=True)
    return [glob] if glob else []
