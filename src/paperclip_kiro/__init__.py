"""Run Kiro CLI agents from the Paperclip orchestrator, or from any Python program."""

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__

if TYPE_CHECKING:
    from .contract.errors import ErrorCode
    from .contract.request import (
        Agent,
        AgentContext,
        Controls,
        ExecutionContext,
        HostTool,
        Image,
        Message,
        Runtime,
        RuntimeMcpServer,
    )
    from .contract.result import ExecutionResult
    from .hookspecs import hookimpl
    from .host import Adapter, Host

__all__ = [
    "Adapter",
    "Agent",
    "AgentContext",
    "Controls",
    "ErrorCode",
    "ExecutionContext",
    "ExecutionResult",
    "Host",
    "HostTool",
    "Image",
    "Message",
    "Runtime",
    "RuntimeMcpServer",
    "__version__",
    "hookimpl",
]

_HOMES = ("contract.errors", "contract.request", "contract.result", "hookspecs", "host")


def __getattr__(name: str) -> object:
    """Imported on first use, so that `--help` and the simulator do not wait for pydantic."""
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
