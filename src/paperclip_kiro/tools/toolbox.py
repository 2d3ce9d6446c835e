"""The tools of one run: their names and schemas, and one call at a time."""

import asyncio
import contextvars
import functools
import hashlib
import inspect
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, cast

from mcp import types
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.tools.base import Tool

from ..contract.events import Warn
from ..contract.loose import Json
from ..contract.request import HostTool, Tools, Veto
from ..transcript.redaction import Redactor

_NAME_KIRO_ACCEPTS = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,63}")


def alias(name: str) -> str:
    """The same in every run, and different for names that differ."""
    if _NAME_KIRO_ACCEPTS.fullmatch(name):
        return name
    stem = re.sub(r"^[^a-zA-Z]+", "", re.sub(r"[^a-zA-Z0-9]+", "_", name)).rstrip("_")[:40] or "tool"
    return f"{stem}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


class _VetoedError(Exception):
    pass


async def _in_daemon_thread(work: Callable[[], object]) -> object:
    """Not in a pool, whose threads a process waits for: a tool that is stuck would keep the host from exiting."""
    outcome: Future[object] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Toolbox:
    def __init__(self, tools: Tools, veto: Veto | None, redactor: Redactor, warn: Warn) -> None:
        self._veto = veto
        self._redactor = redactor
        self._warn = warn
        self._one_at_a_time = asyncio.Lock()
        self._tools: dict[str, tuple[str, Tool]] = {}
        for offered in tools:
            self._add(offered if isinstance(offered, HostTool) else HostTool(offered))

    @property
    def catalogue(self) -> list[Json]:
        return [
            {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
            for _, tool in self._tools.values()
        ]

    def is_busy(self) -> bool:
        return self._one_at_a_time.locked()

    async def call(self, called: str, arguments: Json) -> types.CallToolResult:
        if called not in self._tools:
            return self._error(f"There is no tool named {called}.")
        name, tool = self._tools[called]
        context: Context[Any, Any] = Context()
        async with self._one_at_a_time:
            try:
                return cast(types.CallToolResult, await tool.run(arguments, context, convert_result=True))
            except Exception as error:
                cause = error.__cause__ or error
        if isinstance(cause, _VetoedError):
            return self._error(f"The host refused this call: {cause}")
        return self._error(f"{name} failed: {type(cause).__name__}: {cause}")

    def _guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Called with the arguments as the SDK has parsed them, so that a veto judges what the tool would get."""

        @functools.wraps(function)
        async def guarded(**arguments: object) -> object:
            try:
                verdict = self._veto(name, arguments) if self._veto else None
                if (reason := await verdict if inspect.isawaitable(verdict) else verdict) is not None:
                    raise _VetoedError(reason)
                answer = await _in_daemon_thread(functools.partial(function, **arguments))
                return await answer if inspect.isawaitable(answer) else answer
            except SystemExit as leaving:  # As argparse does. It would end the host's event loop.
                raise RuntimeError(f"it tried to exit ({leaving.code})") from None

        return guarded

    def _add(self, offered: HostTool) -> None:
        name = offered.name or getattr(offered.function, "__name__", "")
        if alias(name) in self._tools:
            self._warn(f"Two host tools are named {name}. The first is used.")
            return
        # Kiro drops a tool that has no description.
        description = (offered.description or offered.function.__doc__ or "").strip() or name
        try:
            tool = Tool.from_function(
                self._guarded(name, offered.function), alias(name), description=description, structured_output=False
            )
        except Exception as error:
            self._warn(f"The host tool {name} is left out: its annotations give no schema ({error}).")
        else:
            self._tools[tool.name] = (name, tool)

    def _error(self, message: str) -> types.CallToolResult:
        text = types.TextContent(type="text", text=self._redactor.clean(message))
        return types.CallToolResult(content=[text], is_error=True)
