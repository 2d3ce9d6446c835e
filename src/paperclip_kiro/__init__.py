"""Run Kiro CLI agents from the Paperclip orchestrator, or from any Python program."""

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__

if TYPE_CHECKING:
    from .contract.errors import ErrorCode, KiroError
    from .contract.events import (
        ContextUsed,
        FileChange,
        Notice,
        PermissionRequest,
        SessionReady,
        Text,
        ToolFinished,
        ToolStarted,
    )
    from .contract.reports import (
        Check,
        ConfigSchema,
        FormField,
        FormOption,
        ModelInfo,
        QuotaReport,
        QuotaWindow,
        SelfTestReport,
        SessionCompaction,
        SessionManagement,
        SkillEntry,
        SkillSnapshot,
    )
    from .contract.request import (
        Agent,
        AgentContext,
        Controls,
        ExecutionContext,
        HostTool,
        Image,
        Message,
        Prompt,
        Runtime,
        RuntimeMcpServer,
    )
    from .contract.result import CostEstimate, ExecutionResult, TokenUsage
    from .contract.session import SessionCodec
    from .contract.surroundings import Surroundings, Workspace
    from .credits.balance import Balance, Bonus
    from .credits.bill import Bill, Estimate
    from .credits.pricing import Price
    from .hookspecs import hookimpl
    from .host import Adapter, Host
    from .process.tree import Exit
    from .session.blocking import BlockingKiroSession
    from .session.kiro_session import KiroSession, SessionUsageError, TurnStream
    from .session.report import TurnEvent, TurnReport
    from .tools.toolbox import ToolError

__all__ = [
    "Adapter",
    "Agent",
    "AgentContext",
    "Balance",
    "Bill",
    "BlockingKiroSession",
    "Bonus",
    "Check",
    "ConfigSchema",
    "ContextUsed",
    "Controls",
    "CostEstimate",
    "ErrorCode",
    "Estimate",
    "ExecutionContext",
    "ExecutionResult",
    "Exit",
    "FileChange",
    "FormField",
    "FormOption",
    "Host",
    "HostTool",
    "Image",
    "KiroError",
    "KiroSession",
    "Message",
    "ModelInfo",
    "Notice",
    "PermissionRequest",
    "Price",
    "Prompt",
    "QuotaReport",
    "QuotaWindow",
    "Runtime",
    "RuntimeMcpServer",
    "SelfTestReport",
    "SessionCodec",
    "SessionCompaction",
    "SessionManagement",
    "SessionReady",
    "SessionUsageError",
    "SkillEntry",
    "SkillSnapshot",
    "Surroundings",
    "Text",
    "TokenUsage",
    "ToolError",
    "ToolFinished",
    "ToolStarted",
    "TurnEvent",
    "TurnReport",
    "TurnStream",
    "Workspace",
    "__version__",
    "hookimpl",
]

# The lightest first.
_HOMES = (
    "contract.errors",
    "contract.events",
    "contract.reports",
    "contract.request",
    "contract.result",
    "contract.session",
    "contract.surroundings",
    "hookspecs",
    "host",
    "tools.toolbox",
    "process.tree",
    "credits.balance",
    "credits.pricing",
    "credits.bill",
    "session.report",
    "session.kiro_session",
    "session.blocking",
)


def __getattr__(name: str) -> object:
    """Imported on first use, so that `--help` and the simulator do not wait for pydantic."""
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
