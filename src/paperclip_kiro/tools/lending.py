"""The way in, which imports the MCP SDK only for a run that has tools."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..contract.errors import config_error
from ..contract.events import Warn
from ..contract.loose import Json
from ..contract.request import RuntimeMcpServer, Tools, Veto
from ..transcript.redaction import Redactor

HOST_TOOLS_CONNECTION = "host-tools"


@dataclass(frozen=True)
class LentTools:
    servers: Sequence[RuntimeMcpServer] = ()
    catalogue: Sequence[Json] = ()
    is_busy: Callable[[], bool] = bool
    """Whether the host is at work on a call, which Kiro then waits for in silence."""


@asynccontextmanager
async def lend_tools(tools: Tools, veto: Veto | None, redactor: Redactor, warn: Warn) -> AsyncIterator[LentTools]:
    if not tools:
        yield LentTools()
        return
    try:
        # The first import takes over a second, which other runs should not wait for.
        await asyncio.to_thread(importlib.import_module, f"{__package__}.endpoint")
    except ImportError as error:
        raise config_error(
            f"A plugin offers host tools, and the MCP SDK is missing ({error})",
            "Install paperclip-kiro with its mcp extra.",
        ) from None
    from .endpoint import serve
    from .toolbox import Toolbox

    toolbox = Toolbox(tools, veto, redactor, warn)
    async with serve(toolbox) as (url, token):
        server = RuntimeMcpServer(name="host_tools", url=url, token=token, connection_id=HOST_TOOLS_CONNECTION)
        yield LentTools([server], toolbox.catalogue, toolbox.is_busy)
