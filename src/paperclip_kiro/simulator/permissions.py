"""Decides whether a tool call runs, asks first, or fails."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from .cmdline import Command
from .profiles import Agent
from .scenario import Scenario
from .stdio import Json

Verdict = Literal["allow", "ask", "deny", "missing"]

ALIASES = {
    "shell": ("execute_bash", "execute_cmd"),
    "write": ("fs_write",),
    "read": ("fs_read", "read_file"),
    "subagent": ("use_subagent", "invoke_sub_agent"),
}
CAPABILITIES = {"shell": "shell", "write": "fs_write", "read": "fs_read", "subagent": "subagent"}
# The contents of the narrower shell presets are not published, so they allow nothing here.
PRESETS = {
    "allow-all": ["*"],
    "edit-workspace": ["read", "write"],
    "read-all": ["read"],
    "read-workspace": ["read"],
}


class Action(NamedTuple):
    tool: str  # v2's name for a built-in tool, or "@server/tool"
    resource: str  # the command, the path, or "server/tool"

    @property
    def is_mcp(self) -> bool:
        return self.tool.startswith("@")

    @property
    def capability(self) -> str:
        return CAPABILITIES.get(self.tool, "mcp")

    @property
    def names(self) -> list[str]:
        if self.is_mcp:
            return [self.tool, self.tool.partition("/")[0]]
        names = [self.tool, *ALIASES.get(self.tool, ())]
        return [*names, "@builtin", *(f"@builtin/{name}" for name in names)]

    def is_among(self, patterns: Iterable[object]) -> bool:
        return any(fnmatchcase(name, str(pattern)) for pattern in patterns for name in self.names)


def trusted_by_flags(command: Command, scenario: Scenario) -> list[str]:
    listed = command.get("--trust-tools")
    # An empty list was seen to trust everything on 2.28.0, and no fix is known.
    if command.has("--trust-all-tools") or (listed == "" and scenario.at_least(2, 28)):
        return ["*"]
    return listed.split(",") if listed else []


def trusted_by_presets(presets: list[str]) -> list[str]:
    return [pattern for preset in presets for pattern in PRESETS.get(preset, [])]


def judge(action: Action, agent: Agent, engine: str, trusted: list[str]) -> Verdict:
    if not _is_offered(action, agent, engine):
        return "missing"
    verdict = _v3_verdict(action, agent) if engine == "v3" else _v2_verdict(action, agent)
    return "allow" if verdict == "ask" and action.is_among(trusted) else verdict


def _is_offered(action: Action, agent: Agent, engine: str) -> bool:
    if agent.profile is None:
        return True
    tools = agent.setting("tools") or []
    tools = [each.strip() for each in tools.split(",")] if isinstance(tools, str) else tools
    if engine == "v3":
        return action.is_among(tools) and not action.is_among(agent.setting("excludedTools") or [])
    # Whatever the docs say, v2's "*" was seen to leave out MCP tools.
    return action.is_among("@builtin" if each == "*" else each for each in tools)


def _v2_verdict(action: Action, agent: Agent) -> Verdict:
    by_tool = agent.setting("toolsSettings") or {}
    settings: Json = next((by_tool[name] for name in action.names if name in by_tool), {})
    if _is_listed(action, settings, "denied"):
        return "deny"
    allowed = [each for each in agent.setting("allowedTools") or [] if each != "*"]  # a lone * is not valid
    return "allow" if action.is_among(allowed) or _is_listed(action, settings, "allowed") else "ask"


def _is_listed(action: Action, settings: Json, listing: str) -> bool:
    if action.tool != "shell":
        return _matches(action.resource, settings.get(f"{listing}Paths", []))
    try:
        return any(re.fullmatch(each, action.resource) for each in settings.get(f"{listing}Commands", []))
    except re.error:
        return listing == "denied"


def _v3_verdict(action: Action, agent: Agent) -> Verdict:
    rules = (agent.setting("permissions") or {}).get("rules", [])
    effects = {rule.get("effect") for rule in rules if _applies(rule, action)}
    if "deny" in effects:
        return "deny"
    return "allow" if effects == {"allow"} else "ask"


def _applies(rule: Json, action: Action) -> bool:
    return (
        rule.get("capability") in (action.capability, "all")
        and _matches(action.resource, rule.get("match") or ["*"])
        and not _matches(action.resource, rule.get("exclude") or [])
    )


def _matches(resource: str, globs: list[str]) -> bool:
    return any(fnmatchcase(resource, glob) for glob in globs)
