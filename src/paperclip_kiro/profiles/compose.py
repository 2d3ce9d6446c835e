"""Build the profile that Kiro loads from a source and what Paperclip adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..contract.config import AUTO_MODEL, Engine
from ..contract.errors import profile_error
from ..contract.events import Warn
from ..contract.loose import Json
from .source import Source
from .trust import Trust, without_grants
from .v3 import translate_for_v3

_NOT_FOR_KIRO = ("name", "description", "model", "requireMcpStartup")


@dataclass(frozen=True)
class Additions:
    model: str = AUTO_MODEL
    instructions: Sequence[str] = ()
    resources: Sequence[str] = ()
    server_names: Sequence[str] = ()
    """Every MCP server of the run, wherever it is defined."""
    inline_servers: Json = field(default_factory=dict)


def compose(source: Source, additions: Additions, trust: Trust, engine: Engine, warn: Warn) -> Json:
    """The whole profile but for its name and description, which the store sets."""
    fields = {key: value for key, value in source.fields.items() if key not in _NOT_FOR_KIRO}
    fields["prompt"] = "\n\n".join(filter(None, [fields.get("prompt"), *additions.instructions]))
    resources = fields.get("resources", [])
    fields["resources"] = resources + [link for link in additions.resources if link not in resources]
    if additions.model != AUTO_MODEL:
        fields["model"] = additions.model
    # An empty mcpServers is said to switch includeMcpJson off.
    if servers := fields.pop("mcpServers", {}) | additions.inline_servers:
        fields["mcpServers"] = servers
    if "tools" not in fields:
        warn(f"{source.origin} has no tools field, so the agent gets Kiro's built-in tools.")
    fields["tools"] = _with_servers(fields.get("tools", ["@builtin"]), additions.server_names)

    if trust.keeps_profile_grants:
        mentions = {f"@{name}" for name in additions.server_names}
        from_servers = [tool for tool in fields["tools"] if tool.partition("/")[0] in mentions]
        granted = [*fields.get("allowedTools", []), *from_servers]
    else:
        fields, granted = without_grants(fields, trust.granted_tools), []
    fields["allowedTools"] = _spell_out([*granted, *trust.granted_tools])
    if engine == "v3":
        return translate_for_v3(fields, source.origin, trust.everything, warn)
    return _fit_for_v2(fields, source.origin, warn)


def _with_servers(tools: list[str], servers: Sequence[str]) -> list[str]:
    if not tools:
        return []
    unpicked = [name for name in servers if not any(tool.startswith(f"@{name}/") for tool in tools)]
    return _spell_out([*tools, *(f"@{name}" for name in unpicked)])


def _spell_out(tools: list[str]) -> list[str]:
    """Some releases honour `*` only as the sole entry, so `@builtin` stands beside it."""
    return list(dict.fromkeys([*tools, "@builtin"] if "*" in tools else tools))


def _fit_for_v2(fields: Json, origin: str, warn: Warn) -> Json:
    rules = fields.get("permissions", {}).get("rules", [])
    restrictions = {
        "permissions with a deny or ask rule": any(rule["effect"] != "allow" for rule in rules),
        "excludedTools": fields.get("excludedTools"),
        "hooks as a list": isinstance(fields.get("hooks"), list) and fields["hooks"],
    }
    if lost := [name for name, present in restrictions.items() if present]:
        raise profile_error(
            f"{origin} uses {' and '.join(lost)}, which Kiro's v2 engine would ignore",
            "Run it on v3, or restate the restriction in tools and toolsSettings.",
        )
    if rules:
        warn(f"The allow rules of {origin} are dropped: Kiro's v2 engine has no permissions field.")
    dropped = {"permissions", "excludedTools", "includePowers"} | ({"hooks"} if not fields.get("hooks") else set())
    return {key: value for key, value in fields.items() if key not in dropped}
