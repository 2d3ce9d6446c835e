"""Whether a composed profile leaves the agent a way to reach Paperclip."""

from ..contract.config import AgentConfig
from ..contract.loose import Json, list_at

_SHELL = {"shell", "execute_bash"}
_WITH_SHELL = _SHELL | {"*", "@builtin"}


def can_reach_paperclip(profile: Json, config: AgentConfig) -> bool:
    """Through the shell, or through Paperclip's MCP servers, which a run adds to any tools but none."""
    tools, trusted = set(profile["tools"]), set(config.trust_tools or ())
    rules = list_at(profile, "permissions", "rules")
    denied = {
        rule["capability"] for rule in rules if rule["effect"] == "deny" and not rule.keys() & {"match", "exclude"}
    }
    approves_all = config.permission_mode == "approve-all"
    has_shell = tools & _WITH_SHELL and not _SHELL & set(list_at(profile, "excludedTools"))
    by_shell = has_shell and (approves_all or trusted & _WITH_SHELL) and not denied & {"shell", "builtin", "all"}
    trusts_server = any(tool.partition("/")[0] == "@paperclip_projects" for tool in trusted)
    by_mcp = tools and (approves_all or trusts_server) and not denied & {"mcp", "all"}
    return bool(by_shell or by_mcp)
