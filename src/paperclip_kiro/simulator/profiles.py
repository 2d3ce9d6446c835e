"""Finds agent profiles and decides which of them an engine loads."""

import json
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

from .scenario import Shape
from .stdio import Json
from .world import World

V2_BUILT_IN = ("kiro_default",)
V3_BUILT_IN = ("vibe", "spec", "quick-spec", "bug-fix", "plan", "autonomous", "semantic_reviewer")
CLI_ONLY_FIELDS = ("allowedTools", "toolsSettings")
MAX_CLIENT_AGENTS = 50

V2_FIELDS: Shape = {
    "name": str,
    "prompt": (str, NoneType),
    "model": (str, NoneType),
    "tools": list,
    "allowedTools": list,
    "toolsSettings": dict,
    "mcpServers": dict,
    "resources": list,
    "hooks": dict,
    "includeMcpJson": bool,
}
V3_FIELDS: Shape = {**V2_FIELDS, "tools": (list, str), "hooks": (dict, list), "permissions": dict}


class Agent(NamedTuple):
    name: str
    profile: Json | None = None  # None for a built-in agent
    path: str | None = None

    def setting(self, key: str) -> Any:
        return (self.profile or {}).get(key)

    @property
    def tools(self) -> list[str]:
        tools = self.setting("tools") or []
        return [each.strip() for each in tools.split(",")] if isinstance(tools, str) else tools


class Agents:
    """The agents that one session can choose from."""

    def __init__(self, world: World, engine: str, cwd: str) -> None:
        self._engine = engine
        self._reject_all = world.scenario.reject_profiles or world.scenario.echo_mode
        built_in = V3_BUILT_IN if engine == "v3" else V2_BUILT_IN
        self.available = {name: Agent(name) for name in built_in}
        self.default = self.available[built_in[0]]
        self.skipped: dict[str, Json] = {}
        self.unreadable: list[Json] = []
        if not self._reject_all:
            # The workspace comes last, so that it wins a clash of names.
            for folder in (Path(world.home, "agents"), Path(cwd, ".kiro", "agents")):
                self._scan(folder)

    def add_from_client(self, entries: list[Any]) -> None:
        """Take v3's `customAgents`. An invalid entry is dropped without notice."""
        for entry in [] if self._reject_all else entries[:MAX_CLIENT_AGENTS]:
            if not self._problem(entry) and isinstance(entry.get("id"), str) and entry.get("prompt"):
                self.available[entry["id"]] = Agent(entry["id"], entry)

    def _scan(self, folder: Path) -> None:
        for path in sorted([*folder.glob("*.json"), *(folder.glob("*.md") if self._engine == "v3" else [])]):
            try:
                profile = _read_profile(path)
                problem = self._problem(profile)
            except (OSError, ValueError) as error:
                problem = str(error)
            if problem:
                self.unreadable.append({"path": str(path), "error": problem})
            else:
                self._add(Agent(profile.get("name", path.stem), profile, str(path)))

    def _add(self, agent: Agent) -> None:
        cli_only = [field for field in CLI_ONLY_FIELDS if agent.setting(field) is not None]
        if self._engine == "v3" and cli_only and agent.setting("permissions") is None:
            error = f"Agent profile uses fields this agent engine does not support: {', '.join(cli_only)}"
            self.skipped[agent.name] = {"path": agent.path, "reasonCode": "cli_only_agent", "error": error}
        else:
            self.available[agent.name] = agent

    def _problem(self, profile: Any) -> str | None:
        if not isinstance(profile, dict):
            return "expected an object"
        for field, types in (V3_FIELDS if self._engine == "v3" else V2_FIELDS).items():
            if field in profile and not isinstance(profile[field], types):
                return f"invalid type for {field}"
        return None


def _read_profile(path: Path) -> Any:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return json.loads(text)
    # The standard library has no YAML parser, so front matter is skipped and every tool is granted.
    body = text.partition("\n---")[2] if text.startswith("---") else text
    return {"prompt": body.strip(), "tools": "*"}
