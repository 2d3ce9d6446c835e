"""The hooks. An adapter is a plugin that has an `execute` that is no wrapper; its type is its name."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import pluggy

from .contract.loose import Json
from .contract.reports import (
    ConfigSchema,
    ModelInfo,
    QuotaReport,
    SelfTestReport,
    SessionManagement,
    SkillSnapshot,
)
from .contract.request import AgentContext, Controls, ExecutionContext, HostTool
from .contract.result import ExecutionResult
from .contract.session import SessionCodec

PROJECT = "paperclip"
ENTRY_POINT_GROUP = "paperclip.adapters"
NEVER_AWAITED = ("get_config_schema", "configuration_doc", "session_management", "session_codec", "host_tools")

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

# mypy: disable-error-code="empty-body"


@hookspec(firstresult=True)
def execute(context: ExecutionContext, controls: Controls) -> Awaitable[ExecutionResult]:
    """Run one heartbeat. A failure is a result, not an exception."""


@hookspec(firstresult=True)
def test_environment(context: AgentContext) -> Awaitable[SelfTestReport]:
    """Check whether an agent with these settings could run, spending nothing."""


@hookspec(firstresult=True)
def list_models(context: AgentContext) -> Awaitable[list[ModelInfo]]:
    """The models on offer, perhaps from a cache."""


@hookspec(firstresult=True)
def refresh_models(context: AgentContext) -> Awaitable[list[ModelInfo]]:
    """The models on offer, asked anew."""


@hookspec(firstresult=True)
def get_quota_windows(context: AgentContext) -> Awaitable[QuotaReport]:
    """How much of the account's plan is used."""


@hookspec(firstresult=True)
def list_skills(context: AgentContext) -> Awaitable[SkillSnapshot]:
    """The skills that the agent has, and those that it could have."""


@hookspec(firstresult=True)
def sync_skills(context: AgentContext, desired_skills: list[str]) -> Awaitable[SkillSnapshot]:
    """The same, for a new choice of skills."""


@hookspec(firstresult=True)
def get_config_schema() -> ConfigSchema:
    """The fields of the agent's settings form."""


@hookspec(firstresult=True)
def configuration_doc() -> str:
    """The settings in Markdown, for agents who hire agents."""


@hookspec(firstresult=True)
def session_management() -> SessionManagement:
    """Whether sessions resume, and when the host should rotate them."""


@hookspec(firstresult=True)
def session_codec() -> SessionCodec:
    """Reads and writes the session parameters that the host stores."""


@hookspec
def host_tools(context: ExecutionContext) -> Iterable[HostTool | Callable[..., Any]] | None:
    """Functions to lend the agent for this run. Any plugin may have this."""


@hookspec
def veto_tool_call(context: ExecutionContext, name: str, arguments: Json) -> Awaitable[str | None] | str | None:
    """A reason to refuse this call of a host tool, or None. Any plugin may have this, and every one is asked."""
