"""A session's MCP servers and their scripted status. Nothing here contacts a server."""

import time
from pathlib import Path
from urllib.parse import urlsplit

from .profiles import Agent
from .stdio import Json
from .world import World, read_object

CONNECT_TIMEOUT_SECONDS = 60
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
FAILURE_TEXT = "connection closed: initialize response"
OAUTH_URL = "https://auth.example.invalid/authorize?state=simulated-oauth-state"


class McpServers:
    def __init__(self, world: World, engine: str, definitions: dict[str, Json]) -> None:
        self.definitions = definitions
        self._script = world.scenario.mcp
        self._engine = engine
        self._started = time.monotonic()

    def status(self, name: str) -> str:
        """One of connected, connecting, failed, oauth, silent and disabled."""
        definition, scripted = self.definitions[name], self._script.get(name)
        if definition.get("disabled"):
            return "disabled"
        if self._engine == "v3" and _is_plain_remote_http(definition):
            return "failed"
        if self.seconds_to_settle(name) > 0:
            return "connecting"
        if isinstance(scripted, str):
            return scripted if scripted in ("oauth", "silent") else "failed"
        return "connected"

    def seconds_to_settle(self, name: str) -> float:
        scripted = self._script.get(name, 0)
        if isinstance(scripted, str):
            scripted = CONNECT_TIMEOUT_SECONDS if scripted == "connecting" else 0
        return max(self._started + scripted - time.monotonic(), 0)

    def never_connects(self, name: str) -> bool:
        return self._script.get(name) == "connecting"

    def in_settling_order(self) -> list[str]:
        enabled = [name for name in self.definitions if self.status(name) not in ("disabled", "silent")]
        return sorted(enabled, key=self.seconds_to_settle)


def collect_definitions(world: World, engine: str, cwd: str, agent: Agent, from_client: list[Json]) -> dict[str, Json]:
    """Merge every source. On a clash the client beats the profile, then the workspace, then the home."""
    sources = [agent.setting("mcpServers"), {server.get("name"): server for server in from_client}]
    # Whether `includeMcpJson: false` outweighs v3's wildcard is not on record, so here it does not.
    wants_all = engine == "v3" and "*" in agent.tools
    excluded = (agent.setting("excludedTools") or []) if engine == "v3" else []
    if agent.profile is None or wants_all or agent.setting("includeMcpJson") or agent.setting("useLegacyMcpJson"):
        folders = (Path(world.home), Path(cwd, ".kiro"))
        sources[:0] = [read_object(each / "settings" / "mcp.json").get("mcpServers") for each in folders]
    return {
        name: definition
        for source in sources
        if isinstance(source, dict)
        for name, definition in source.items()
        if isinstance(definition, dict) and f"@{name}" not in excluded
    }


def _is_plain_remote_http(definition: Json) -> bool:
    try:
        url = urlsplit(str(definition.get("url", "")))
    except ValueError:
        return False
    return url.scheme == "http" and url.hostname not in LOOPBACK_HOSTS
