"""Everything that shapes the agent, put together without touching the disk or Kiro."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..contract import flags
from ..contract.config import AUTO_MODEL, AgentConfig
from ..contract.config_form import named
from ..contract.errors import ErrorCode
from ..contract.events import Warn
from ..contract.loose import Json
from ..contract.route import Route
from ..files import read_text
from ..profiles.commands import CommandRules, command_rules
from ..profiles.compose import Additions, compose
from ..profiles.names import listing
from ..profiles.source import Source
from ..profiles.trust import Trust
from .mcp import McpServers
from .site import Site
from .skills import Skill


@dataclass(frozen=True)
class Instructions:
    """The text goes into the profile. The path may be new in each run, so it goes into the prompt."""

    text: str = ""
    path: Path | None = None

    @property
    def path_note(self) -> str:
        if not (self.text and self.path):
            return ""
        return f"Your instructions are in {self.path}. Relative paths in them start from {self.path.parent}."


@dataclass(frozen=True)
class BlueprintInputs:
    """What was read from the agent's files, and what the host adds."""

    source: Source
    instructions: Instructions
    skills: Sequence[Skill]
    servers: McpServers
    system_prompt: str = ""


@dataclass(frozen=True)
class Blueprint:
    profile: Json = field(repr=False)
    model: str
    trust_flags: Sequence[str]
    extra_args: Sequence[str]
    requires_mcp: bool
    commands: CommandRules
    fingerprint: str
    earlier_fingerprints: Callable[[], list[str]] = field(repr=False, compare=False)
    """What the first release stored for this same agent."""

    @property
    def has_hooks(self) -> bool:
        return bool(self.profile.get("hooks"))

    def accepts(self, stored_fingerprint: str) -> bool:
        """Whether a session that was stored with this fingerprint belongs to the agent as it is now."""
        return stored_fingerprint == self.fingerprint or stored_fingerprint in self.earlier_fingerprints()


def read_instructions(config: AgentConfig, site: Site) -> Instructions:
    if not config.instructions_file_path:
        return Instructions()
    path = (config.instructions_root_path or site.cwd) / config.instructions_file_path
    return Instructions(read_text(path, ErrorCode.CONFIG_INVALID).strip(), path)


def build_blueprint(
    config: AgentConfig, site: Site, route: Route, inputs: BlueprintInputs, warn: Warn, host_tools: Sequence[Json] = ()
) -> Blueprint:
    source, trust = inputs.source, Trust.of(config, route.lane, route.engine)
    model = config.model if config.model != AUTO_MODEL else source.fields.get("model") or AUTO_MODEL
    if source.v3_only_fields and route.obstacle_to_v3:
        warn(f"{source.origin} is written for Kiro's v3 engine, which cannot be used: {route.obstacle_to_v3}.")
    extra_args = _extra_args(config, route, warn)
    shape = {
        "source": _in_order(source.fields),
        "instructions": inputs.instructions.text,
        "skills": sorted((skill.key, skill.text) for skill in inputs.skills),
        "servers": inputs.servers.configured,
        "hostTools": sorted(host_tools, key=lambda tool: tool["name"]),
        "model": [model, config.effort],
        "policy": [config.permission_mode, config.trust_tools and sorted(config.trust_tools), sorted(extra_args)],
        "place": [route.lane, route.engine, str(site.cwd), str(site.kiro_home)],
    }
    # These count only when set, so that the sessions of agents without them go on.
    optional = {"systemPrompt": inputs.system_prompt, "allowedCommands": sorted(config.allowed_commands)}
    shape |= {key: value for key, value in optional.items() if value}
    commands = command_rules(source, trust, route.engine, warn)
    profile = compose(source, _additions(inputs, model, trust, commands), trust, route.engine, warn)
    if route.engine == "v3":
        _warn_of_v3(profile, inputs.servers, route, warn)
    return Blueprint(
        profile=profile,
        commands=commands,
        model=model,
        trust_flags=trust.flags,
        extra_args=extra_args,
        requires_mcp=config.require_mcp_startup or source.fields.get("requireMcpStartup", False),
        fingerprint=_digest(_without_model(shape) if route.engine == "v3" else shape),
        earlier_fingerprints=lambda: _as_first_released(shape, inputs.instructions, config.instructions_root_path),
    )


def _additions(inputs: BlueprintInputs, model: str, trust: Trust, commands: CommandRules) -> Additions:
    servers, in_cli_lane = inputs.servers, trust.lane == "cli"
    # An entry in the profile replaces mcp.json's whole, which is the only way to take its autoApprove away.
    copied = {
        name: server
        for name, server in servers.in_mcp_json.items()
        if name in servers.names
        and (not servers.kiro_reads_mcp_json or (server.get("autoApprove") and not trust.keeps_profile_grants))
    }
    inlined_skills = [skill.inlined for skill in inputs.skills if in_cli_lane]
    return Additions(
        model=model,
        instructions=[inputs.instructions.text, inputs.system_prompt, *inlined_skills],
        resources=[] if in_cli_lane else [skill.resource for skill in inputs.skills],
        server_names=servers.names,
        inline_servers=copied | (servers.runtime_for_profile() if in_cli_lane else {}),
        trusted_servers=servers.trusted,
        replaces_mcp_json=not servers.kiro_reads_mcp_json,
        unwanted_servers=servers.unwanted,
        commands=commands,
    )


def _warn_of_v3(profile: Json, servers: McpServers, route: Route, warn: Warn) -> None:
    if profile.get("hooks") and route.lane == "acp":
        warn("Since the profile has hooks, Kiro also runs those in .kiro/hooks of the workspace and of the Kiro home.")
    if plain := servers.on_plain_http:
        warn(f"Kiro's v3 engine refuses plain http to another machine. Give {listing(plain)} an https url.")


def _extra_args(config: AgentConfig, route: Route, warn: Warn) -> list[str]:
    arguments, trusting = flags.split_off(config.extra_args, flags.TRUST)
    for name in trusting:
        deciding = f"{named('permissionMode')} and {named('trustTools')}"
        warn(f"{name} in {named('extraArgs')} is dropped: {deciding} decide what is trusted.")
    if route.lane == "acp":
        arguments, chat_only = flags.split_off(arguments, flags.CHAT_ONLY)
        for name in chat_only:
            warn(f"{name} in {named('extraArgs')} is dropped: only the CLI lane knows it.")
    return arguments


def _in_order(fields: Mapping[str, object]) -> Json:
    return {
        key: sorted(value, key=lambda item: json.dumps(item, sort_keys=True)) if isinstance(value, list) else value
        for key, value in fields.items()
        if key not in ("name", "description")
    }


def _without_model(shape: Json) -> Json:
    """A session of v3 takes another model and effort when it is resumed."""
    return shape | {"model": None, "source": shape["source"] | {"model": None}}


def _as_first_released(shape: Json, instructions: Instructions, bundle: Path | None) -> list[str]:
    """That release hashed the instructions' path too: this run's, or the bundle's before Paperclip made copies."""
    if not (instructions.text and instructions.path):
        return [_digest(shape)]
    paths = {instructions.path, (bundle or instructions.path.parent) / instructions.path.name}
    notes = (f"These instructions are in {path}. Relative paths in them start from {path.parent}." for path in paths)
    return [_digest(shape | {"instructions": f"{instructions.text}\n\n{note}"}) for note in notes]


def _digest(shape: Json) -> str:
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:32]
