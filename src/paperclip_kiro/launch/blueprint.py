"""Everything that shapes the agent, put together without touching the disk or Kiro."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..contract import flags
from ..contract.config import AUTO_MODEL, AgentConfig
from ..contract.errors import ErrorCode
from ..contract.events import Warn
from ..contract.loose import Json
from ..contract.route import Route
from ..files import read_text
from ..profiles.compose import Additions, compose
from ..profiles.source import Source
from ..profiles.trust import Trust
from .mcp import McpServers
from .site import Site
from .skills import Skill


@dataclass(frozen=True)
class Parts:
    """What was read from the agent's files."""

    source: Source
    instructions: str
    skills: Sequence[Skill]
    servers: McpServers


@dataclass(frozen=True)
class Blueprint:
    profile: Json = field(repr=False)
    model: str
    trust_flags: Sequence[str]
    extra_args: Sequence[str]
    requires_mcp: bool
    fingerprint: str


def read_instructions(config: AgentConfig, site: Site) -> str:
    if not config.instructions_file_path:
        return ""
    path = (config.instructions_root_path or site.cwd) / config.instructions_file_path
    text = read_text(path, ErrorCode.CONFIG_INVALID).strip()
    return text and f"{text}\n\nThese instructions are in {path}. Relative paths in them start from {path.parent}."


def draw_up(
    config: AgentConfig, site: Site, route: Route, parts: Parts, warn: Warn, host_tools: Sequence[Json] = ()
) -> Blueprint:
    servers, trust = parts.servers, Trust.of(config, route.lane)
    requires_mcp = config.require_mcp_startup or parts.source.fields.get("requireMcpStartup", False)
    model = config.model if config.model != AUTO_MODEL else parts.source.fields.get("model") or AUTO_MODEL
    if parts.source.v3_only_fields and route.obstacle_to_v3:
        warn(f"{parts.source.origin} is written for Kiro's v3 engine, which cannot be used: {route.obstacle_to_v3}.")
    in_cli_lane = route.lane == "cli"
    # An entry in the profile replaces mcp.json's whole, which is the only way to take its autoApprove away.
    shadowed = {n: s for n, s in servers.in_mcp_json.items() if s.get("autoApprove") and not trust.keeps_profile_grants}
    additions = Additions(
        model=model,
        instructions=[parts.instructions, *(skill.inlined for skill in parts.skills if in_cli_lane)],
        resources=[] if in_cli_lane else [skill.resource for skill in parts.skills],
        server_names=servers.names,
        inline_servers=shadowed | (servers.runtime_for_profile() if in_cli_lane else {}),
    )
    extra_args = _extra_args(config, route, warn)
    shape = {
        "source": _in_order(parts.source.fields),
        "instructions": parts.instructions,
        "skills": sorted((skill.key, skill.text) for skill in parts.skills),
        "servers": servers.configured,
        "hostTools": sorted(host_tools, key=lambda tool: tool["name"]),
        "model": [model, config.effort],
        "policy": [
            config.permission_mode,
            config.trust_tools and sorted(config.trust_tools),
            sorted(extra_args),
        ],
        "place": [route.lane, route.engine, str(site.cwd), str(site.kiro_home)],
    }
    return Blueprint(
        profile=compose(parts.source, additions, trust, route.engine, warn),
        model=model,
        trust_flags=trust.flags,
        extra_args=extra_args,
        requires_mcp=requires_mcp,
        fingerprint=hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:32],
    )


def _extra_args(config: AgentConfig, route: Route, warn: Warn) -> list[str]:
    arguments, trusting = flags.split_off(config.extra_args, flags.TRUST)
    for name in trusting:
        warn(f"{name} in extraArgs is dropped: permissionMode and trustTools decide what is trusted.")
    if route.lane == "acp":
        arguments, chat_only = flags.split_off(arguments, flags.CHAT_ONLY)
        for name in chat_only:
            warn(f"{name} in extraArgs is dropped: only the CLI lane knows it.")
    return arguments


def _in_order(fields: Mapping[str, object]) -> Json:
    return {
        key: sorted(value, key=lambda item: json.dumps(item, sort_keys=True)) if isinstance(value, list) else value
        for key, value in fields.items()
        if key not in ("name", "description")
    }
