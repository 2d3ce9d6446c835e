"""The loopback MCP endpoint, which answers only to the run's own token."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from .toolbox import Toolbox

_SHUTDOWN_SECONDS = 3


class _GuestServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The signals are the host's.


@asynccontextmanager
async def serve(toolbox: Toolbox) -> AsyncIterator[tuple[str, str]]:
    """Yields the URL and the bearer token. The port is closed when the block ends."""
    token = secrets.token_urlsafe(32)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        manager = StreamableHTTPSessionManager(_mcp_server(toolbox), json_response=True, stateless=True)

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            headers = Headers(scope=scope)
            if headers.get("origin", origin) != origin:
                await PlainTextResponse("Foreign origin.", 403)(scope, receive, send)
            elif not secrets.compare_digest(headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
                await PlainTextResponse("Wrong token.", 401)(scope, receive, send)
            else:
                await manager.handle_request(scope, receive, send)

        config = uvicorn.Config(
            guarded, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=1
        )
        server = _GuestServer(config)

        async def run() -> None:
            async with manager.run():
                await server.serve([listener])

        serving = asyncio.create_task(run())
        try:
            yield f"{origin}/mcp", token
        finally:
            server.should_exit = True
            # A tool that is stuck in a thread cannot be stopped, and must not hold the result back.
            await asyncio.wait([serving], timeout=_SHUTDOWN_SECONDS)
            serving.cancel()


def _mcp_server(toolbox: Toolbox) -> Server[Any]:
    async def list_tools(_context: object, _page: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in toolbox.catalogue])

    async def call_tool(_context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        return await toolbox.call(call.name, call.arguments or {})

    return Server("host_tools", on_list_tools=list_tools, on_call_tool=call_tool)
