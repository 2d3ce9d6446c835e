"""The tools as MCP sees them, served over stdio."""

import asyncio
import json
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mcp import types
from mcp.server.lowlevel.server import Server
from mcp.server.stdio import stdio_server

from ..contract.errors import KiroError
from ..contract.loose import Json
from ..process.tree import first_of
from ..version import __version__
from .arguments import Arguments, Close, Delegate, Overview, Page, Start, Wait, WhichRun, parse
from .options import Options
from .problems import Code, RefusedError, report, report_fault
from .service import Conversations

_INSTRUCTIONS = (
    "Delegate work to Kiro in named sessions. Call kiro_delegate; while the status is running, call kiro_wait. "
    "Never send a message again because a wait expired: the run is still going, and each run spends credits."
)
_NEW_SESSION = "A new session also needs workspace, model, effort and authority."
_WHICH_RUN = "Without runId: the session's active run, or its latest result if that has not been returned."


@dataclass(frozen=True)
class _Tool:
    action: Callable[[Conversations, Any], Awaitable[Json]]
    shape: type[Arguments]
    description: str
    only_reads: bool = False


_TOOLS = {
    "kiro_delegate": _Tool(Conversations.delegate, Delegate, f"Send Kiro a message and wait a while. {_NEW_SESSION}"),
    "kiro_start": _Tool(Conversations.start, Start, f"Send Kiro a message and get a runId at once. {_NEW_SESSION}"),
    "kiro_wait": _Tool(Conversations.wait, Wait, f"Wait a while for a run's result. {_WHICH_RUN}", True),
    "kiro_result": _Tool(Conversations.result, WhichRun, f"Get a run as it stands now. {_WHICH_RUN}", True),
    "kiro_status": _Tool(Conversations.status, Overview, "An overview of one session or all, without replies.", True),
    "kiro_cancel": _Tool(Conversations.cancel, WhichRun, "Ask a run to stop. kiro_wait tells when it has."),
    "kiro_close": _Tool(Conversations.close, Close, "Cancel a session's run, and close its name for good."),
    "kiro_sessions": _Tool(Conversations.sessions, Page, "List the sessions, oldest first, a page at a time.", True),
    "kiro_models": _Tool(Conversations.models, Arguments, "List Kiro's model ids and credit multipliers.", True),
}


async def serve(options: Options) -> None:
    """Until stdin closes or a signal comes. Either way, the runs are stopped in order first."""
    conversations = Conversations(options)
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    serving, signalled = asyncio.create_task(_serve_stdio(conversations)), asyncio.create_task(signals.get())
    await first_of(serving, signalled)
    await conversations.runner.stop()
    if not serving.done():
        # The thread that reads stdin cannot be cancelled, and would keep the process alive.
        signal.signal(signalled.result(), signal.SIG_DFL)
        signal.raise_signal(signalled.result())
    await serving


async def _serve_stdio(conversations: Conversations) -> None:
    async def list_tools(_context: object, _page: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_describe(name, tool) for name, tool in _TOOLS.items()])

    async def call_tool(_context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        return await _call(conversations, call.name, call.arguments or {})

    server: Server[Any] = Server(
        "paperclip-kiro",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _describe(name: str, tool: _Tool) -> types.Tool:
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema=tool.shape.model_json_schema(),
        annotations=types.ToolAnnotations(read_only_hint=tool.only_reads),
    )


async def _call(conversations: Conversations, name: str, given: Json) -> types.CallToolResult:
    if name not in _TOOLS:
        problem = report(Code.INVALID_ARGUMENT, "a call", f"The tools are {', '.join(_TOOLS)}.")
        return _answer({"error": problem.to_json()}, is_error=True)
    tool = _TOOLS[name]
    try:
        arguments = parse(tool.shape, given)
        conversations.runner.mark_abandoned_runs()
        return _answer(await tool.action(conversations, arguments))
    except RefusedError as refusal:
        problem = report(refusal.code, name, refusal.remediation)
    except KiroError as error:
        problem = report(error.code, name)
    except Exception as fault:
        problem = report_fault(fault, name)
    return _answer({"error": problem.to_json()}, is_error=True)


def _answer(content: Json, *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(content, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=content, is_error=is_error)
