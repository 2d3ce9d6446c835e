"""A run's MCP servers: the profile's, then Kiro's mcp.json files', then the host's."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..contract.errors import ErrorCode, KiroError, profile_error
from ..contract.events import Warn
from ..contract.loose import Json, object_at, text_at
from ..contract.request import RuntimeMcpServer
from ..files import parse_json_object, read_text
from ..profiles.source import Source
from ..tools.lending import HOST_TOOLS_CONNECTION
from ..transcript.redaction import secrets_in
from .endpoint import through_endpoint
from .site import Site

_BUILT_IN_CONNECTIONS = ("paperclip-project-tools", "paperclip-runtime-tools", HOST_TOOLS_CONNECTION)
_BUILT_IN_NAMES = ("Paperclip projects", "Paperclip connections")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)\}")


@dataclass(frozen=True)
class McpServers:
    in_profile: Json
    in_mcp_json: Json
    runtime: Mapping[str, RuntimeMcpServer]
    """By the name that Kiro gets."""

    @property
    def configured(self) -> Json:
        return self.in_profile | self.in_mcp_json

    @property
    def names(self) -> list[str]:
        return [*self.configured, *self.runtime]

    @property
    def any_from_operator(self) -> bool:
        return bool(self.configured) or any(
            server.connection_id not in _BUILT_IN_CONNECTIONS and server.name not in _BUILT_IN_NAMES
            for server in self.runtime.values()
        )

    def secrets(self, env: Mapping[str, str]) -> Iterator[str]:
        for server in self.configured.values():
            for values in (
                object_at(server, "env"),
                object_at(server, "headers"),
                object_at(server, "oauth"),
            ):
                expanded = {name: _VARIABLE.sub(lambda m: env.get(m[1], ""), str(v)) for name, v in values.items()}
                yield from (secret for secret in secrets_in(expanded) if not secret.startswith("$"))
        yield from (server.token for server in self.runtime.values())

    def runtime_for_profile(self) -> Json:
        return {name: {"type": "http", "url": s.url, "headers": _headers(s)} for name, s in self.runtime.items()}

    def runtime_for_acp(self) -> list[Json]:
        return [
            {
                "type": "http",
                "name": name,
                "url": server.url,
                "headers": [{"name": header, "value": value} for header, value in _headers(server).items()],
            }
            for name, server in self.runtime.items()
        ]


def gather_servers(
    source: Source, runtime: Sequence[RuntimeMcpServer], site: Site, env: Mapping[str, str], warn: Warn
) -> McpServers:
    defined_in: dict[str, str] = {}

    def claim(name: str, origin: str) -> bool:
        if name in defined_in:
            warn(f"The MCP server {name} of {origin} is ignored: {defined_in[name]} has one of that name.")
        return defined_in.setdefault(name, origin) == origin

    def usable(servers: Json, origin: str) -> Json:
        # A disabled entry still hides a later one of its name from Kiro.
        enabled = {n: s for n, s in servers.items() if claim(n, origin) and not s.get("disabled")}
        for name, server in enabled.items():
            _check(name, server, origin, env, warn)
        return enabled

    in_profile = usable(source.fields.get("mcpServers", {}), source.origin)
    in_mcp_json: Json = {}
    if source.fields["includeMcpJson"]:
        for path in dict.fromkeys(root / "settings" / "mcp.json" for root in (site.cwd / ".kiro", site.kiro_home)):
            in_mcp_json |= usable(_read_mcp_json(path), str(path))
    enabled = in_profile | in_mcp_json
    from_host: dict[str, RuntimeMcpServer] = {}
    for server in runtime:
        name = _sanitise(server.name)
        if name in from_host:
            name += "_" + hashlib.sha256(ascii([server.name, server.connection_id]).encode()).hexdigest()[:6]
        if name not in enabled or claim(name, "the host"):
            url = through_endpoint(server.url, site.endpoint, os.environ)
            from_host[name] = server.model_copy(update={"url": url})
    return McpServers(in_profile, in_mcp_json, from_host)


def require_a_server(servers: McpServers) -> None:
    if not servers.any_from_operator:
        raise KiroError(
            ErrorCode.MCP_STARTUP,
            "requireMcpStartup is on, and no MCP server is configured (Paperclip's own two do not count)",
            "Add one to the profile's mcpServers, or turn requireMcpStartup off.",
        )


def _read_mcp_json(path: Path) -> Json:
    text = read_text(path, ErrorCode.PROFILE_INVALID) if os.path.exists(path) else ""
    if not text.strip():
        return {}
    servers = parse_json_object(text, path, ErrorCode.PROFILE_INVALID).get("mcpServers") or {}
    if not isinstance(servers, dict) or not all(isinstance(server, dict) for server in servers.values()):
        raise profile_error(f"In {path}, mcpServers must map names to objects", "Correct that field.")
    return servers


def _check(name: str, server: Json, origin: str, env: Mapping[str, str], warn: Warn) -> None:
    if not (text_at(server, "command") or text_at(server, "url") or server.get("type") == "registry"):
        raise profile_error(
            f"The MCP server {name} of {origin} has neither a command nor a url",
            "Add one, or disable the server.",
        )
    for variable in _VARIABLE.findall(str(server)):
        if variable not in env:
            warn(f"The MCP server {name} uses ${{{variable}}}, which is not set. Add it to the agent's env.")


def _sanitise(name: str) -> str:
    clean = re.sub(r"[^a-z0-9_-]+", "_", name.lower()).strip("_-")[:48]
    return clean if clean[:1].isalpha() and clean != "builtin" else f"mcp_{clean}".rstrip("_")


def _headers(server: RuntimeMcpServer) -> dict[str, str]:
    return {"Authorization": f"Bearer {server.token}"} if server.token else {}
