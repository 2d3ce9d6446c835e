"""Whether a composed profile leaves the agent a way to reach Paperclip."""

from ..contract.config import AgentConfig
from ..contract.loose import Json, list_at

_SHELL = {"shell", "execute_bash"}
_WITH_SHELL = _SHELL | {"*", "@builtin"}


def can_reach_paperclip(profile: Json, config: AgentConfig) -> bool:
    """Through the shell, or through Paperclip's MCP servers, which a run adds to any tools but none."""
    if not profile["tools"]:
        return False
    trusted = set(config.trust_tools or ())
    if config.permission_mode == "approve-all" or any(tool.startswith("@paperclip") for tool in trusted):
        return True
    is_excluded = _SHELL & set(list_at(profile, "excludedTools"))
    return bool(_WITH_SHELL & set(profile["tools"]) and _WITH_SHELL & trusted and not is_excluded)
