"""The tools of one run: their names and schemas, and one call at a time."""

import asyncio
import hashlib
import re
from typing import Any, cast

from mcp import types
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.tools.base import Tool

from ..contract.loose import Json
from ..contract.request import Controls, HostTool
from ..transcript.run_log import RunLog

_NAME_KIRO_ACCEPTS = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,63}")


def alias(name: str) -> str:
    """The same in every run, and different for names that differ."""
    if _NAME_KIRO_ACCEPTS.fullmatch(name):
        return name
    stem = re.sub(r"^[^a-zA-Z]+", "", re.sub(r"[^a-zA-Z0-9]+", "_", name)).rstrip("_")[:40] or "tool"
    return f"{stem}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


class Toolbox:
    def __init__(self, controls: Controls, log: RunLog) -> None:
        self._veto = controls.veto
        self._log = log
        self._one_at_a_time = asyncio.Lock()
        self._tools: dict[str, tuple[str, Tool]] = {}
        for offered in controls.tools:
            self._add(offered if isinstance(offered, HostTool) else HostTool(offered))

    @property
    def catalogue(self) -> list[Json]:
        return [
            {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
            for _, tool in self._tools.values()
        ]

    async def call(self, called: str, arguments: Json) -> types.CallToolResult:
        if called not in self._tools:
            return self._error(f"There is no tool named {called}.")
        name, tool = self._tools[called]
        async with self._one_at_a_time:
            try:
                if self._veto and (reason := await self._veto(name, arguments)) is not None:
                    return self._error(f"The host refused this call: {reason}")
                context: Context[Any, Any] = Context()
                result = await tool.run(arguments, context, convert_result=True)
            except Exception as error:
                cause = error.__cause__ or error
                return self._error(f"{name} failed: {type(cause).__name__}: {cause}")
        return cast(types.CallToolResult, result)

    def _add(self, offered: HostTool) -> None:
        name = offered.name or getattr(offered.function, "__name__", "")
        if alias(name) in self._tools:
            self._log.warn(f"Two host tools are named {name}. The first is used.")
            return
        # Kiro drops a tool that has no description.
        description = (offered.description or offered.function.__doc__ or "").strip() or name
        try:
            tool = Tool.from_function(offered.function, alias(name), description=description, structured_output=False)
        except Exception as error:
            self._log.warn(f"The host tool {name} is left out: its annotations give no schema ({error}).")
        else:
            self._tools[tool.name] = (name, tool)

    def _error(self, message: str) -> types.CallToolResult:
        text = types.TextContent(type="text", text=self._log.redactor.clean(message))
        return types.CallToolResult(content=[text], is_error=True)
