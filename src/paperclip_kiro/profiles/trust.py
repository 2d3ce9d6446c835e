"""What runs unasked."""

from collections.abc import Collection
from dataclasses import dataclass

from ..contract.config import AgentConfig, LaneName
from ..contract.loose import Json

READING_TOOLS = ("read", "grep", "glob")
CAPABILITY_OF_TOOL = {
    **dict.fromkeys(("read", "fs_read"), "fs_read"),
    **dict.fromkeys(("write", "fs_write"), "fs_write"),
    **dict.fromkeys(("shell", "execute_bash", "execute_cmd"), "shell"),
    **dict.fromkeys(("subagent", "use_subagent"), "subagent"),
    "web_fetch": "web_fetch",
    "web_search": "web_search",
}
_SETTINGS_THAT_GRANT = ("allow", "autoAllow", "trust")


@dataclass(frozen=True)
class Trust:
    flags: tuple[str, ...]
    """For Kiro's command line, where the engine takes them."""
    granted_tools: tuple[str, ...]
    """For the profile."""
    everything: bool
    keeps_profile_grants: bool

    @classmethod
    def of(cls, config: AgentConfig, lane: LaneName) -> "Trust":
        approves_all = config.permission_mode == "approve-all"
        if approves_all and config.trust_tools is None:
            return cls(("--trust-all-tools",), (), everything=True, keeps_profile_grants=True)
        named = config.trust_tools or ()
        # The CLI lane has no requests to answer, so what the mode would approve is trusted in advance.
        if lane == "cli" and config.permission_mode == "approve-reads":
            named = tuple(dict.fromkeys([*named, *READING_TOOLS]))
        everything = lane == "cli" and approves_all
        # An empty --trust-tools= has been seen to trust everything.
        flags = (f"--trust-tools={','.join(named)}",) if named else ()
        return cls(flags, (*named, "@builtin") if everything else named, everything, approves_all)


def is_grant(tool_setting: str) -> bool:
    return tool_setting.startswith(_SETTINGS_THAT_GRANT)


def without_grants(fields: Json, trusted_tools: Collection[str]) -> Json:
    """The profile with every restriction intact, and nothing approved in advance.

    A tool that is trusted anyway keeps its settings, since its allowlist may be what confines it.
    """
    trusted = {CAPABILITY_OF_TOOL.get(tool, tool) for tool in trusted_tools}

    def is_trusted(tool: str) -> bool:
        return bool(trusted & {"*", "@builtin", CAPABILITY_OF_TOOL.get(tool, tool)})

    kept = {key: value for key, value in fields.items() if key != "allowedTools"}
    if "toolsSettings" in fields:
        kept["toolsSettings"] = {
            tool: {key: value for key, value in settings.items() if is_trusted(tool) or not is_grant(key)}
            for tool, settings in fields["toolsSettings"].items()
        }
    if "permissions" in fields:
        rules = fields["permissions"].get("rules", [])
        kept["permissions"] = {"rules": [rule for rule in rules if rule["effect"] != "allow"]}
    if "mcpServers" in fields:
        kept["mcpServers"] = {
            name: {key: value for key, value in server.items() if key != "autoApprove"}
            for name, server in fields["mcpServers"].items()
        }
    return kept
