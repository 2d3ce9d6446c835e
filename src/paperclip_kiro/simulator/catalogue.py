"""Kiro's built-in tools, and the names that each engine knows them by."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple


class Tool(NamedTuple):
    v3_id: str
    tag: str  # v3's name for a group of tools
    capability: str
    kind: str
    v2_names: tuple[str, ...]


_V2_WRITE, _V2_READ = ("write", "fs_write"), ("read", "fs_read")
_V2_SHELL = ("shell", "execute_bash", "execute_cmd")
TOOLS = {
    "shell": Tool("execute_bash", "shell", "shell", "execute", _V2_SHELL),
    "write": Tool("fs_write", "write", "fs_write", "edit", _V2_WRITE),
    "read": Tool("read_file", "read", "fs_read", "read", _V2_READ),
    "grep": Tool("grep_search", "read", "fs_read", "search", ("grep",)),
    "glob": Tool("file_search", "read", "fs_read", "search", ("glob",)),
    "subagent": Tool("invoke_sub_agent", "subagent", "subagent", "other", ("subagent", "use_subagent")),
    "skill": Tool("disclose_context", "disclose_context", "skill", "other", _V2_READ),
    "list_directory": Tool("list_directory", "read", "fs_read", "search", _V2_READ),
    "str_replace": Tool("str_replace", "write", "fs_write", "edit", _V2_WRITE),
    "fs_append": Tool("fs_append", "write", "fs_write", "edit", _V2_WRITE),
    "delete_file": Tool("delete_file", "write", "fs_write", "delete", _V2_WRITE),
    "control_bash_process": Tool("control_bash_process", "shell", "shell", "execute", _V2_SHELL),
    "web_fetch": Tool("web_fetch", "web", "web_fetch", "fetch", ("web_fetch",)),
    "remote_web_search": Tool("remote_web_search", "web", "web_search", "fetch", ("web_search",)),
}


class Action(NamedTuple):
    tool: str  # a key of TOOLS, or "@server/tool"
    resource: str  # the command, the path, or "server/tool"

    @property
    def is_mcp(self) -> bool:
        return self.tool.startswith("@")

    @property
    def capability(self) -> str:
        return "mcp" if self.is_mcp else TOOLS[self.tool].capability

    @property
    def kind(self) -> str:
        return "other" if self.is_mcp else TOOLS[self.tool].kind

    def id_on(self, engine: str) -> str:
        if self.is_mcp:
            return self.tool
        return TOOLS[self.tool].v3_id if engine == "v3" else TOOLS[self.tool].v2_names[0]

    def names_on(self, engine: str) -> list[str]:
        if self.is_mcp:
            return [self.tool, self.tool.partition("/")[0]]
        tool = TOOLS[self.tool]
        if engine == "v3":
            return [tool.v3_id, tool.tag, "@builtin"]
        return [*tool.v2_names, "@builtin", *(f"@builtin/{name}" for name in tool.v2_names)]

    def is_among(self, patterns: Iterable[object], engine: str) -> bool:
        return any(fnmatchcase(name, str(pattern)) for pattern in patterns for name in self.names_on(engine))
