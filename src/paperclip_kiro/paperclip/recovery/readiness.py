"""Whether an agent could run now. `resume` asks through the server, which alone has the agent's secrets and login."""

import asyncio
from contextlib import suppress

from ...contract.config_reader import read_config
from ...contract.errors import ErrorCode, KiroError
from ...contract.loose import Json, list_at, object_at, text_at
from ...contract.model import ADAPTER_TYPE
from ...contract.reports import Check, SelfTestReport
from ...contract.request import AgentContext
from ...credits.limits import QUOTA_REMEDY, why_stopped
from ...host import Adapter
from ...kiro.account import balance_for
from ...launch.site import site_of
from ..api import Board

# Paperclip gives a self-test the settings and nothing else, so the agent's id travels among them.
_AGENT_KEY = "kiroCheckLimitsOfAgent"


def failed_checks(board: Board, agent: Json) -> list[Check]:
    """The command's side."""
    test = {"agentId": agent["id"], "adapterConfig": object_at(agent, "adapterConfig") | {_AGENT_KEY: agent["id"]}}
    report = board.call(
        "POST", "companies", agent["companyId"], "adapters", ADAPTER_TYPE, "test-environment", body=test
    )
    return [Check.model_validate(check) for check in list_at(report, "checks") if text_at(check, "level") == "error"]


async def self_test(adapter: Adapter, context: AgentContext) -> SelfTestReport:
    """The worker's side: the usual self-test, and for `resume` the agent's limits too."""
    agent_id = text_at(context.config, _AGENT_KEY)
    context = context.model_copy(update={"config": {k: v for k, v in context.config.items() if k != _AGENT_KEY}})
    report = await adapter.test_environment(context)
    if not agent_id:
        return report
    try:
        await _check_limits(context, agent_id)
    except KiroError as limit:
        check = Check(code="kiro_limits", level="error", message=limit.cause, hint=limit.remedy)
        return report.model_copy(update={"checks": [*report.checks, check]})
    return report


async def _check_limits(context: AgentContext, agent_id: str) -> None:
    balance = None
    with suppress(KiroError):
        balance = await balance_for(context)  # The self-test has just read it afresh.
    if balance and balance.is_exhausted:
        raise KiroError(ErrorCode.QUOTA_EXHAUSTED, f"The plan's credits are spent. {balance}", QUOTA_REMEDY)
    config = read_config(context.config, lambda _: None)
    if limit := await asyncio.to_thread(why_stopped, config, agent_id, site_of(context).account, balance):
        raise limit
