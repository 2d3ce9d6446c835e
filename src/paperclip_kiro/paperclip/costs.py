"""A run's cost as Paperclip can count it.

Paperclip rounds each run to whole cents, and records nothing for a run of no cents and no
tokens. So fractions are carried to the agent's next run, and such a run is posted as an event.
"""

import asyncio
import logging
import os
from decimal import Decimal

import httpx

from ..contract.errors import KiroError
from ..contract.loose import dig
from ..contract.model import PROVIDER
from ..contract.reports import timestamp
from ..contract.request import ExecutionContext
from ..contract.result import ExecutionResult
from ..credits.ledger import Ledger
from ..files import state_dir
from ..launch.endpoint import server_endpoint

logger = logging.getLogger(__name__)

_POST_SECONDS = 3
# What a later Paperclip keeps if the result never comes. With no price, that run would fill a hard-stop budget.
OPENING_RECEIPT = {"complete": True, "provider": PROVIDER, "biller": PROVIDER, "costUsd": 0, "costStatus": "estimated"}


class CostPublisher:
    def __init__(self) -> None:
        # The run's token goes to the server itself, never through a proxy.
        self._client = httpx.AsyncClient(trust_env=False, timeout=_POST_SECONDS)

    async def publish(self, run: ExecutionContext, result: ExecutionResult) -> ExecutionResult:
        if not dig(result.result_json, "kiroRun", "promptSent"):
            return result
        if result.cost_usd:
            result = result.model_copy(update={"cost_usd": await _whole_cents(run.agent.id, result.cost_usd) / 100})
        if not result.cost_usd and not result.usage and run.auth_token:
            await self._post_zero_cents(run, result)
        return result

    async def _post_zero_cents(self, run: ExecutionContext, result: ExecutionResult) -> None:
        """Never repeated: an answer that was lost does not mean that the event was."""
        event = {
            "agentId": run.agent.id,
            "heartbeatRunId": run.run_id,
            "issueId": run.task_id or None,
            "projectId": run.project_id or None,
            "provider": result.provider,
            "biller": result.biller,
            "billingType": result.billing_type,
            "costStatus": "unpriced" if result.cost_usd is None else "reported",
            "model": result.model or "unknown",
            "costCents": 0,
            "occurredAt": timestamp(),
        }
        url = f"{server_endpoint(os.environ)}/api/companies/{run.agent.company_id}/cost-events"
        headers = {"Authorization": f"Bearer {run.auth_token}", "X-Paperclip-Run-Id": run.run_id}
        try:
            (await self._client.post(url, json=event, headers=headers)).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            reason = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
            logger.warning("Run %s is missing from the Costs page: its event failed (%s).", run.run_id, reason)


async def _whole_cents(agent_id: str, cost_usd: float) -> int:
    try:
        return await asyncio.to_thread(Ledger(state_dir()).take_whole_cents, agent_id, Decimal(str(cost_usd)))
    except KiroError as error:
        logger.warning("A run's cost is rounded, not carried. %s", error)
        return round(cost_usd * 100)
