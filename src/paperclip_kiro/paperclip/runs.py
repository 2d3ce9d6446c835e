"""One run for a Paperclip server: the heartbeat, and what that server needs around it."""

from ..contract.request import Controls, ExecutionContext
from ..contract.result import ExecutionResult
from ..host import Adapter
from .costs import CostPublisher


async def carry_out(
    adapter: Adapter, run: ExecutionContext, controls: Controls, costs: CostPublisher
) -> ExecutionResult:
    result = await adapter.execute(run, controls)
    return await costs.publish(run, result)
